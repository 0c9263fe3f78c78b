from dataclasses import replace
from typing import Unpack

from ctxdask.commands import Job, command, wrote
from ctxdask.options import DatasetIn, DetectionPairs, DetectionsIn, ReadOptions, StoreOut


@command(wrote("store"), flow=True)
def ingest(
    job: Job,
    dataset: DatasetIn,
    store: StoreOut,
    *,
    detections: DetectionsIn = None,
    detection_pairs: DetectionPairs = False,
    **options: Unpack[ReadOptions],
) -> None:
    """Read annotations into a Zarr store.

    The store holds images, objects, masks, pair features and counts. Plain xarray opens it, and every
    command takes it as DATASET.
    """
    from ctxdask.stages import count, inputs, same_dataset

    with job.open() as reader:
        data = inputs.read(replace(reader, as_written=True), dataset, options, detections, whole=True)
        same_dataset.check_store_is_of(reader.run, store, data)
        count.count_and_store(reader.run, "ingest", store, data, detection_pairs)
