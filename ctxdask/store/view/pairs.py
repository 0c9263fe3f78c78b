"""The ordered pairs between two sets of classes, as tables."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.context.pairs import pair_features, pair_row, runs_of_images
from ctxdask.scenes import Annotations, Masks
from ctxdask.store.reader import Store
from ctxdask.store.view.tables import ObjectRows, ids_of, named, of_images
from ctxdask.tables import Ragged, counting_up

FEATURES = ("overlap_0", "overlap_90", "low_0", "high_0", "low_90", "high_90", "horizontality")

_PAIRS_A_BLOCK = 1 << 21


def pair_tables(
    store: Store, objects: ObjectRows, is_object: Bools, is_reference: Bools
) -> Iterator[pd.DataFrame]:
    """The two sets are marked by label."""
    objects = objects[is_object[objects.label] | is_reference[objects.label]]
    by_image = Ragged.from_counts(objects.label, np.unique(objects.image, return_counts=True)[1])
    for run in list(runs_of_images(by_image.counts, _PAIRS_A_BLOCK)) or [slice(0, 0)]:
        labels, some = by_image[run], objects[by_image.offsets[run.start] : by_image.offsets[run.stop]]
        references = Ragged(np.arange(len(labels.rows)), labels.offsets).where(is_reference[labels.rows])
        ones = np.flatnonzero(is_object[labels.rows])
        others = references[labels.owner[ones]]
        one, other = ones[others.owner], others.rows
        one, other = one[one != other], other[one != other]

        features = (
            _stored(store, some, one, other)
            if some.kind == "annotation"
            else _measured(store, some, labels.offsets, one, other)
        )
        ids = ids_of(store, some)
        columns = {name: values.take(one) for name, values in of_images(store, some.image).items()}
        columns |= {
            "object": named(some.label[one], store.classes),
            "reference": named(some.label[other], store.classes),
        }
        yield pd.DataFrame(
            columns | features | {"object_id": ids.take(one), "reference_id": ids.take(other)}, copy=False
        )


def _stored(store: Store, objects: ObjectRows, one: Ints, other: Ints) -> dict[str, Floats]:
    first_pair, first, count = (
        store.take(f"image_annotation_{name}", objects.image) for name in ("pair_start", "start", "count")
    )
    place = objects.row - first
    rows = (first_pair + place * (count - 1))[one] + place[other] - (other > one)
    # Unpacking chunks frees the GIL.
    with ThreadPoolExecutor(4) as pool:
        return dict(
            zip(
                FEATURES,
                pool.map(lambda name: store.take(f"annotation_pair_{name}", rows), FEATURES),
                strict=True,
            )
        )


def _measured(store: Store, objects: ObjectRows, offsets: Ints, one: Ints, other: Ints) -> dict[str, Floats]:
    """Pairs of detections are stored only on request. A pair depends on its two objects alone."""
    shapes = Annotations.of(
        objects.label,
        store.take("detection_xyxy", objects.row),
        id="",
        horizontality=store.take("detection_horizontality", objects.row),
        masks=_masks(store, objects.row),
    )
    by_image = Ragged(shapes, offsets)
    pairs = pair_features(by_image).rows[pair_row(by_image, one, other)]
    return {name: getattr(pairs, name) for name in FEATURES}


def _masks(store: Store, detections: Ints) -> Masks:
    start, count = (store.take(f"detection_run_{name}", detections) for name in ("start", "count"))
    if (start + count > store.manifest.sizes["detection_run"]).any():
        store.refuse("detection_run_start and detection_run_count name rows that detection_mask lacks")
    runs = store.take("detection_mask", counting_up(start, count))
    return store.check_runs("detection_mask", Ragged.from_counts(runs, count))
