"""Scenes, pair features and counts as the store's flat, named arrays, and back."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import csr_array

from ctxdask.context.counts import Counts
from ctxdask.scenes import Annotations, Candidates, Detections, Images, Scenes
from ctxdask.tables import Ragged, Table

Array = np.ndarray[Any, Any]
Columns = dict[str, Array]
Read = Callable[[str, slice], Array]
"""Rows of one stored variable."""

Rows = TypeVar("Rows", bound=Table)
TABLE_KINDS = ("by_pair", "by_class", "overall")


def table_columns(prefix: str, table: Table) -> Columns:
    return {
        f"{prefix}_{name}": column
        for name, column in table.columns().items()
        if isinstance(column, np.ndarray)
    }


def scene_columns(scenes: Scenes) -> Columns:
    annotations, detections = scenes.annotations.rows, scenes.detections.rows
    return {
        **table_columns("image", scenes.images),
        **table_columns("annotation", annotations),
        **table_columns("detection", detections),
        **table_columns("candidate", detections.candidates.rows),
        "image_annotation_count": scenes.annotations.counts,
        "image_detection_count": scenes.detections.counts,
        "annotation_run_count": annotations.masks.counts,
        "annotation_mask": annotations.masks.rows,
        "annotation_point_count": annotations.outlines.counts,
        "annotation_outline": annotations.outlines.rows,
        "detection_run_count": detections.masks.counts,
        "detection_mask": detections.masks.rows,
        "detection_candidate_count": detections.candidates.counts,
    }


def read_table(read: Read, prefix: str, kind: type[Rows], rows: slice, **others: Any) -> Rows:
    names = (field.name for field in fields(kind) if field.name not in others)
    return kind(**{name: read(f"{prefix}_{name}", rows) for name in names}, **others)


def read_lists(read: Read, name: str, owners: slice, read_rows: Callable[[slice], Any]) -> Ragged[Any]:
    counts = read(f"{name}_count", owners)
    total = int(counts.sum())
    start = int(read(f"{name}_start", slice(owners.start, owners.start + 1))[0]) if total else 0
    return Ragged.from_counts(read_rows(slice(start, start + total)), counts)


def read_scenes(read: Read, classes: Sequence[str], images: slice) -> Scenes:
    def plain_lists(name: str, variable: str, owners: slice) -> Ragged[Any]:
        return read_lists(read, name, owners, lambda rows: read(variable, rows))

    def annotations(rows: slice) -> Annotations:
        masks = plain_lists("annotation_run", "annotation_mask", rows)
        outlines = plain_lists("annotation_point", "annotation_outline", rows)
        return read_table(read, "annotation", Annotations, rows, masks=masks, outlines=outlines)

    def detections(rows: slice) -> Detections:
        masks = plain_lists("detection_run", "detection_mask", rows)
        candidates = read_lists(
            read, "detection_candidate", rows, lambda own: read_table(read, "candidate", Candidates, own)
        )
        return read_table(read, "detection", Detections, rows, masks=masks, candidates=candidates)

    return Scenes(
        tuple(classes),
        read_table(read, "image", Images, images),
        read_lists(read, "image_annotation", images, annotations),
        read_lists(read, "image_detection", images, detections),
    )


def count_columns(counts: Counts) -> Columns:
    listed = [
        (kind, name, table) for kind in TABLE_KINDS for name, table in sorted(getattr(counts, kind).items())
    ]
    cells = [table.sorted_indices().tocoo() for _, _, table in listed]

    def joined(attribute: str) -> Array:
        return np.concatenate(
            [np.empty(0, np.int64), *(getattr(one, attribute)[one.data != 0] for one in cells)]
        )

    return {
        "table_name": np.array([name for _, name, _ in listed]),
        "table_kind": np.array([kind for kind, _, _ in listed]),
        "table_bins": np.array([table.shape[1] for _, _, table in listed]),
        "table_cell_count": np.array([np.count_nonzero(one.data) for one in cells], np.int64),
        "table_cell_row": joined("row"),
        "table_cell_bin": joined("col"),
        "table_cell_value": joined("data"),
    }


def read_counts(read: Read, classes: Sequence[str], wanted: Callable[[str], bool]) -> Counts:
    counts = Counts(tuple(classes))
    heights = dict(zip(TABLE_KINDS, (len(classes) ** 2, len(classes), 1), strict=True))
    listed = (
        read(f"table_{name}", slice(None)) for name in ("name", "kind", "bins", "cell_start", "cell_count")
    )
    for name, kind, bins, start, count in zip(*listed, strict=True):
        if wanted(name):
            row, bin, value = (
                read(f"table_cell_{part}", slice(start, start + count)) for part in ("row", "bin", "value")
            )
            getattr(counts, kind)[name] = csr_array((value, (row, bin)), shape=(heights[kind], bins))
    return counts
