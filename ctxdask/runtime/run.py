"""One command's run: its stages, where their tasks execute, and where their parts are kept."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from threadpoolctl import ThreadpoolController

from ctxdask import files
from ctxdask.errors import InputError, StoreError
from ctxdask.files import Location
from ctxdask.ownership.target import Refused, Target
from ctxdask.runtime.claims import Claim, claim
from ctxdask.runtime.memory import trim
from ctxdask.runtime.parts import HELD_BYTES, HeldPart, Part, Parts, code_digest, forget_recent
from ctxdask.runtime.watching import current_watcher

if TYPE_CHECKING:
    from ctxdask.runtime.cluster import Tasks

Item = TypeVar("Item")
Result = TypeVar("Result")
Shared = ParamSpec("Shared")

CLUSTER_PAYS_SECONDS = 5.0
"""With no `workers` given, a local cluster starts once a stage is seen to need longer than this."""
REMOVALS_A_TASK = 1024


class Run:
    def __init__(
        self, stack: ExitStack, held: Claim, parts: Parts, workers: int | None, scheduler: str | None
    ) -> None:
        self.parts = parts
        self.draft = held.draft
        """Write the output here, as a file or a folder. It is moved into place when the run ends well."""
        self.seconds: dict[str, float] = {}
        """Wall-clock time by stage."""
        self.check_claim = held.check
        """Raises if another run has taken over. Call it before changing a store or a registry in place."""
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
        seconds = time.perf_counter() - start
        self.seconds[name] = self.seconds.get(name, 0) + seconds
        if self.on_cluster or seconds > 1:  # A short stage frees little, which the next can use.
            trim()
        return result

    def keep(self, *parts: Part[Any]) -> None:
        """Keep these parts when the unused ones are removed at the end of the run."""
        self.used_parts.update(part.name for part in parts if not isinstance(part, HeldPart))

    def discard(self, parts: Iterable[Part[Any]]) -> None:
        """Free the storage of parts that were passed on, and that no task will load again.

        No other run has their names, so tasks may do it.
        """
        urls = list({part.url for part in parts if not isinstance(part, HeldPart)})
        if len(urls) > REMOVALS_A_TASK:
            batches = [urls[at : at + REMOVALS_A_TASK] for at in range(0, len(urls), REMOVALS_A_TASK)]
            self.map("discard", _remove, batches, self.parts.folder)
        else:
            _remove(urls, self.parts.folder)

    def keep_only(self, names: Collection[str]) -> None:
        """Remove every other part."""
        folder = self.parts.folder
        self.discard(part for part in self.parts.passed_on() if part.name not in names)
        _remove([f"{folder}/{name}" for name in files.names_in(folder) if name not in names], folder)

    def publish(self, folder: Location, contents: dict[str, bytes]) -> None:
        """Write these files, by name, into the `draft` or a folder within it."""
        for name, content in contents.items():
            files.publish(files.join(folder, name), content)

    @property
    def on_cluster(self) -> bool:
        return self._submit is not None

    def threads_for(self, tasks: int) -> int:
        """How many threads each of so few tasks may use, on cores that would otherwise be idle."""
        from dask.system import CPU_COUNT

        cores = 1 if self._scheduler else self._workers or CPU_COUNT
        return max(cores // tasks, 1) if self.on_cluster else cores

    def use_cluster(self) -> None:
        """Start or join the cluster now, so that the heavy work that follows does not begin on the driver."""
        if self._submit is not None or (self._workers == 1 and self._scheduler is None):
            return
        from ctxdask.runtime import cluster

        connection = cluster.connect(self._workers, self._scheduler, self._watcher.wants_dashboard)
        client = self._stack.enter_context(connection)
        self._submit = partial(cluster.Tasks, client)
        self.parts.room = 0  # Workers will need it all stored.
        self._watcher.cluster_started(client.dashboard_link)
        if self._scheduler is not None:
            self._check_workers()

    def _check_workers(self) -> None:
        probe = self.parts.put("probe", os.urandom(8).hex())
        try:
            visible, their_code = self.map("connect", _look_at, [probe])[0]
        finally:
            files.remove_file(probe.url)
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
        """`[function(item, *shared) for item in items]`, in tasks, which may run more than once.

        `on_crash` gives the result of an item that keeps killing its worker.
        """
        on_done = self._counter(name, len(items))
        results = list(self._on_driver(function, items, shared, on_done))
        if self._submit and (rest := items[len(results) :]):
            forget_recent()  # The driver only waits now.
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
        on_done: Callable[[int], None],
    ) -> Iterator[Result]:
        """Results for the first items, up to the point where there is a cluster."""
        for done, item in enumerate(items, 1):
            if self._submit is not None:
                return
            start = time.perf_counter()
            # One thread, as on a worker: sums then round the same way in both places.
            with _thread_pools(len(sys.modules)).limit(limits=1):
                result = function(item, *shared)
            seconds_left = (time.perf_counter() - start) * (len(items) - done)
            on_done(1)
            yield result
            # The first task also pays for imports, so it says little about the others.
            if done > 1 and len(items) - done > 1 and seconds_left > CLUSTER_PAYS_SECONDS:
                self.use_cluster()

    def _counter(self, name: str, total: int) -> Callable[[int], None]:
        done = 0

        def advance(items: int) -> None:
            nonlocal done
            done += items
            self._watcher.progress(name, done, total)

        advance(0)
        return advance


@lru_cache(1)
def _thread_pools(modules: int) -> ThreadpoolController:
    """Finding them takes milliseconds, and only an import brings new ones."""
    return ThreadpoolController()


def _remove(urls: Sequence[str], near: str) -> None:
    files.map_near(files.remove_file, urls, near)


def _look_at(probe: Part[str]) -> tuple[bool, str]:
    return files.exists(probe.url), code_digest()


@contextmanager
def open_run(
    target: Target | None = None, *, workers: int | None = None, scheduler: str | None = None
) -> Iterator[Run]:
    """Start a run that holds `target`, and keeps its parts there, or beside it if it is a file.

    Parts outlive a failure, so the same command resumes.
    """
    if workers is not None and workers < 1:
        raise InputError(f"the number of workers must be 1 or more, not {workers}")
    if workers is not None and scheduler is not None:
        raise InputError("give either a number of workers or a scheduler, not both")
    keep = target is not None and target.output.keep_parts
    with claim(target) as held, ExitStack() as stack:
        # Commands may share a folder, and must not clear away one another's parts.
        name = "parts" if keep or target is None else f"parts-{target.output.kind}"
        run = Run(stack, held, Parts(f"{held.private}/{name}", HELD_BYTES), workers, scheduler)
        stack.callback(files.remove_empty, run.parts.folder)
        run.discard(run.parts.passed_on())
        earlier = set(files.names_in(run.parts.folder))
        if workers is not None or scheduler is not None:
            run.use_cluster()
        try:
            yield run
        except Refused:
            run.keep_only(earlier)
            raise
        held.check()
        run.keep_only(run.used_parts if keep else ())
