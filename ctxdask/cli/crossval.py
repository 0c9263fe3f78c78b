from typing import Any

import click

from ctxdask.cli import options
from ctxdask.cli.running import run_command


@click.command()
@options.dataset
@options.out_folder
@options.detections
@options.detectors
@options.context_from
@click.option(
    "--test", metavar="DATASET", help="Score on this dataset instead, on the classes that it annotates."
)
@click.option("--test-detections", metavar="DETS", help="The detector's output on the test dataset.")
@click.option("--folds", type=int, default=5, show_default=True)
@click.option(
    "--settings",
    metavar="A,B",
    help="Some of O, E0, E90, H, OE0 ... OE0E90H, co, max, max/u and learned; threshold always runs.  "
    "[default: all]",
)
@options.solver
@options.beta
@options.detection_pairs
@options.reading
@options.sharding
def crossval(settings: str | None, **arguments: Any) -> None:
    """Measure what context gains, by cross-validation.

    Without --detections, detectors (classic by default) are fitted and run on the photographs. Writes
    report.html, metrics.json and store.zarr. Given again after an interruption, it resumes.
    """
    listed = [name.strip() for name in settings.split(",")] if settings else None
    _print(run_command("crossval", arguments | {"settings": listed}), arguments["out"])


@click.command()
@click.option("--out", default="demo", show_default=True, metavar="DIR", help="The folder to write to.")
@click.option("--images", type=click.IntRange(20), default=160, show_default=True, help="Scenes to draw.")
@options.sharding
def demo(out: str, images: int, **sharding: Any) -> None:
    """Draw synthetic scenes, and run crossval on them."""
    from ctxdask.commands.demo import draw_dataset

    _print(run_command("crossval", draw_dataset(out, images) | sharding), out)
    click.echo("The scenes are synthetic: these figures show that it runs, not how well it does on yours.")


def _print(metrics: dict[str, Any], out: str) -> None:
    from ctxdask.cli.terminal import print_table

    for known in sorted({row["scene_type"] for row in metrics["results"]}):
        rows = sorted(
            (row for row in metrics["results"] if row["scene_type"] == known),
            key=lambda row: -(row["f2"] or 0),
        )
        print_table(
            ["setting", "F2", "precision", "recall", "AP", "AP .5-.95"],
            [
                [row[name] for name in ("setting", "f2", "precision", "recall", "ap", "coco_ap")]
                for row in rows
            ],
            "Scene type known" if known else None,
        )
    solved = [row for row in metrics["results"] if row["f2"] is not None]
    proved, gap = min(row["proved_optimal"] for row in solved), max(row["worst_gap"] for row in solved)
    click.echo(f"Proved optimal: {proved:.2%} of scenes or more in every setting; worst gap {gap:.3g}.")
    click.echo(f"Open {out.rstrip('/')}/report.html")
