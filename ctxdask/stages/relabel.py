"""Labels every shard with a model, and writes the results."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from ctxdask.arrays import TEXT
from ctxdask.context.published import PublishedModel, Solver
from ctxdask.files import Location
from ctxdask.formats.class_ids import by_place
from ctxdask.formats.detections import Meanings, Placed
from ctxdask.formats.export import write_dataset
from ctxdask.formats.kept import kept_objects
from ctxdask.labelled import flatten
from ctxdask.model.labeller import RANKING_SETTINGS
from ctxdask.model.trained import Model
from ctxdask.runtime.parts import Part, Parts
from ctxdask.runtime.run import Run
from ctxdask.scenes import Labelling, Scenes
from ctxdask.stages import write_rows
from ctxdask.stages.read_detections import Imported
from ctxdask.stages.shards import Dataset, Shard
from ctxdask.stages.write_rows import Labelled
from ctxdask.store import bundles

log = logging.getLogger(__name__)

FOLDERS = ("yolo", "voc")
"""The formats that are a folder of the kept objects. The others are a file of every row."""


def warn_of_own_detectors(model: Model, detections: Location) -> None:
    if model.detectors is not None:
        log.warning("The model was tuned for its own detectors, not for the scores in %s", detections)


def label(run: Run, data: Dataset, model: Model, how: tuple[str, Solver, bool]) -> list[Part[Labelled]]:
    """`how` is the setting, the solver, and whether to explain."""
    # Counts are most of a model, and only the thesis's settings read any.
    counts = PublishedModel.fit(model.counts).counts
    model = replace(
        model, counts=counts - counts if how[0] in RANKING_SETTINGS else counts, seen=model.seen[:0]
    )
    return run.map("solve", _label_shard, data.shards, model, bundles.digest(model), how, run.parts)


def _label_shard(
    shard: Shard, model: Model, model_digest: str, how: tuple[str, Solver, bool], parts: Parts
) -> Part[Labelled]:
    setting, solver, explain = how

    def compute() -> Labelled:
        scenes = shard.load()
        labelling = model.label(scenes, setting, solver)
        if not explain:
            return Labelled(labelling, None)
        offsets, texts = (
            scenes.candidates.offsets,
            np.full(len(labelling.score) + len(labelling.proposals), "null", TEXT),
        )
        added = offsets[-1] + np.searchsorted(labelling.proposals.source, offsets)
        for image in range(len(scenes)):
            places = np.r_[offsets[image] : offsets[image + 1], added[image] : added[image + 1]]
            for place, explanation in model.explain(scenes[image : image + 1]).items():
                texts[places[place]] = msgspec.json.encode(explanation).decode()
        return Labelled(labelling, texts)

    return parts.cached("verdicts", (shard, model_digest, how), Labelled, compute)


def write(
    run: Run,
    data: Dataset,
    labelled: Sequence[Part[Labelled]],
    imported: Imported | None,
    to: str = "coco",
    scores: bool = True,
) -> dict[str, Any]:
    """To the run's draft. Returns the tally."""
    counts, proposed, kept, proved, gaps = zip(*run.map("tally", _tally, labelled), strict=True)
    if to in FOLDERS:
        meanings = imported and imported.meanings
        run.map("write", _write_folder, [run.draft], data, labelled, meanings, to, scores)
    else:
        write_rows.write(run, data, labelled, counts, imported, table=to == "csv")
    unjudged = imported.survey.rows - sum(counts) if imported else 0
    return {
        "images": len(data),
        "detections": sum(counts) + unjudged,
        "proposed": sum(proposed),
        "kept": sum(kept) + unjudged,
        "proved_optimal": sum(proved) / len(data),
        "worst_gap": max(gaps),
    }


def _tally(part: Part[Labelled]) -> tuple[int, int, int, int, float]:
    found = part.load().labelling
    kept = int(found.kept.sum() + found.proposals.kept.sum())
    return (
        len(found.score),
        len(found.proposals),
        kept,
        int(found.optimal.sum()),
        float(found.gap.max(initial=0)),
    )


def _write_folder(
    out: str,
    data: Dataset,
    labelled: Sequence[Part[Labelled]],
    meanings: Meanings | None,
    to: str,
    scores: bool,
) -> None:
    def shards() -> Iterator[tuple[Scenes, Labelling, Placed | None]]:
        for shard, part in zip(data.shards, labelled, strict=True):
            yield *flatten(shard.load(), part.load().labelling)[:2], shard.as_given()

    numbers = meanings.yolo_numbers if meanings else by_place(data.vocabulary.own_ids())
    batches, ids = kept_objects(shards, data.class_file, numbers, meanings.names if meanings else ())
    format = "voc-results" if scores and to == "voc" else to
    write_dataset(lambda: (one if scores else one.without_scores() for one in batches()), ids, format, out)
