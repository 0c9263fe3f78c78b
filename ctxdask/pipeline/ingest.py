"""`ingest`: annotations, and any detections, into a store."""

from ctxdask.files import Location
from ctxdask.pipeline.counting import count
from ctxdask.pipeline.reading import Reader
from ctxdask.pipeline.run import open_run
from ctxdask.pipeline.storing import write_store


def ingest(
    dataset: Location,
    store: Location,
    *,
    detections: Location | None = None,
    detection_pairs: bool = False,
    classes: Location | None = None,
    format: str | None = None,
    skip_bad: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    shard_size: int | None = None,
) -> None:
    """Write a dataset to a store, with its masks, pair features and counts."""
    with open_run(store, keep_parts=True, workers=workers, scheduler=scheduler) as run:
        data = run.stage(
            "ingest", Reader(run, skip_bad, shard_size).read, dataset, classes, detections, format=format
        )
        counts = run.stage("count", count, run, data.shards)
        made_by = {"command": "ingest", "dataset": data.location}
        run.stage(
            "store",
            write_store,
            run,
            store,
            data,
            counts,
            made_by,
            detection_pairs=detection_pairs,
            source=data,
        )
