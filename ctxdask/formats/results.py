"""Re-labelled detections, written as COCO results."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ctxdask import files
from ctxdask.formats import coco_rows
from ctxdask.formats.detection_files import DetectionFile
from ctxdask.formats.vocabulary import Id
from ctxdask.named_columns import merged
from ctxdask.scenes import Labelling, Scenes

Row = coco_rows.Row


def verdicts(
    scenes: Scenes, labelling: Labelling, imported: bool = False, **extra: Sequence[Any]
) -> list[Row]:
    """For each candidate, the fields that re-labelling adds. `extra` has one plain value a candidate."""
    columns = {
        "score": labelling.score.tolist(),
        "detector_score": scenes.candidates.rows.score.tolist(),
        "kept": labelling.kept.tolist(),
        **extra,
    }
    rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    # An imported row is written with the fields that it came with.
    own = {} if imported else scenes.candidates.rows.data
    if data := merged(labelling.data, own, reserved=[*coco_rows.RESULT_FIELDS, *columns]):
        for row, fields in zip(rows, coco_rows.further_fields(data, len(rows)), strict=True):
            row |= fields
    return rows


def verdicts_by_row(scenes: Scenes, labelling: Labelling, **extra: Sequence[Any]) -> dict[int, Row]:
    """The verdicts on one shard's imported detections, by their place in the input."""
    detections = scenes.detections.rows
    source_rows = detections.source_row[detections.candidates.owner].tolist()
    return dict(zip(source_rows, verdicts(scenes, labelling, True, **extra), strict=True))


def imported_rows(file: DetectionFile, judged: Mapping[int, Row]) -> Iterator[Row]:
    """Every row of the input, in its order and with its own ids and fields.

    A row that the model could not judge keeps its score, and is `kept`: nothing spoke against it.
    """
    for place, (row, score) in enumerate(zip(_as_given(file), file.score.tolist(), strict=True)):
        yield row | {"score": score, "detector_score": score, "kept": True} | judged.get(place, {})


def _as_given(file: DetectionFile) -> list[Row]:
    if file.json_rows:
        with files.naming(file.location):
            return files.parse_json(files.read(file.location), list[Row])
    columns = file.image.tolist(), file.category.tolist(), np.round(file.xywh, 6).tolist()
    return [
        {"image_id": file.images.ids[image], "category_id": file.categories.ids[category], "bbox": bbox}
        for image, category, bbox in zip(*columns, strict=True)
    ]


def detected_rows(scenes: Scenes, judged: Sequence[Row], class_ids: Mapping[str, Id]) -> list[Row]:
    """A row for each candidate of one shard, with the dataset's ids. `judged` are its `verdicts`."""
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
        | places[index]
        | verdict
        for image, label, index, verdict in zip(*(column.tolist() for column in columns), judged, strict=True)
    ]


def write_results(rows: Iterable[Row], location: files.Location) -> None:
    with files.publishing(location) as stream:
        stream.writelines(coco_rows.json_list(rows))
        stream.write(b"\n")
