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
from ctxdask.formats.detection_files import DetectionFile
from ctxdask.labelled import flatten
from ctxdask.model.trained import Model
from ctxdask.runtime.parts import Part, Parts
from ctxdask.runtime.run import Run
from ctxdask.scenes import Labelling
from ctxdask.stages.shards import Dataset, Shard
from ctxdask.store import bundles

log = logging.getLogger(__name__)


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
    out: str, data: Dataset, verdicts: Sequence[Part[_Labelled]], file: Part[DetectionFile] | None
) -> dict[str, Any]:
    tally = {
        "images": len(data),
        "detections": 0,
        "proposed": 0,
        "kept": 0,
        "proved_optimal": 0.0,
        "worst_gap": 0.0,
    }

    def labelled() -> Iterator[results.Judged]:
        proved = 0
        for shard, part in zip(data.shards, verdicts, strict=True):
            found = part.load()
            proved += int(found.labelling.optimal.sum())
            tally["worst_gap"] = max(tally["worst_gap"], float(found.labelling.gap.max(initial=0)))
            tally["proposed"] += len(found.labelling.proposals)
            scenes, labelling, order = flatten(shard.load(), found.labelling)
            texts = None if found.explanations is None else found.explanations[order].tolist()
            extra = {} if texts is None else {"explanation": list(map(msgspec.Raw, texts))}
            yield scenes, results.verdicts(scenes, labelling, file is not None, **extra)
        tally["proved_optimal"] = proved / len(data)

    def judged() -> Iterator[results.Judged]:
        proved = 0
        for shard, part in zip(data.shards, verdicts, strict=True):
            found = part.load()
            proved += int(found.labelling.optimal.sum())
            tally["worst_gap"] = max(tally["worst_gap"], float(found.labelling.gap.max(initial=0)))
            tally["proposed"] += len(found.labelling.proposals)
            scenes, labelling, order = flatten(shard.load(), found.labelling)
            texts = None if found.explanations is None else found.explanations[order].tolist()
            extra = {} if texts is None else {"explanation": list(map(msgspec.Raw, texts))}
            yield scenes, results.verdicts(scenes, labelling, file is not None, **extra)
        tally["proved_optimal"] = proved / len(data)

    def rows() -> Iterator[results.Row]:
        if file is None:
            yield from results.detected_rows(judged(), data.class_ids)
        else:
            yield from results.imported_rows(file.load(), judged(), data.class_ids)

    def counted() -> Iterator[results.Row]:
        for row in rows():
            tally["detections"] += 1
            tally["kept"] += row["kept"]
            yield row

    results.write_results(counted(), out)
    return tally | {"detections": tally["detections"] - tally["proposed"]}
