"""Re-labelled detections, written as COCO results or as a table."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from ctxdask import files
from ctxdask.formats import coco_rows, undo
from ctxdask.formats.detection_files import DetectionFile
from ctxdask.formats.vocabulary import Id
from ctxdask.named_columns import merged
from ctxdask.scenes import MOVED, SOURCE_ROWS, Labelling, Scenes

CORNERS = ("xmin", "ymin", "xmax", "ymax")
_TABLE_COLUMNS = ("image", "name", *CORNERS, "score", "detector_score", "kept")

Row = coco_rows.Row
Judged = tuple[Scenes, list[Row]]
"""A shard, and the `verdicts` on its candidates."""


def verdicts(
    scenes: Scenes, labelling: Labelling, imported: bool = False, **extra: Sequence[Any]
) -> list[Row]:
    """For each candidate, the fields that re-labelling adds. `extra` has one plain value a candidate.

    The scenes and the labelling must come from `labelled.flatten`.
    """
    columns = {
        "score": labelling.score.tolist(),
        "detector_score": scenes.candidates.rows.score.tolist(),
        "kept": labelling.kept.tolist(),
        **extra,
    }
    rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    # An imported row is written with the fields that it came with.
    own, results = {} if imported else scenes.candidates.rows.data, dict(labelling.data)
    if (moved := results.pop(MOVED, None)) is not None:
        places = np.flatnonzero(~np.isnan(moved[:, 0]))
        for place, bbox in zip(places.tolist(), coco_rows.bboxes(moved[places]), strict=True):
            rows[place]["bbox"] = bbox
    if data := merged(results, own, reserved=[*coco_rows.RESULT_FIELDS, *columns]):
        for row, fields in zip(rows, coco_rows.further_fields(data, len(rows)), strict=True):
            row |= fields
    return rows


def _with_verdict(row: Row, verdict: Row) -> Row:
    return row | verdict | ({"detector_bbox": row["bbox"]} if "bbox" in verdict and "bbox" in row else {})


def imported_rows(
    file: DetectionFile, shards: Iterable[Judged], class_ids: Mapping[str, Id]
) -> Iterator[Row]:
    """Every row of the input, in its order and with its own ids and fields, and then the proposed classes.

    A row that the model could not judge keeps its score, and is `kept`: nothing spoke against it.
    """
    given, judged, proposed = _as_given(file), {}, []
    like: dict[str, Row] = {name: {"category_id": id} for name, id in class_ids.items()}
    for scenes, listed in shards:
        detections, candidates = scenes.detections.rows, scenes.candidates.rows
        columns = detections.source_row[detections.candidates.owner], candidates.label, candidates.proposed
        for verdict, place, label, is_proposed in zip(
            listed, *(one.tolist() for one in columns), strict=True
        ):
            if is_proposed:
                proposed.append((place, scenes.classes[label], verdict))
            else:
                # A proposed class is written as the input writes it.
                judged[place], like[scenes.classes[label]] = verdict, given[place]
    for place, (row, score) in enumerate(zip(given, file.score.tolist(), strict=True)):
        yield _with_verdict(row, judged.get(place) or {"score": score, "detector_score": score, "kept": True})
    for place, name, verdict in sorted(proposed, key=lambda one: one[0]):
        row = {key: value for key, value in given[place].items() if key != "id"}
        row |= {"category_id": like[name]["category_id"], "source_row": place}
        row |= {"category_name": like[name].get("category_name", name)} if "category_name" in row else {}
        yield _with_verdict(row, verdict)


def _as_given(file: DetectionFile) -> list[Row]:
    if file.json_rows:
        with files.naming(file.location):
            return undo.original_rows(files.parse_json(files.read(file.location), list[Row]))
    columns = file.image.tolist(), file.category.tolist(), np.round(file.xywh, 6).tolist()
    further = coco_rows.further_fields(file.data, len(file))
    return [
        {"image_id": file.images.ids[image], "category_id": file.categories.ids[category], "bbox": bbox} | own
        for image, category, bbox, own in zip(*columns, further, strict=True)
    ]


def detected_rows(shards: Iterable[Judged], class_ids: Mapping[str, Id]) -> Iterator[Row]:
    """A row for each of the detector's candidates, with the dataset's ids, and then the proposed classes."""
    written, proposed = 0, []
    for scenes, judged in shards:
        for row, is_proposed in zip(
            _rows_of(scenes, judged, class_ids), scenes.candidates.rows.proposed, strict=True
        ):
            if is_proposed:
                proposed.append(row | {"source_row": written - 1})
            else:
                written += 1
                yield row
    yield from proposed


def _rows_of(scenes: Scenes, judged: Sequence[Row], class_ids: Mapping[str, Id]) -> list[Row]:
    detections, images = scenes.detections.rows, scenes.images
    image_ids = coco_rows.typed_ids(images.id, images.numeric_id)
    places: list[Row] = [{"bbox": bbox} for bbox in coco_rows.bboxes(detections.xyxy)]
    for index in np.flatnonzero(detections.masks.counts).tolist():
        image = scenes.detections.owner[index]
        places[index]["segmentation"] = coco_rows.run_lengths(
            detections.masks.at(index), images.height[image], images.width[image]
        )
    columns = scenes.candidates.owner, scenes.candidates.rows.label, detections.candidates.owner
    return [
        {"image_id": image_ids[image], "category_id": class_ids[scenes.classes[label]]}
        | {"file_name": images.file_name[image], "category_name": scenes.classes[label]}
        | _with_verdict(places[index], verdict)
        for image, label, index, verdict in zip(*(column.tolist() for column in columns), judged, strict=True)
    ]


def write_table(
    rows: Iterable[Row], location: files.Location, file: DetectionFile | None, class_ids: Mapping[str, Id]
) -> None:
    """The same rows as CSV, with names for images and classes, and corners for boxes."""
    import pandas as pd

    from ctxdask.formats.spreadsheets import write_csv

    names = {id: name for name, id in class_ids.items()}
    if file is not None:
        names |= dict(zip(file.categories.ids, file.class_names, strict=True))
    records = []
    for place, row in enumerate(rows):
        image = row.get("file_name") or row["image_id"]
        if file is not None:
            source = place if place < len(file) else row["source_row"]
            image, row = (
                file.image_names[file.image[source]] or image,
                {"bbox": file.xywh[source].tolist()} | row,
            )
        record = {"image": str(image), "name": row.get("category_name") or names[row["category_id"]]}
        record |= _corners("", row["bbox"]) | {key: row[key] for key in ("score", "detector_score", "kept")}
        record |= _corners("detector_", row["detector_bbox"]) if "detector_bbox" in row else {}
        record |= {f"{SOURCE_ROWS}_{at}": own for at, own in enumerate(row.get(SOURCE_ROWS, ()))}
        for key, value in row.items():
            if key not in coco_rows.RESULT_FIELDS and not isinstance(value, list | dict):
                record.setdefault(key, bytes(value).decode() if isinstance(value, msgspec.Raw) else value)
        records.append(record)
    table = pd.DataFrame(records, dtype=object, columns=None if records else _TABLE_COLUMNS)
    with files.publishing(location) as stream:
        write_csv([table.fillna("")], stream)


def _corners(prefix: str, bbox: Sequence[float]) -> Row:
    x, y, width, height = map(float, bbox)
    return {
        prefix + key: round(at, 6) for key, at in zip(CORNERS, (x, y, x + width, y + height), strict=True)
    }


def write_results(rows: Iterable[Row], location: files.Location) -> None:
    with files.publishing(location) as stream:
        stream.writelines(coco_rows.json_list(rows))
        stream.write(b"\n")
