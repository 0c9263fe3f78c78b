from typing import Any

import click


@click.command()
@click.argument("store")
@click.option(
    "--format", required=True, type=click.Choice(["coco", "coco-results", "labelme", "voc", "yolo"])
)
@click.option("--out", required=True, metavar="PATH", help="A folder; for COCO, a file.")
@click.option("--detections", is_flag=True, help="Export the re-labelled detections, with their scores.")
@click.option(
    "--setting", metavar="NAME", help="Whose labels, or `detector` for its own.  [default: learned]"
)
@click.option("--rejected", is_flag=True, help="Include the detections that the setting did not keep.")
@click.option("--boxes", is_flag=True, help="Leave masks out.")
@click.option("--photographs", is_flag=True, help="Copy the photographs too.")
@click.option("--overwrite", is_flag=True, help="Replace files and folders that are in the way.")
def export(**arguments: Any) -> None:
    """Write a store's annotations or detections in another format.

    Ids, masks and crowd flags survive where the format can hold them. The same store always gives the
    same bytes.
    """
    import ctxdask

    ctxdask.export(**arguments)
    click.echo(f"Wrote {arguments['out']}")
