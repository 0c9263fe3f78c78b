from typing import Annotated, Any, Unpack

from ctxdask.commands import COMMANDS, Arguments, Job, Lines, command
from ctxdask.options import Location, Option, RunOptions, out_folder

OUTPUT = out_folder(
    "data", "detections.json", "relations.csv", "lockers/data", "lockers/detections.json", kind="demo"
)


def _draw(arguments: Arguments) -> tuple[str, Arguments]:
    from ctxdask import files
    from ctxdask.commands import crossval
    from ctxdask.ownership.target import Target
    from ctxdask.runtime.claims import claim
    from ctxdask.stages.demo import draw_dataset, draw_lockers

    out = files.absolute(arguments["out"])
    lockers = f"{out}/lockers"
    with claim(Target(out, OUTPUT)) as held:
        for folder in (out, lockers):
            Target(folder, crossval.OUTPUT).check()
        draw_dataset(held.draft, arguments["images"])
        draw_lockers(held.draft, arguments["images"])
    shared = {name: arguments[name] for name in RunOptions.__annotations__}
    given = {"detections": f"{lockers}/detections.json", "settings": ["learned"]}
    COMMANDS["crossval"].function(f"{lockers}/data/annotations.json", lockers, **given, **shared)
    return "crossval", {"dataset": f"{out}/data", "out": out, "classes": "thesis"} | shared


def _show(metrics: dict[str, Any], arguments: Arguments) -> Lines:
    import json

    from ctxdask import files
    from ctxdask.commands.crossval import show

    yield from show(metrics, arguments)
    folder = f"{str(arguments['out']).rstrip('/')}/lockers"
    before, after = (row["ap"] for row in json.loads(files.read(f"{folder}/metrics.json"))["results"])
    yield f"On numbered lockers, where the layout tells the class, AP went from {before:.3f} to {after:.3f}."
    yield f"Open {folder}/report.html"
    yield "The scenes are synthetic: these figures show that it runs, not how well it does on yours."


@command(_show, prepare=_draw)
def demo(
    job: Job,
    out: Annotated[Location, OUTPUT] = "demo",
    *,
    images: Annotated[int, Option("Scenes to draw.", least=20)] = 160,
    **options: Unpack[RunOptions],
) -> Any:
    """Draw synthetic scenes, and run crossval on them.

    Offices and streets go through the built-in detectors. In lockers/, the layout corrects misread numbers.

    Returns:
        The content of metrics.json.
    """
    name, arguments = _draw(job.arguments)
    return COMMANDS[name].function(**arguments)
