"""The gate that every output goes through: checked, locked, written as a draft, and moved into place."""

import os
import posixpath
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from ctxdask import files
from ctxdask.ownership.records import PRIVATE
from ctxdask.ownership.target import Target
from ctxdask.runtime import locks

_DRAFT = "draft-"


@dataclass(frozen=True)
class Claim:
    private: str
    """A folder for intermediate results, which workers can see."""
    draft: str
    """Write the output here, as a file or a folder. It takes the output's place when the claim ends well.

    No other run has this path, so a task that outlives its own run changes nothing.
    """
    check: locks.Check
    """Raises if another run has taken over the output."""


@contextmanager
def claim(target: Target | None) -> Iterator[Claim]:
    """Hold an output. With none, or a pipe, the work is done in `$CTXDASK_SCRATCH` or a temporary folder."""
    check: locks.Check = lambda: None  # noqa: E731
    with ExitStack() as stack:
        if target is None or target.is_stream:
            scratch = os.environ.get("CTXDASK_SCRATCH", tempfile.gettempdir())
            private = files.join(scratch, f"ctxdask-{uuid.uuid4().hex}")
            if files.is_local(private):
                os.makedirs(private, mode=0o700)
            stack.callback(files.remove, private)
        else:
            folder = target.location
            if not target.output.folder:
                parent, name = posixpath.split(folder)
                folder = posixpath.join(parent, f".{name}.work")
                stack.callback(files.remove_empty, folder)
            # What another run is replacing at this moment can only be judged under the lock.
            if not files.exists(private := f"{folder}/{PRIVATE}"):
                target.check()
            check = stack.enter_context(locks.lock(folder, target.location))
        if target is not None:
            target.check()
        for name in files.names_in(private):
            if name.startswith(_DRAFT):
                files.remove(f"{private}/{name}")
        drafts = f"{private}/{_DRAFT}{uuid.uuid4().hex}"
        stack.callback(files.remove, drafts)
        draft = f"{drafts}/{posixpath.basename(target.location) if target else 'draft'}"
        yield Claim(private, draft, check)
        check()
        if target is not None and files.exists(draft):
            target.install(draft)
