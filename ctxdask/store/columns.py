"""Scenes, counts and further named columns as the store's flat variables."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ctxdask.arrays import TEXT
from ctxdask.context.counts import Counts
from ctxdask.named_columns import MISSING, Array, Data, gather
from ctxdask.scenes import Scenes
from ctxdask.store.manifest import COLUMN_PREFIXES, StoredColumn
from ctxdask.tables import Table

Columns = dict[str, Array]
DataBySetting = Mapping[str | None, Data]
"""The further columns of each setting's results, and under None those of the detections."""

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


def count_columns(counts: Counts) -> Columns:
    listed = [
        (kind, name, table) for kind in TABLE_KINDS for name, table in sorted(getattr(counts, kind).items())
    ]
    cells = [table.tocsr().tocoo() for _, _, table in listed]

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


def declare_columns(blocks: Sequence[DataBySetting]) -> dict[str, StoredColumn]:
    """A variable for each further column of any block. Its name is safe and unique on every file system."""
    declared: dict[str, StoredColumn] = {}
    for setting in sorted({setting for block in blocks for setting in block}, key=lambda name: name or ""):
        pieces = [block.get(setting, {}) for block in blocks]
        for name in sorted({name for piece in pieces for name in piece}):
            firsts = [piece[name][:1] for piece in pieces if name in piece]
            joined = gather([(slice(len(first)), {name: first}) for first in firsts], 1)[name]
            wanted = COLUMN_PREFIXES[0] + name if setting is None else f"{COLUMN_PREFIXES[1]}{setting}_{name}"
            variable = stem = re.sub(r"[^A-Za-z0-9]", "_", wanted[:100])
            taken, number = set(map(str.lower, declared)), 1
            while variable.lower() in taken:
                variable = f"{stem}_{(number := number + 1)}"
            dtype: Any = "str" if joined.dtype == TEXT else joined.dtype.name
            declared[variable] = StoredColumn(
                name, dtype, joined.shape[1] if joined.ndim > 1 else None, setting
            )
    return declared


def data_columns(declared: Mapping[str, StoredColumn], block: DataBySetting, candidates: int) -> Columns:
    """Every declared column for one block, which may lack some."""

    def values(column: StoredColumn) -> Array:
        if candidates and column.name in block.get(column.setting, {}):
            return block[column.setting][column.name]
        dtype = TEXT if column.dtype == "str" else np.dtype(column.dtype)
        return np.full((candidates, column.width) if column.width else candidates, MISSING[dtype.kind], dtype)

    return {variable: values(column) for variable, column in declared.items()}
