"""The ordered pairs between two sets of classes, as tables.

Their features are computed, which is quicker than unpacking those that a store holds.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ctxdask.arrays import Bools
from ctxdask.context.pairs import Shapes, features_between, shapes_of
from ctxdask.scenes import Annotations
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
    image = np.unique(objects.image, return_inverse=True)[1]
    references = Ragged.from_counts(np.arange(len(image)), np.bincount(image)).where(
        is_reference[objects.label]
    )
    shapes, ids, of_image = _shapes(store, objects), ids_of(store, objects), of_images(store, objects.image)
    ones = np.flatnonzero(is_object[objects.label])
    block = np.cumsum(references.counts[image[ones]]) // _PAIRS_A_BLOCK
    for some in np.split(ones, np.flatnonzero(np.diff(block)) + 1):
        others = references[image[some]]
        one, other = some[others.owner], others.rows
        one, other = one[one != other], other[one != other]
        columns = {name: values.take(one) for name, values in of_image.items()}
        columns |= {
            "object": named(objects.label[one], store.classes),
            "reference": named(objects.label[other], store.classes),
            **dict(zip(FEATURES, features_between(shapes, one, other), strict=True)),
        }
        yield pd.DataFrame(
            columns | {"object_id": ids.take(one), "reference_id": ids.take(other)}, copy=False
        )


def _shapes(store: Store, objects: ObjectRows) -> Shapes:
    kind, rows = objects.kind, objects.row
    start, count = (store.take(f"{kind}_run_{name}", rows) for name in ("start", "count"))
    if (start + count > store.manifest.sizes[f"{kind}_run"]).any():
        store.refuse(f"{kind}_run_start and {kind}_run_count name rows that {kind}_mask lacks")
    runs = store.take(f"{kind}_mask", counting_up(start, count))
    shapes = Annotations.of(
        objects.label,
        store.take(f"{kind}_xyxy", rows),
        id="",
        horizontality=store.take(f"{kind}_horizontality", rows),
        masks=store.check_runs(f"{kind}_mask", Ragged.from_counts(runs, count)),
    )
    return shapes_of(Ragged.from_counts(shapes, [len(shapes)]))
