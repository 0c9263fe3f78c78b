import json
from typing import Any

import click

from ctxdask.cli import options
from ctxdask.cli.running import run_command


@click.command()
@options.dataset
@click.option("--model", required=True, metavar="MODEL", help="A model, or a registry.")
@click.option("--out", required=True, metavar="FILE.json", help="The COCO results to write.")
@options.detections
@click.option("--explain", is_flag=True, help="Add each decision's reasons. This is much slower.")
@click.option("--setting", help="Another setting than the model's own.")
@options.solver
@options.reading
@options.sharding
def relabel(**arguments: Any) -> None:
    """Correct a detector's output with a model.

    Writes every detection with its new score, detector_score and kept. DATASET gives only the images and
    classes. Without --detections, the model's own detectors run on the photographs.
    """
    tally = run_command("relabel", arguments)
    click.echo(f"Kept {tally['kept']:,} of {tally['detections']:,} detections in {tally['images']:,} images.")
    click.echo(
        f"Proved optimal: {tally['proved_optimal']:.2%} of scenes; worst gap {tally['worst_gap']:.3g}."
    )
    click.echo(f"Wrote {arguments['out']}")


@click.command()
@options.dataset
@options.detections
@click.option(
    "--min-score", type=float, help="Count only detections that reach this in precision, recall and F2."
)
@options.as_json
@options.reading
@options.sharding
def evaluate(as_json: bool, **arguments: Any) -> None:
    """Score detections against annotations.

    AP ranks every detection. Precision, recall and F2 count those that relabel kept, or else all.
    """
    import ctxdask
    from ctxdask.cli.terminal import print_table

    scores = ctxdask.evaluate(**arguments)
    if as_json:
        click.echo(json.dumps(scores, indent=2))
        return
    names = ("truths", "precision", "recall", "f2", "ap", "coco_ap", "voc_ap")
    rows = [*scores["by_class"].items(), ("(all)", scores)]
    header = ["class", "objects", "precision", "recall", "F2", "AP", "AP .5-.95", "VOC AP"]
    print_table(header, [[name, *(row[key] for key in names)] for name, row in rows])
