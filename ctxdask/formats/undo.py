"""The detector's own output, taken back out of what `relabel` wrote."""

from dataclasses import replace

import numpy as np

from ctxdask.errors import InputError
from ctxdask.formats.coco_rows import Row, as_xywh
from ctxdask.formats.detection_files import DetectionFile
from ctxdask.scenes import OBJECT, SOURCE_ROWS

DETECTOR_SCORE = "detector_score"
FUSED = "relabel fused these from several detectors; give the detectors' own outputs"
_CORNERS = ("detector_xmin", "detector_ymin", "detector_xmax", "detector_ymax")
_ADDED = (DETECTOR_SCORE, "detector_bbox", "kept", "explanation", OBJECT, *_CORNERS)


def original_rows(rows: list[Row]) -> list[Row]:
    """COCO results without the classes that were proposed, and with their first scores and boxes."""
    originals = []
    for row in rows:
        if (score := row.get(DETECTOR_SCORE)) is None:
            originals.append(row)
        elif SOURCE_ROWS in row:
            raise InputError(FUSED)
        elif score != 0 or row.get("source_row") is None:
            own = {key: value for key, value in row.items() if key not in _ADDED} | {"score": score}
            originals.append(own | ({"bbox": row["detector_bbox"]} if row.get("detector_bbox") else {}))
    return originals


def original_table(file: DetectionFile) -> DetectionFile:
    """The same for a table, whose further columns hold them."""
    if DETECTOR_SCORE in file.data and f"{SOURCE_ROWS}_0" in file.data:
        raise InputError(FUSED)
    missing, names = np.full(len(file), np.nan), (DETECTOR_SCORE, "source_row", *_CORNERS)
    score, source, *corners = (file.data.get(name, missing).astype(np.float64) for name in names)
    xywh, proposed = as_xywh(np.column_stack(corners)), (score == 0) & (source >= 0)
    left_over = () if (source[~proposed] >= 0).any() else ("source_row",)
    return replace(
        file,
        score=np.where(np.isnan(score), file.score, score),
        xywh=np.where(np.isnan(xywh), file.xywh, xywh),
        data={name: values for name, values in file.data.items() if name not in _ADDED + left_over},
    )[~proposed]
