"""Labels every shard with a model, and writes the results."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from ctxdask.arrays import TEXT, Strings
from ctxdask.context.published import Solver
from ctxdask.files import Location
from ctxdask.formats import results
from ctxdask.formats.class_ids import by_place
from ctxdask.formats.detection_files import DetectionFile
from ctxdask.formats.export import write_dataset
from ctxdask.formats.kept import kept_objects
from ctxdask.formats.vocabulary import Vocabulary
from ctxdask.labelled import flatten
from ctxdask.model.trained import Model
from ctxdask.runtime.parts import Part, Parts
from ctxdask.runtime.run import Run
from ctxdask.scenes import Labelling, Scenes
from ctxdask.stages.shards import Dataset, Shard
from ctxdask.store import bundles

log = logging.getLogger(__name__)

FOLDERS = ("yolo", "voc")
"""The formats that are a folder of the kept objects. The others are a file of every row."""


@dataclass(frozen=True, eq=False)
class _Labelled:
    labelling: Labelling
    explanations: Strings | None
    """For each candidate and then each proposal, as JSON."""


def warn_of_own_detectors(model: Model, detections: Location) -> None:
    if model.detectors is not None:
        log.warning("The model was tuned for its own detectors, not for the scores in %s", detections)


def label(run: Run, data: Dataset, model: Model, how: tuple[str, Solver, bool]) -> list[Part[_Labelled]]:
    """`how` is the setting, the solver, and whether to explain."""
    return run.map("solve", _label_shard, data.shards, model, bundles.digest(model), how, run.parts)


def _label_shard(
    shard: Shard, model: Model, model_digest: str, how: tuple[str, Solver, bool], parts: Parts
) -> Part[_Labelled]:
    setting, solver, explain = how

    def compute() -> _Labelled:
        scenes = shard.load()
        labelling = model.label(scenes, setting, solver)
        if not explain:
            return _Labelled(labelling, None)
        offsets, texts = (
            scenes.candidates.offsets,
            np.full(len(labelling.score) + len(labelling.proposals), "null", TEXT),
        )
        added = offsets[-1] + np.searchsorted(labelling.proposals.source, offsets)
        for image in range(len(scenes)):
            places = np.r_[offsets[image] : offsets[image + 1], added[image] : added[image + 1]]
            for place, explanation in model.explain(scenes[image : image + 1]).items():
                texts[places[place]] = msgspec.json.encode(explanation).decode()
        return _Labelled(labelling, texts)

    return parts.cached("verdicts", (shard, model_digest, how), _Labelled, compute)


def write(
    out: str,
    data: Dataset,
    verdicts: Sequence[Part[_Labelled]],
    given: Part[DetectionFile] | None,
    to: str = "coco",
    scores: bool = True,
) -> dict[str, Any]:
    tally = {
        "images": len(data),
        "detections": 0,
        "proposed": 0,
        "kept": 0,
        "proved_optimal": 0.0,
        "worst_gap": 0.0,
    }
    file = None if given is None else given.load()

    def labelled() -> Iterator[tuple[Scenes, Labelling, dict[str, Any]]]:
        proved, unjudged = 0, 0 if file is None else len(file)
        for shard, part in zip(data.shards, verdicts, strict=True):
            found = part.load()
            scenes, labelling, order = flatten(shard.load(), found.labelling)
            proved += int(labelling.optimal.sum())
            unjudged -= len(found.labelling.score)
            tally["worst_gap"] = max(tally["worst_gap"], float(labelling.gap.max(initial=0)))
            tally["detections"] += len(found.labelling.score)
            tally["proposed"] += len(found.labelling.proposals)
            tally["kept"] += int(labelling.kept.sum())
            texts = None if found.explanations is None else found.explanations[order].tolist()
            yield scenes, labelling, {} if texts is None else {"explanation": list(map(msgspec.Raw, texts))}
        tally["proved_optimal"] = proved / len(data)
        tally["detections"] += max(unjudged, 0)
        tally["kept"] += max(unjudged, 0)

    if to in FOLDERS:
        numbers = by_place(data.vocabulary.own_ids()) if file is None else file.yolo_numbers
        batches, ids = kept_objects(lambda: (one[:2] for one in labelled()), data.class_file, numbers, file)
        format = "voc-results" if scores and to == "voc" else to
        write_dataset(
            lambda: (one if scores else one.without_scores() for one in batches()), ids, format, out
        )
        return tally
    # A proposed class gets the id that the detector would give it.
    class_ids = data.class_ids
    if data.detector_ids:
        class_ids = Vocabulary(tuple(data.detector_ids), data.detector_ids).class_ids(data.class_file)
    judged = (
        (scenes, results.verdicts(scenes, labelling, file is not None, **extra))
        for scenes, labelling, extra in labelled()
    )
    rows = (
        results.detected_rows(judged, class_ids)
        if file is None
        else results.imported_rows(file, judged, class_ids)
    )
    if to == "csv":
        results.write_table(rows, out, file, class_ids)
    else:
        results.write_results(rows, out)
    return tally
