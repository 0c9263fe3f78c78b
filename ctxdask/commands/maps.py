from typing import TYPE_CHECKING, Annotated, Unpack

from ctxdask.commands import Arguments, Job, Lines, TextTable, command
from ctxdask.options import DatasetIn, GroupOptions, Location, Option, out_folder

if TYPE_CHECKING:
    from ctxdask.stages.maps import MapsResult

OUTPUTS = ("metrics.json", "efficacy.png", "maps.png")
MOST_IMAGES = 2000

_SOURCE = Option(
    "The class already found. Only images with one of each are used.  [default: all other classes]", "CLASS"
)


def _show(result: "MapsResult", arguments: Arguments) -> Lines:
    yield TextTable(
        ["map", "error (px^2)", "90% region", "coverage"],
        [
            (row.map, None if row.error is None else round(row.error), row.size, row.coverage)
            for row in result.results
        ],
        f"{result.images:,} images, scaled to 100 x 100",
    )
    yield TextTable(
        ["targets found", *result.efficacy[0].searched],
        [(f"{row.found:.0%}", *row.searched.values()) for row in result.efficacy],
        "Share of the image searched",
    )
    yield f"Wrote {arguments['out']}"


@command(_show)
def maps(
    job: Job,
    dataset: DatasetIn,
    target: Annotated[str, Option("The class to look for.", "CLASS")],
    out: Annotated[Location, out_folder(*OUTPUTS)],
    *,
    source: Annotated[str | None, _SOURCE] = None,
    splits: Annotated[int, Option("Random half splits.", least=1)] = 5,
    seed: Annotated[int, Option("The first split's seed.")] = 0,
    restarts: Annotated[int, Option("Of EM, for each mixture size.", least=1)] = 1000,
    max_images: Annotated[int, Option("Sample this many if more qualify.")] = MOST_IMAGES,
    **options: Unpack[GroupOptions],
) -> "MapsResult":
    """Measure and draw maps of where to look for a class.

    Writes metrics.json, efficacy.png and maps.png. To use maps rather than measure them, train a model.

    Returns:
        The content of metrics.json.
    """
    from ctxdask.stages import inputs, maps

    maps.check_options(splits, restarts, max_images)
    with job.open() as reader:
        run, data = reader.run, inputs.read(reader, dataset, options, photographs=True, whole=True)
        scenes, target, source = run.stage("select", maps.select, run, data, target, source, max_images)
        seeds = range(seed, seed + splits)
        scored = run.stage("fit", run.map, "fit", maps.score, seeds, scenes, target, source, restarts)
        result, contents = run.stage("report", maps.report, scored, len(scenes), target, source)
        run.publish(run.draft, dict(zip(OUTPUTS, contents, strict=True)))
        return result
