"""Arguments and options that several commands share. Each is named as the Python function's parameter."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

dataset = click.argument("dataset")
detections = click.option(
    "--detections", metavar="DETS", help="A detector's output, in any supported format."
)
out_folder = click.option("--out", required=True, metavar="DIR", help="The folder to write to.")
store = click.option("--store", required=True, metavar="STORE", help="The Zarr store to write.")
detection_pairs = click.option(
    "--detection-pairs", is_flag=True, help="Also store the pair features of detections: n squared an image."
)
detectors_from = click.option(
    "--detectors-from", metavar="MODEL", help="Run this model's detectors, as they are."
)
solver = click.option(
    "--solver",
    type=click.Choice(["exact", "lp"]),
    default="exact",
    show_default=True,
    help="For the published settings; lp rounds the thesis's linear program.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
context_from = click.option(
    "--context-from", metavar="DATASET|MODEL", help="More annotations, or a model, to learn context from."
)
beta = click.option(
    "--beta",
    type=click.FloatRange(0, min_open=True),
    default=2.0,
    show_default=True,
    help="Tune for F-beta: recall counts this many times as much as precision.",
)


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


reading = together(
    click.option(
        "--classes", metavar="thesis|FILE", help="A class file.  [default: the dataset's own names]"
    ),
    click.option("--format", metavar="NAME", help="DATASET's format, where its content leaves a doubt."),
    click.option(
        "--skip-bad", is_flag=True, help="List files that cannot be used and go on, instead of failing."
    ),
)

sharding = together(
    click.option(
        "--workers",
        type=click.IntRange(1),
        metavar="N",
        help="Local worker processes.  [default: one a core, and none for a small job]",
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster instead."),
    click.option(
        "--shard-size",
        type=click.IntRange(1),
        metavar="N",
        help="Images a task. Results do not depend on it.",
    ),
)

detectors = together(
    click.option(
        "--detectors",
        metavar="classic|pretrained",
        help="Fit and run these on the photographs. Also: published (the thesis's alone), pretrained:NAME.",
    ),
    click.option(
        "--fit-on",
        multiple=True,
        metavar="DATASET",
        help="Fit the detectors on this; may be repeated.  [default: a quarter of DATASET, set aside]",
    ),
)
