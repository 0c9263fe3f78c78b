"""`relabel`: new scores and labels for a detector's output, or objects from bare photographs."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from ctxdask import files
from ctxdask.arrays import TEXT, Strings
from ctxdask.context.published import Solver
from ctxdask.detectors.protocol import Detector
from ctxdask.errors import InputError
from ctxdask.files import Location
from ctxdask.formats import results
from ctxdask.formats.detection_files import DetectionFile
from ctxdask.model.labeller import check_settings
from ctxdask.model.trained import Model, load_model
from ctxdask.runtime.parts import Part, Parts
from ctxdask.runtime.run import open_run_for
from ctxdask.scenes import Labelling
from ctxdask.stages.choose_detectors import check_choice, detectors_of, run_detectors
from ctxdask.stages.ingest import Reader, Work
from ctxdask.stages.shards import Dataset, Shard
from ctxdask.store import bundles

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class _Verdicts:
    labelling: Labelling
    explanations: Strings | None
    """For each candidate, as JSON."""


def relabel(
    dataset: Location,
    model: Location | Model,
    out: Location,
    *,
    detections: Location | None = None,
    detectors: Detector | None = None,
    setting: str | None = None,
    solver: Solver = "exact",
    explain: bool = False,
    classes: Location | None = None,
    format: str | None = None,
    skip_bad: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    shard_size: int | None = None,
) -> dict[str, Any]:
    """Write every detection to `out` as COCO results, with its new `score`, `detector_score` and `kept`.

    Returns how many there were and were kept, and how well the solver did. For arrays or
    `supervision.Detections` in memory, see `Model.relabel`.
    """
    check_choice(detections, detectors, ())
    inputs = [one for one in (dataset, detections, model) if one is not None and not isinstance(one, Model)]
    if files.absolute(out) in map(files.absolute, inputs):
        raise InputError(f"{out} is also an input; write to another file")
    loaded = model if isinstance(model, Model) else load_model(model)
    setting = setting or loaded.setting
    check_settings([setting])
    if explain and setting != "learned":
        raise InputError("only the setting `learned` has explanations")
    with open_run_for(out, workers, scheduler) as run:
        reader = Reader(run, skip_bad, shard_size)
        work: Work = "photographs" if detections is None else "detections"
        data = run.stage(
            "ingest", reader.read, dataset, classes or loaded.class_file, format=format, work=work
        )
        data, file = data.or_ids(loaded.class_ids), None
        if detections is not None:
            if loaded.detectors is not None:
                log.warning("The model was tuned for its own detectors, not for the scores in %s", detections)
            data, file = run.stage("ingest", reader.with_detections, data, detections, keep_file=True)
        elif detectors is not None or not data.detected:
            data = run_detectors(
                reader, data, detectors or detectors_of(loaded, str(model)), must_score=False
            ).dataset
        how = setting, solver, explain
        verdicts = run.stage(
            "solve", run.map, "solve", _judge, data.shards, loaded, bundles.digest(loaded), how, run.parts
        )
        run.check_claim()
        [tally] = run.stage("write", run.map, "write", _write, [files.absolute(out)], data, verdicts, file)
    return tally


def _judge(
    shard: Shard, model: Model, model_digest: str, how: tuple[str, Solver, bool], parts: Parts
) -> Part[_Verdicts]:
    setting, solver, explain = how

    def compute() -> _Verdicts:
        scenes = shard.load()
        labelling = model.label(scenes, setting, solver)
        if not explain:
            return _Verdicts(labelling, None)
        texts = np.full(len(labelling.score), "null", TEXT)
        for image, first in enumerate(scenes.candidates.offsets[:-1]):
            for place, explanation in model.explain(scenes[image : image + 1]).items():
                texts[first + place] = msgspec.json.encode(explanation).decode()
        return _Verdicts(labelling, texts)

    return parts.cached("verdicts", (shard, model_digest, how), _Verdicts, compute)


def _write(
    out: str, data: Dataset, verdicts: Sequence[Part[_Verdicts]], file: Part[DetectionFile] | None
) -> dict[str, Any]:
    tally = {"images": len(data), "detections": 0, "kept": 0, "proved_optimal": 0.0, "worst_gap": 0.0}

    def judged() -> Iterator[tuple[Any, Labelling, dict[str, Any]]]:
        proved = 0
        for shard, part in zip(data.shards, verdicts, strict=True):
            found = part.load()
            proved += int(found.labelling.optimal.sum())
            tally["worst_gap"] = max(tally["worst_gap"], float(found.labelling.gap.max(initial=0)))
            texts = found.explanations
            extra = {} if texts is None else {"explanation": [msgspec.Raw(text) for text in texts.tolist()]}
            yield shard.load(), found.labelling, extra
        tally["proved_optimal"] = proved / len(data)

    def rows() -> Iterator[results.Row]:
        if file is None:
            for scenes, labelling, extra in judged():
                yield from results.detected_rows(
                    scenes, results.verdicts(scenes, labelling, **extra), data.class_ids
                )
        else:
            by_row: dict[int, results.Row] = {}
            for scenes, labelling, extra in judged():
                by_row |= results.verdicts_by_row(scenes, labelling, **extra)
            yield from results.imported_rows(file.load(), by_row)

    def counted() -> Iterator[results.Row]:
        for row in rows():
            tally["detections"] += 1
            tally["kept"] += row["kept"]
            yield row

    results.write_results(counted(), out)
    return tally
