"""`relations`: learn named relations, and write a scene graph for each image."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from ctxdask import files
from ctxdask.arrays import TEXT, Strings
from ctxdask.context.counts import Counts
from ctxdask.context.relations import RelationModel, annotations_as_detections, count_relations, parts_of
from ctxdask.errors import InputError
from ctxdask.files import Location
from ctxdask.formats import coco
from ctxdask.formats.relations import Statements, find_triples, read_statements, scene_graphs
from ctxdask.formats.results import write_results
from ctxdask.model.trained import Model, load_model
from ctxdask.runtime.parts import Part, Parts
from ctxdask.runtime.run import Run, open_run_for
from ctxdask.scenes import Images, Labelling, Scenes
from ctxdask.stages.ingest import Reader, check_annotated
from ctxdask.stages.shards import Dataset, Shard
from ctxdask.tables import Ragged, concat, offsets_of

log = logging.getLogger(__name__)

MOST_FAULTS_SHOWN = 5


@dataclass(frozen=True, eq=False)
class _Graphs:
    graphs: Strings
    """For each image, as JSON."""
    labelling: Labelling
    relations: dict[str, int]


def relations(
    dataset: Location,
    out: Location,
    *,
    relations: Location | None = None,
    learn_from: Location | None = None,
    detections: Location | None = None,
    model: Location | Model | None = None,
    classes: Location | None = None,
    format: str | None = None,
    skip_bad: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    shard_size: int | None = None,
) -> dict[str, Any]:
    """Write to `out` a scene graph of each image's detections or, with none, of its annotations.

    Relations are learned from the CSV `relations`, or else from LabelMe parts, on the annotations of
    `learn_from` (by default, `dataset`). A `model` labels the detections; without one, they are labelled
    together with their relations. Returns how many objects and relations were written.
    """
    inputs = (dataset, relations, learn_from, detections, model)
    if any(
        files.absolute(one) == files.absolute(out) for one in inputs if one and not isinstance(one, Model)
    ):
        raise InputError(f"{out} is also an input; write to another file")
    labeller = model if model is None or isinstance(model, Model) else load_model(model)
    with open_run_for(out, workers, scheduler) as run:
        reader = Reader(run, skip_bad, shard_size)
        class_file = classes or (labeller.class_file if labeller else None)
        data = taught = run.stage("ingest", reader.read, dataset, class_file, detections, format=format)
        if learn_from is not None:
            taught = run.stage("ingest", reader.read, learn_from, data.class_file)
        check_annotated(taught)
        if not data.detected:
            check_annotated(data)
            if labeller is not None:
                raise InputError("a model labels detections; give --detections too")
        elif labeller is None and data.summary.margins:
            raise InputError("some scores lie outside [0, 1]; give a --model that was trained on them")
        learned = run.stage("count", _learn, run, taught, relations, skip_bad)
        parts = run.stage(
            "solve", run.map, "solve", _graph, data.shards, learned, data.detected, labeller, run.parts
        )
        run.check_claim()
        return run.stage("write", _write, out, parts)


def _learn(run: Run, data: Dataset, location: Location | None, skip_bad: bool) -> RelationModel:
    faults: list[str] = []
    by_shard: Sequence[Ragged[Statements] | None] = [None] * len(data.shards)
    if location is not None:
        statements, faults = read_statements(location, concat(data.each_image(run, "list images", _images)))
        edges = offsets_of([len(shard) for shard in data.shards]).tolist()
        by_shard = [statements[start:stop] for start, stop in pairwise(edges)]
    counts, misfits = run.reduce(
        "count relations", _count, list(zip(data.shards, by_shard, strict=True)), _add
    )
    if faults := faults + misfits:
        shown = "; ".join(faults[:MOST_FAULTS_SHOWN])
        if not skip_bad:
            raise InputError(f"{location}: {shown}. Bad rows: {len(faults):,}; --skip-bad leaves them out")
        log.warning("%s: rows skipped: %s (%s)", location, f"{len(faults):,}", shown)
    learned = RelationModel(counts)
    if not learned.names:
        raise InputError(
            f"{data.location} has no LabelMe parts to learn from; give --relations"
            if location is None
            else f"no row of {location} joins two objects of these classes"
        )
    return learned


def _images(scenes: Scenes) -> Images:
    return scenes.images


def _count(task: tuple[Shard, Ragged[Statements] | None]) -> tuple[Counts, list[str]]:
    shard, statements = task
    scenes = shard.load()
    if statements is None:
        return count_relations(scenes, parts_of(scenes)), []
    triples, faults = find_triples(statements, shard.part.load(), shard.class_file)
    return count_relations(scenes, triples), faults


def _add(first: tuple[Counts, list[str]], second: tuple[Counts, list[str]]) -> tuple[Counts, list[str]]:
    return first[0] + second[0], first[1] + second[1]


def _graph(
    shard: Shard, learned: RelationModel, detected: bool, model: Model | None, parts: Parts
) -> Part[_Graphs]:
    scenes = shard.load()
    if detected:
        labelling = learned.label(scenes) if model is None else model.label(scenes, model.setting, "exact")
        detections = scenes.detections
        place = np.arange(len(detections.rows)) - detections.offsets[detections.owner]
        numbers = np.where(detections.rows.source_row >= 0, detections.rows.source_row, place)
        ids: list[Any] = numbers[detections.rows.candidates.owner].tolist()
    else:
        scenes, table = annotations_as_detections(scenes), scenes.annotations.rows
        labelling = Labelling(
            np.ones(len(table)), ~table.crowd, np.ones(len(scenes), np.bool_), np.zeros(len(scenes))
        )
        ids = coco.typed_ids(table.id, table.numeric_id)
    triples = learned.relate(scenes, labelling.kept)
    graphs = scene_graphs(scenes, labelling.kept, labelling.score.tolist(), ids, triples)
    texts: Any = np.array([msgspec.json.encode(graph).decode() for graph in graphs], TEXT)
    found = np.bincount(triples.relation, minlength=len(triples.names)).tolist()
    return parts.put("graphs", _Graphs(texts, labelling, dict(zip(triples.names, found, strict=True))))


def _write(out: Location, parts: Sequence[Part[_Graphs]]) -> dict[str, Any]:
    tally: dict[str, Any] = {"images": 0, "objects": 0, "proved_optimal": 0, "worst_gap": 0.0}
    by_name: Counter[str] = Counter()

    def graphs() -> Iterator[Any]:
        for shard in (part.load() for part in parts):
            tally["images"] += len(shard.graphs)
            tally["objects"] += int(shard.labelling.kept.sum())
            tally["proved_optimal"] += int(shard.labelling.optimal.sum())
            tally["worst_gap"] = max(tally["worst_gap"], float(shard.labelling.gap.max(initial=0)))
            by_name.update(shard.relations)
            yield from map(msgspec.Raw, shard.graphs.tolist())

    write_results(graphs(), out)
    return tally | {"proved_optimal": tally["proved_optimal"] / tally["images"], "relations": dict(by_name)}
