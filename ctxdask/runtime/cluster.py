"""Dask: a local cluster on loopback or a connection to a given one, and tasks on it."""

import logging
import pickle
import signal
import sys
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial, reduce
from importlib.machinery import ModuleSpec
from itertools import chain
from multiprocessing import resource_tracker
from typing import Any

import cloudpickle
import dask
from dask.utils import parse_timedelta
from distributed import Client, Future, KilledWorker, LocalCluster, Security, as_completed

from ctxdask.errors import CtxdaskError, InputError
from ctxdask.runtime.limits import wait_seconds
from ctxdask.runtime.memory import trim
from ctxdask.runtime.watchdog import watched

FAN_IN = 4
"""How many results one task of a tree reduction merges."""

TASKS_A_THREAD, TASKS_A_STAGE = 2, 256
"""A stage has at most the larger of these. A task costs the driver milliseconds, and an item far less."""

LOCAL_SETTINGS = {
    # Sampling stacks and watching the GIL cost a busy worker several per cent.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    **{f"distributed.nanny.pre-spawn-environ.{name}_NUM_THREADS": 1 for name in ("OMP", "MKL", "OPENBLAS")},
    # Dask would close a nanny for good if, 15 s after a loss, its worker happened to be restarting again.
    "distributed.deploy.lost-worker-timeout": "365d",
    # Dask's default returns memory to the system so eagerly that large arrays fault in again and again.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}


@contextmanager
def _main_not_reimported() -> Iterator[None]:
    """A spawned worker would run the user's script again, unless it takes the script for a package's main."""
    main = sys.modules["__main__"]
    before = getattr(main, "__spec__", None)
    main.__spec__ = ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = before


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Threads started within this, and their processes, never see Ctrl-C. The driver closes them in order."""
    with ExitStack() as stack:
        if hasattr(signal, "pthread_sigmask"):
            resource_tracker.ensure_running()  # Its start lets the signal through again.
            before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield


def _check_keys(scheduler: str) -> None:
    """A client that fails on its TLS settings takes a minute to give up, and does not say why."""
    settings = Security().get_connection_args("client")
    if scheduler.startswith("tls://") and settings["ssl_context"] is None:
        raise InputError(f"{scheduler} needs certificates; point DASK_CONFIG at the cluster's settings")
    if scheduler.startswith("tcp://") and settings["require_encryption"]:
        raise InputError(
            f"Dask's settings require encryption, so the address must start with tls://, not {scheduler}"
        )


@contextmanager
def connect(workers: int | None, scheduler: str | None, dashboard: bool) -> Iterator[Client]:
    with ExitStack() as stack:
        address: Any = scheduler
        timeout = min(wait_seconds(), parse_timedelta(dask.config.get("distributed.comm.timeouts.connect")))
        # Dask logs a traceback for each trouble, and `silence_logs` quiets only its own handler.
        for dask_log in map(logging.getLogger, ("distributed", "distributed.client")):
            stack.callback(dask_log.setLevel, dask_log.level)
            dask_log.setLevel(logging.CRITICAL)
        if scheduler is None:
            stack.enter_context(_main_not_reimported())
            stack.enter_context(dask.config.set(LOCAL_SETTINGS))
            with _interrupts_held():
                local = LocalCluster(
                    n_workers=workers or dask.system.CPU_COUNT,
                    threads_per_worker=1,
                    host="127.0.0.1",
                    dashboard_address="127.0.0.1:0",
                    scheduler_kwargs={"dashboard": dashboard},
                    memory_limit=0,
                    silence_logs=logging.CRITICAL,
                )
                address = stack.enter_context(local)
        else:
            _check_keys(scheduler)
        try:
            client = Client(address, set_as_default=False, timeout=timeout)
        except OSError as error:
            raise CtxdaskError(f"no Dask scheduler answers at {scheduler}: {error}") from error
        stack.callback(_close, client)
        with watched(client):
            yield client


def _close(client: Client) -> None:
    with suppress(OSError):  # A scheduler that is frozen never says goodbye.
        client.close(timeout=5)


def _call(join: Callable[[Iterator[Any]], Any], items: Sequence[Any], shared: "_Shared") -> Any:
    return join(shared.function(item, *shared.arguments) for item in items)


def _merge(merge: Callable[[Any, Any], Any], *results: Any) -> Any:
    return reduce(merge, results)


class _Shared:
    """What every task of a stage needs. It travels as bytes, once a worker, so Dask does not walk it."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.function = function
        self.arguments = arguments

    def __del__(self) -> None:
        # A worker drops this when the tasks are done, and may then stand idle.
        vars(self).clear()
        trim()

    def __sizeof__(self) -> int:
        # Dask would otherwise keep all of a stage's tasks on the one worker that holds this.
        return 0


class Tasks:
    """A stage's work on a cluster. `gather` or `reduce` runs it, and tells `on_done` of finished items."""

    def __init__(self, client: Client, name: str, items: Sequence[Any], *call: Any) -> None:
        """`call` is the function, then the arguments that follow the item."""
        self._client, self._name, self._items, self._call = client, name, items, call

    def _batch_size(self) -> int:
        if len(self._items) <= TASKS_A_STAGE:
            return 1
        threads = sum(self._client.nthreads().values())
        return -(-len(self._items) // max(TASKS_A_THREAD * threads, TASKS_A_STAGE))

    def _start(self, size: int, join: Callable[[Iterator[Any]], Any]) -> dict[Future[Any], int]:
        """A task for each `size` items, with how many it has. Its result is the `join` of theirs."""
        batches = [self._items[at : at + size] for at in range(0, len(self._items), size)]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            common = self._submit("settings", partial(pickle.loads, cloudpickle.dumps(_Shared(*self._call))))
            return {self._submit(self._name, partial(_call, join, own), common): len(own) for own in batches}

    def _submit(self, name: str, *call: Any, priority: int = 0) -> Future[Any]:
        return self._client.submit(*call, key=f"{name}-{uuid.uuid4().hex}", priority=priority)

    def _result(self, future: Future[Any], on_crash: Callable[[], Any] | None = None) -> Any:
        try:
            return future.result()
        except KilledWorker as error:
            if on_crash is not None:
                return [on_crash()]
            raise CtxdaskError(
                f"a task of '{self._name}' killed every worker that tried it; it may have run out of memory"
            ) from error

    def gather(self, on_done: Callable[[int], None], on_crash: Callable[[], Any] | None) -> list[Any]:
        # A crash is blamed on a task, so an item that may crash has one of its own.
        pending = self._start(1 if on_crash else self._batch_size(), list)
        results: dict[Any, list[Any]] = {future.key: [] for future in pending}
        for future in as_completed(pending, loop=self._client.loop):
            if future.status == "error" and on_crash is None:
                # Report the first item's failure, as one process would: later ones may only follow from it.
                for earlier in pending:
                    self._result(earlier)
            results[future.key] = self._result(future, on_crash)
            on_done(pending.pop(future))  # A result leaves its worker as soon as nothing here refers to it.
        return list(chain.from_iterable(results.values()))

    def reduce(self, on_done: Callable[[int], None], merge: Callable[[Any, Any], Any]) -> Any:
        pending, task = self._start(self._batch_size(), partial(reduce, merge)), partial(_merge, merge)
        level = list(pending)
        while len(level) > 1:
            # Merging first frees memory.
            starts = range(0, len(level), FAN_IN)
            level = [self._submit("merge", task, *level[at : at + FAN_IN], priority=1) for at in starts]
        for future in as_completed(pending, loop=self._client.loop):
            if future.status == "error":
                self._result(future)
            on_done(pending.pop(future))
        return self._result(level[0])
