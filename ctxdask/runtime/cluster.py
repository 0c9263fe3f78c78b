"""Dask: a local cluster on loopback or a connection to a given one, and tasks on it."""

import logging
import pickle
import sys
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from importlib.machinery import ModuleSpec
from typing import Any

import cloudpickle
import dask
from distributed import Client, Future, KilledWorker, LocalCluster, Security, as_completed

from ctxdask.errors import CtxdaskError, InputError

FAN_IN = 4
"""How many results one task of a tree reduction merges."""

LOCAL_SETTINGS = {
    # Sampling stacks and watching the GIL cost a busy worker several per cent.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    **{f"distributed.nanny.pre-spawn-environ.{name}_NUM_THREADS": 1 for name in ("OMP", "MKL", "OPENBLAS")},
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
        if scheduler is None:
            stack.enter_context(_main_not_reimported())
            # `silence_logs` quiets only Dask's own handler, and Prefect or the user may have another.
            dask_log = logging.getLogger("distributed")
            stack.callback(dask_log.setLevel, dask_log.level)
            dask_log.setLevel(logging.CRITICAL)
            stack.enter_context(dask.config.set(LOCAL_SETTINGS))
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
            client = Client(address, set_as_default=False)
        except OSError as error:
            raise CtxdaskError(f"no Dask scheduler answers at {scheduler}: {error}") from error
        yield stack.enter_context(client)


def _call(item: Any, shared: "_Shared") -> Any:
    return shared.function(item, *shared.arguments)


def _merge(merge: Callable[[Any, Any], Any], *results: Any) -> Any:
    return reduce(merge, results)


class _Shared:
    """What every task of a stage needs. It travels as bytes, once a worker, so Dask does not walk it."""

    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any]) -> None:
        self.function = function
        self.arguments = arguments

    def __sizeof__(self) -> int:
        # Dask would otherwise keep all of a stage's tasks on the one worker that holds this.
        return 0


def _submit(
    client: Client, name: str, function: Callable[..., Any], items: Sequence[Any], shared: Sequence[Any]
) -> list[Future[Any]]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        packed = partial(pickle.loads, cloudpickle.dumps(_Shared(function, shared)))
        common = client.submit(packed, key=f"settings-{uuid.uuid4().hex}")
        return [
            client.submit(partial(_call, item), common, key=f"{name}-{uuid.uuid4().hex}") for item in items
        ]


def _crashed(name: str) -> CtxdaskError:
    return CtxdaskError(
        f"a task of '{name}' killed every worker that tried it; it may have run out of memory"
    )


def map_tasks(
    client: Client,
    name: str,
    function: Callable[..., Any],
    items: Sequence[Any],
    shared: Sequence[Any],
    on_done: Callable[[], None],
    on_crash: Callable[[Any], Any] | None,
) -> list[Any]:
    futures = _submit(client, name, function, items, shared)
    place = {future.key: index for index, future in enumerate(futures)}
    finished = as_completed(futures, loop=client.loop)
    del futures  # A result leaves its worker as soon as nothing here refers to it.
    results: list[Any] = [None] * len(items)
    for future in finished:
        index = place[future.key]
        try:
            results[index] = future.result()
        except KilledWorker as error:
            if on_crash is None:
                raise _crashed(name) from error
            results[index] = on_crash(items[index])
        on_done()
    return results


def reduce_tasks(
    client: Client,
    name: str,
    function: Callable[..., Any],
    items: Sequence[Any],
    shared: Sequence[Any],
    merge: Callable[[Any, Any], Any],
    on_done: Callable[[], None],
) -> Any:
    level = _submit(client, name, function, items, shared)
    finished = as_completed(level, loop=client.loop)
    while len(level) > 1:
        # Merging first frees memory.
        level = [
            client.submit(
                partial(_merge, merge),
                *level[start : start + FAN_IN],
                key=f"merge-{uuid.uuid4().hex}",
                priority=1,
            )
            for start in range(0, len(level), FAN_IN)
        ]
    try:
        for future in finished:
            if future.status == "error":
                future.result()
            on_done()
        return level[0].result()
    except KilledWorker as error:
        raise _crashed(name) from error
