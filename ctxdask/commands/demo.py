from typing import Annotated, Any, Unpack

from ctxdask.commands import COMMANDS, Arguments, Job, Lines, command
from ctxdask.options import Location, Option, RunOptions, out_folder


def _draw(arguments: Arguments) -> tuple[str, Arguments]:
    from ctxdask.stages.demo import draw_dataset

    shared = {name: arguments[name] for name in RunOptions.__annotations__}
    return "crossval", draw_dataset(arguments["out"], arguments["images"]) | shared


def _show(metrics: dict[str, Any], arguments: Arguments) -> Lines:
    from ctxdask.commands.crossval import show

    yield from show(metrics, arguments)
    yield "The scenes are synthetic: these figures show that it runs, not how well it does on yours."


ENTRIES = ("data", "detections.json", "relations.csv", "store.zarr", "metrics.json", "report.html")


@command(_show, prepare=_draw)
def demo(
    job: Job,
    out: Annotated[Location, out_folder(*ENTRIES)] = "demo",
    *,
    images: Annotated[int, Option("Scenes to draw.", least=20)] = 160,
    **options: Unpack[RunOptions],
) -> Any:
    """Draw synthetic scenes, and run crossval on them.

    Returns:
        The content of metrics.json.
    """
    name, arguments = _draw(job.arguments)
    return COMMANDS[name].function(**arguments)
