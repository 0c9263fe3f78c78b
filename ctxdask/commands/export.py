from typing import Annotated

from ctxdask.commands import Job, command, wrote
from ctxdask.formats.registry import format_names
from ctxdask.options import Location, Option, Output, StoreIn

_SETTING = Option("Whose labels, or `detector` for its own.  [default: learned]", "NAME")


@command(wrote("out"))
def export(
    job: Job,
    store: StoreIn,
    format: Annotated[str, Option("The format to write.", choices=tuple(format_names("export")))],
    out: Annotated[Location, Output("A folder; for COCO, a file.", "PATH", folder=None)],
    *,
    detections: Annotated[bool, Option("Export the re-labelled detections, with their scores.")] = False,
    setting: Annotated[str | None, _SETTING] = None,
    rejected: Annotated[bool, Option("Include the detections that the setting did not keep.")] = False,
    without_scores: Annotated[bool, Option("Write detections as labels to train on.")] = False,
    boxes: Annotated[bool, Option("Leave masks out.")] = False,
    photographs: Annotated[bool, Option("Copy the photographs too.")] = False,
    overwrite: Annotated[bool, Option("Replace the files that it writes, where they exist.")] = False,
) -> None:
    """Write a store's annotations or detections in another format.

    Ids, masks and crowd flags survive where the format can hold them. The same store always gives the
    same bytes.
    """
    from ctxdask.stages.export import export

    export(**job.arguments)
