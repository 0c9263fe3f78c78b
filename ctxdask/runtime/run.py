"""One command's run: its stages, where their tasks execute, and where their parts are kept."""

from __future__ import annotations

import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from threadpoolctl import threadpool_limits

from ctxdask import files
from ctxdask.errors import InputError, StoreError
from ctxdask.files import Location
from ctxdask.options import Output
from ctxdask.runtime import locks
from ctxdask.runtime.parts import Part, Parts, code_digest
from ctxdask.runtime.watching import current_watcher

if TYPE_CHECKING:
    from ctxdask.runtime.cluster import Tasks

Item = TypeVar("Item")
Result = TypeVar("Result")
Shared = ParamSpec("Shared")

CLUSTER_PAYS_SECONDS = 5.0
"""With no `workers` given, a local cluster starts once a stage is seen to need longer than this."""


class Run:
    def __init__(self, stack: ExitStack, parts: Parts, workers: int | None, scheduler: str | None) -> None:
        self.parts = parts
        self.seconds: dict[str, float] = {}
        """Wall-clock time by stage."""
        self.check_claim: locks.Check = lambda: None
        """Call before publishing: raises if another run has taken over the output."""
        self.used_parts: set[str] = set()
        self._stack = stack
        self._workers = workers
        self._scheduler = scheduler
        self._watcher = current_watcher()
        self._submit: Callable[..., Tasks] | None = None

    def stage(
        self, name: str, work: Callable[Shared, Result], /, *args: Shared.args, **kwargs: Shared.kwargs
    ) -> Result:
        """Run a named step on the driver. Under a flow it is one Prefect task."""
        start = time.perf_counter()
        result = self._watcher.stage(name, lambda: work(*args, **kwargs))
        self.seconds[name] = self.seconds.get(name, 0) + time.perf_counter() - start
        return result

    def keep(self, *parts: Part[Any]) -> None:
        """Keep these parts when the unused ones are removed at the end of the run."""
        self.used_parts.update(part.name for part in parts)

    def publish(self, folder: Location, contents: dict[str, bytes]) -> None:
        """Write these files, by name, if the run still holds its output."""
        self.check_claim()
        for name, content in contents.items():
            files.publish(files.join(folder, name), content)

    @property
    def on_cluster(self) -> bool:
        return self._submit is not None

    def use_cluster(self) -> None:
        """Start or join the cluster now, so that the heavy work that follows does not begin on the driver."""
        if self._submit is not None or (self._workers == 1 and self._scheduler is None):
            return
        from ctxdask.runtime import cluster

        connection = cluster.connect(self._workers, self._scheduler, self._watcher.wants_dashboard)
        client = self._stack.enter_context(connection)
        self._submit = partial(cluster.Tasks, client)
        self._watcher.cluster_started(client.dashboard_link)
        if self._scheduler is not None:
            self._check_workers()

    def _check_workers(self) -> None:
        probe = self.parts.put("probe", os.urandom(8).hex())
        visible, their_code = self.map("connect", _look_at, [probe])[0]
        files.remove(probe.url)
        if not visible:
            raise StoreError(
                f"the workers cannot see {self.parts.folder}; write to storage that they share, "
                "and set CTXDASK_SCRATCH to a folder there"
            )
        if their_code != code_digest():
            raise InputError(
                "the workers run another version of ctxdask than this machine; install the same one"
            )

    def map(
        self,
        name: str,
        function: Callable[Concatenate[Item, ...], Result],
        items: Sequence[Item],
        *shared: Any,
        on_crash: Callable[[], Result] | None = None,
    ) -> list[Result]:
        """`[function(item, *shared) for item in items]`, each as a task. Tasks may run more than once.

        `on_crash` gives the result of an item that keeps killing its worker.
        """
        on_done = self._counter(name, len(items))
        results = list(self._on_driver(function, items, shared, on_done))
        if self._submit and (rest := items[len(results) :]):
            results += self._submit(name, rest, function, *shared).gather(on_done, on_crash)
        return results

    def reduce(
        self,
        name: str,
        function: Callable[Concatenate[Item, ...], Result],
        items: Sequence[Item],
        merge: Callable[[Result, Result], Result],
        *shared: Any,
    ) -> Result:
        """The results of `map`, merged in order by a tree of tasks. `merge` must be associative."""
        on_done = self._counter(name, len(items))
        merged: list[Result] = []
        done = 0
        for result in self._on_driver(function, items, shared, on_done):
            merged = [merge(merged[0], result) if merged else result]
            done += 1
        if self._submit and (rest := items[done:]):
            merged.append(self._submit(name, rest, function, *shared).reduce(on_done, merge))
        return merge(*merged) if len(merged) > 1 else merged[0]

    def _on_driver(
        self,
        function: Callable[..., Result],
        items: Sequence[Any],
        shared: Sequence[Any],
        on_done: Callable[[], None],
    ) -> Iterator[Result]:
        """Results for the first items, up to the point where there is a cluster."""
        for done, item in enumerate(items, 1):
            if self._submit is not None:
                return
            start = time.perf_counter()
            # One thread, as on a worker: sums then round the same way in both places.
            with threadpool_limits(1):
                result = function(item, *shared)
            seconds_left = (time.perf_counter() - start) * (len(items) - done)
            on_done()
            yield result
            # The first task also pays for imports, so it says little about the others.
            if done > 1 and len(items) - done > 1 and seconds_left > CLUSTER_PAYS_SECONDS:
                self.use_cluster()

    def _counter(self, name: str, total: int) -> Callable[[], None]:
        done = iter(range(total + 1))

        def advance() -> None:
            self._watcher.progress(name, next(done), total)

        advance()
        return advance


def _look_at(probe: Part[str]) -> tuple[bool, str]:
    return files.exists(probe.url), code_digest()


@contextmanager
def open_run(
    location: Location | None = None,
    output: Output | None = None,
    inputs: Sequence[Location] = (),
    *,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Iterator[Run]:
    """Start a run that locks `location` and keeps its parts there, or beside it if `output` is a file.

    Parts outlive a failure, so the same command resumes. With no location, they go to a folder in
    `$CTXDASK_SCRATCH`, or else among the system's temporary files.
    """
    if workers is not None and workers < 1:
        raise InputError(f"the number of workers must be 1 or more, not {workers}")
    if workers is not None and scheduler is not None:
        raise InputError("give either a number of workers or a scheduler, not both")
    output = output or Output("A whole folder.", folder=True)
    with ExitStack() as stack:
        if location is None:
            scratch = os.environ.get("CTXDASK_SCRATCH", tempfile.gettempdir())
            folder: Location = files.join(scratch, f"ctxdask-{uuid.uuid4().hex}")
            if files.is_local(folder):
                os.makedirs(folder, mode=0o700)
            stack.callback(files.remove, folder)
        elif output.folder:
            folder = location
        elif not output.may_be_input and files.absolute(location) in map(files.absolute, inputs):
            raise InputError(f"{location} is also an input; write to another file")
        else:
            parent, _, name = files.absolute(location).rpartition("/")
            folder = f"{parent}/.{name}.work"
        check_claim = stack.enter_context(locks.claim(folder, output.entries))
        run = Run(stack, Parts(files.join(folder, locks.PRIVATE, "parts")), workers, scheduler)
        run.check_claim = check_claim
        if workers is not None or scheduler is not None:
            run.use_cluster()
        try:
            yield run
            check_claim()
            if output.keep_parts:
                run.parts.keep_only(run.used_parts)
            else:
                files.remove(run.parts.folder)
        finally:
            if not output.folder and files.is_local(folder) and not files.names_in(run.parts.folder):
                files.remove(folder)
