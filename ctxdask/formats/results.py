"""Re-labelled detections, written as COCO results or as a table, some rows at a time."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from ctxdask.arrays import TEXT, Bools, Floats, Ints, Strings
from ctxdask.formats import coco_rows
from ctxdask.formats.coco_rows import Row
from ctxdask.formats.detection_files import DetectionFile
from ctxdask.formats.vocabulary import Id
from ctxdask.named_columns import merged
from ctxdask.scenes import MOVED, SOURCE_ROWS, Labelling, Scenes
from ctxdask.tables import OpenTable

CORNERS = ("xmin", "ymin", "xmax", "ymax")
TABLE_COLUMNS = ("image", "name", *CORNERS, "score", "detector_score", "kept")


@dataclass(frozen=True, eq=False)
class Verdicts(OpenTable):
    """What re-labelling says of each candidate."""

    source_row: Ints
    label: Ints
    proposed: Bools
    score: Floats
    detector_score: Floats
    kept: Bools
    moved: Floats
    """`xyxy`; NaN for a box that stays."""
    explanation: Strings
    """As JSON; empty if none was asked for."""

    @staticmethod
    def of(scenes: Scenes, labelling: Labelling, imported: bool, explanations: Strings | None) -> Verdicts:
        """The scenes and the labelling must come from `labelled.flatten`."""
        detections, candidates, results = scenes.detections.rows, scenes.candidates.rows, dict(labelling.data)
        moved = results.pop(MOVED, np.full((len(candidates), 4), np.nan))
        reserved = [*coco_rows.RESULT_FIELDS, "detector_score", *["explanation"] * (explanations is not None)]
        return Verdicts(
            detections.source_row[detections.candidates.owner],
            candidates.label,
            candidates.proposed,
            labelling.score,
            candidates.score,
            labelling.kept,
            moved,
            np.zeros(len(candidates), TEXT) if explanations is None else explanations,
            # An imported row is written with the fields that it came with.
            data=merged(results, {} if imported else candidates.data, reserved=reserved),
        )

    def fields(self) -> list[Row]:
        """Those that re-labelling adds to each row."""
        columns = self.score.tolist(), self.detector_score.tolist(), self.kept.tolist()
        rows: list[Row] = [
            {"score": score, "detector_score": before, "kept": kept}
            for score, before, kept in zip(*columns, strict=True)
        ]
        for place in np.flatnonzero(self.explanation != "").tolist():
            rows[place]["explanation"] = msgspec.Raw(self.explanation[place])
        places = np.flatnonzero(~np.isnan(self.moved[:, 0]))
        for place, bbox in zip(places.tolist(), coco_rows.bboxes(self.moved[places]), strict=True):
            rows[place]["bbox"] = bbox
        if self.data:
            for row, fields in zip(rows, coco_rows.further_fields(self.data, len(rows)), strict=True):
                row |= fields
        return rows


def _with_verdict(row: Row, verdict: Row) -> Row:
    return row | verdict | ({"detector_bbox": row["bbox"]} if "bbox" in verdict and "bbox" in row else {})


def imported_rows(
    given: Sequence[Row],
    scores: Floats,
    first: int,
    verdicts: Verdicts | None,
    like: Sequence[tuple[Id, str]],
) -> tuple[list[Row], list[Row]]:
    """The input's rows from `first` on, with their own ids and fields, and the classes proposed for them.

    A row that the model could not judge keeps its score, and is `kept`: nothing spoke against it. `like` has
    the id and the name under which to write each label. `verdicts` are in order of `source_row`.
    """
    judged, proposed = {}, []
    if verdicts is not None:
        verdicts = verdicts[slice(*np.searchsorted(verdicts.source_row, [first, first + len(given)]))]
        columns = verdicts.source_row.tolist(), verdicts.label.tolist(), verdicts.proposed.tolist()
        for verdict, place, label, is_proposed in zip(verdicts.fields(), *columns, strict=True):
            if not is_proposed:
                judged[place - first] = verdict
                continue
            row = {key: value for key, value in given[place - first].items() if key != "id"}
            row |= {"category_id": like[label][0], "source_row": place}
            row |= {"category_name": like[label][1]} if "category_name" in row else {}
            proposed.append(_with_verdict(row, verdict))
    return [
        _with_verdict(row, judged.get(place) or {"score": score, "detector_score": score, "kept": True})
        for place, (row, score) in enumerate(zip(given, scores.tolist(), strict=True))
    ], proposed


def as_coco_rows(file: DetectionFile, image_ids: Sequence[Id], category_ids: Sequence[Id]) -> list[Row]:
    """For input in another format. There is an image id for each row, and a category id for each category."""
    columns = image_ids, file.category.tolist(), np.round(file.xywh, 6).tolist()
    return [
        {"image_id": id, "category_id": category_ids[category], "bbox": bbox} | own
        for id, category, bbox, own in zip(
            *columns, coco_rows.further_fields(file.data, len(file)), strict=True
        )
    ]


def detected_rows(
    scenes: Scenes, verdicts: Verdicts, first: int, class_ids: Mapping[str, Id]
) -> tuple[list[Row], list[Row]]:
    """A row for each of the detector's candidates, after `first` others, and for each proposed class."""
    detections, images = scenes.detections.rows, scenes.images
    image_ids, file_names = coco_rows.typed_ids(images.id, images.numeric_id), images.file_name.tolist()
    places: list[Row] = [{"bbox": bbox} for bbox in coco_rows.bboxes(detections.xyxy)]
    for index in np.flatnonzero(detections.masks.counts).tolist():
        image = scenes.detections.owner[index]
        places[index]["segmentation"] = coco_rows.run_lengths(
            detections.masks.at(index), images.height[image], images.width[image]
        )
    rows: list[Row] = []
    proposed = []
    columns = scenes.candidates.owner, verdicts.label, detections.candidates.owner, verdicts.proposed
    for verdict, image, label, index, is_proposed in zip(
        verdicts.fields(), *(column.tolist() for column in columns), strict=True
    ):
        row = {"image_id": image_ids[image], "category_id": class_ids[scenes.classes[label]]}
        row |= {"file_name": file_names[image], "category_name": scenes.classes[label]}
        row |= _with_verdict(places[index], verdict)
        if is_proposed:
            proposed.append(row | {"source_row": first + len(rows) - 1})
        else:
            rows.append(row)
    return rows, proposed


