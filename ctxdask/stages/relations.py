"""Learns named relations, and writes a scene graph for each image."""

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
from ctxdask.formats.coco_rows import json_list, typed_ids
from ctxdask.formats.relations import Statements, find_triples, read_statements, scene_graphs
from ctxdask.labelled import flatten
from ctxdask.model.trained import Model
from ctxdask.runtime.parts import Part, Parts
from ctxdask.runtime.run import Run
from ctxdask.scenes import Labelling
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


def learn(run: Run, data: Dataset, location: Location | None, skip_bad: bool) -> RelationModel:
    faults: list[str] = []
    by_shard: Sequence[Ragged[Statements] | None] = [None] * len(data.shards)
    if location is not None:
        statements, faults = read_statements(
            location, concat(data.each_image(run, "list images", lambda one: one.images))
        )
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


def _count(task: tuple[Shard, Ragged[Statements] | None]) -> tuple[Counts, list[str]]:
    shard, statements = task
    scenes = shard.load()
    if statements is None:
        return count_relations(scenes, parts_of(scenes)), []
    triples, faults = find_triples(statements, shard.as_written(), shard.class_file)
    return count_relations(scenes, triples), faults


def _add(first: tuple[Counts, list[str]], second: tuple[Counts, list[str]]) -> tuple[Counts, list[str]]:
    return first[0] + second[0], first[1] + second[1]


def graph(
    shard: Shard, learned: RelationModel, detected: bool, model: Model | None, parts: Parts
) -> Part[_Graphs]:
    scenes = shard.load()
    if detected:
        scenes, labelling, _ = flatten(scenes, (model or learned).label(scenes))
        detections = scenes.detections
        place = np.arange(len(detections.rows)) - detections.offsets[detections.owner]
        numbers = np.where(detections.rows.source_row >= 0, detections.rows.source_row, place)
        ids: list[Any] = numbers[detections.rows.candidates.owner].tolist()
    else:
        scenes, table = annotations_as_detections(scenes), scenes.annotations.rows
        labelling = Labelling(
            np.ones(len(table)), ~table.crowd, np.ones(len(scenes), np.bool_), np.zeros(len(scenes))
        )
        ids = typed_ids(table.id, table.numeric_id)
    triples = learned.relate(scenes, labelling.kept)
    graphs = scene_graphs(scenes, labelling.kept, labelling.score.tolist(), ids, triples)
    texts: Any = np.array([msgspec.json.encode(graph).decode() for graph in graphs], TEXT)
    found = np.bincount(triples.relation, minlength=len(triples.names)).tolist()
    return parts.put("graphs", _Graphs(texts, labelling, dict(zip(triples.names, found, strict=True))))


def write(out: Location, parts: Sequence[Part[_Graphs]]) -> dict[str, Any]:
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

    with files.publishing(out) as stream:
        stream.writelines(json_list(graphs()))
        stream.write(b"\n")
    return tally | {"proved_optimal": tally["proved_optimal"] / tally["images"], "relations": dict(by_name)}
