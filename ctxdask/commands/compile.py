from typing import Annotated

from ctxdask.commands import COMMANDS, Arguments, Job, Lines, command
from ctxdask.options import Input, Location


def _show(_: None, arguments: Arguments) -> Lines:
    yield "The kernels are cached."


@command(_show)
def compile(
    job: Job,
    *,
    model: Annotated[
        Location | None, Input("Only what this model needs to re-label in memory.", "MODEL")
    ] = None,
) -> None:
    """Fill the kernel cache, for an image build.

    It runs the commands on synthetic scenes in a temporary folder. NUMBA_CACHE_DIR says where the cache is.
    """
    import logging
    import tempfile
    from contextlib import ExitStack

    from ctxdask.formats import json_pieces
    from ctxdask.model.trained import load_model
    from ctxdask.stages.warm_up import rehearse_in_memory, write_second_detector

    if model is not None:
        rehearse_in_memory(load_model(model))
        return
    run = {name: one.function for name, one in COMMANDS.items()}
    with tempfile.TemporaryDirectory(prefix="ctxdask-") as at, ExitStack() as stack:
        # What the commands say of these scenes is nothing to the user.
        log = logging.getLogger("ctxdask")
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.ERROR)
        run["demo"](at, images=40, workers=1)
        data, found, lockers = f"{at}/data", f"{at}/detections.json", f"{at}/lockers/data/annotations.json"
        misread, second = f"{at}/lockers/detections.json", f"{at}/second.json"
        write_second_detector(found, second)
        json_pieces.compile_scanner()
        for dataset, seen, given in (
            (data, found, found),
            (data, [found, second], [found, second]),
            (lockers, None, misread),
        ):
            trained = run["train"](dataset, f"{at}/model.ctx", detections=seen)
            run["relabel"](dataset, trained, f"{at}/better.json", detections=given)
            rehearse_in_memory(trained)
        run["evaluate"](data, found)
        run["audit"](data, f"{at}/audit", detections=found)
        run["audit"](lockers, f"{at}/audit")
        run["maps"](data, "screen", f"{at}/maps", splits=1, restarts=2)
        run["relations"](data, f"{at}/graphs.json", relations=f"{at}/relations.csv")