def table_record(row: Row, image: str, name: str) -> Row:
    """A row for CSV, with corners for its box. `image` and `name` are the dataset's, if it has them."""
    record = {
        "image": str(image or row.get("file_name") or row["image_id"]),
        "name": row.get("category_name") or name,
    }
    record |= _corners("", row["bbox"]) | {key: row[key] for key in ("score", "detector_score", "kept")}
    record |= _corners("detector_", row["detector_bbox"]) if "detector_bbox" in row else {}
    record |= {f"{SOURCE_ROWS}_{at}": own for at, own in enumerate(row.get(SOURCE_ROWS, ()))}
    for key, value in row.items():
        if key not in coco_rows.RESULT_FIELDS and not isinstance(value, list | dict):
            record.setdefault(key, bytes(value).decode() if isinstance(value, msgspec.Raw) else value)
    return record


def _corners(prefix: str, bbox: Sequence[float]) -> Row:
    x, y, width, height = map(float, bbox)
    return {
        prefix + key: round(at, 6) for key, at in zip(CORNERS, (x, y, x + width, y + height), strict=True)
    }


def table_text(records: Sequence[Row], columns: Sequence[str]) -> bytes:
    """With its header."""
    import pandas as pd

    from ctxdask.formats.spreadsheets import write_csv

    write_csv([pd.DataFrame(records, dtype=object, columns=list(columns)).fillna("")], stream := io.BytesIO())
    return stream.getvalue()
