"""The evaluate stage for sets of detections as they were given."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np

from ctxdask import files
from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.correction.fusion.order import short_names
from ctxdask.correction.threshold import best_cut, every_cut
from ctxdask.errors import InputError
from ctxdask.evaluation.breakdown import Breakdown, examine, object_sizes
from ctxdask.evaluation.matching import Matches, assign, by_image, has_bit
from ctxdask.evaluation.measures import RESAMPLES, Totals, f_beta, resampling
from ctxdask.evaluation.overlaps import Overlaps
from ctxdask.evaluation.ranking import Ranked
from ctxdask.evaluation.results import Comparison, Evaluation
from ctxdask.evaluation.tally import Cases, Summed, Tally
from ctxdask.options import GroupOptions, Location, Several
from ctxdask.runtime.run import Run
from ctxdask.scenes import Scenes, no_masks
from ctxdask.splits import image_keys
from ctxdask.stages import groups, inputs, rank
from ctxdask.stages.ingest import Reader
from ctxdask.stages.shards import Dataset, Shard

Overlap = Literal["auto", "box", "mask"]

CUT_ROWS = 1 << 22
"""Beyond so many detections, the best cut is chosen on a seeded sample of the images."""
CUTS_LISTED = 50


@dataclass(frozen=True, eq=False)
class Details(Summed):
    """What `Evaluation` needs besides the ranking."""

    by_class: Floats
    tally: Tally

    def evaluation(
        self, ranked: Ranked, units: int, totals: Totals, classes: Collection[str] | None = None
    ) -> Evaluation:
        breakdown = Breakdown.of(ranked, units, self.by_class, classes)
        return Evaluation(ranked.classes, totals.measures(), breakdown, self.tally)


class Each(tuple[Any, ...]):
    """A tuple that adds item by item."""

    def __add__(self, other: Any) -> Each:
        return Each(one + own if one is not None else own for one, own in zip(self, other, strict=True))


@dataclass(frozen=True, eq=False)
class Evaluated:
    """One of the files given."""

    given: Given
    evaluation: Evaluation
    min_score: float | None
    """None where the file says what was kept."""
    best_cut: float
    cuts: list[dict[str, float]]

    def as_dict(self) -> dict[str, Any]:
        cuts = {"min_score": self.min_score, "best_cut": self.best_cut, "cuts": self.cuts}
        return {"name": self.given.name, "detections": self.given.location} | self.evaluation.as_dict() | cuts


@dataclass(frozen=True, eq=False)
class Given:
    name: str
    location: str
    data: Dataset


def read(
    reader: Reader, dataset: Location, detections: Several, options: GroupOptions, overlap: Overlap
) -> list[Given]:
    """Each set of detections as it was written, on the splits that any of them covers."""
    if overlap not in get_args(Overlap):
        raise InputError(f"the overlap is auto, box or mask, not {overlap!r}")
    run, ungrouped = reader.run, options.copy()
    group_by = ungrouped.pop("group_by", None)
    data = inputs.read(reader, dataset, ungrouped, annotated=True)
    if detections is None:
        data.check_one_detector()
        if not data.detected:
            raise InputError(f"{dataset} holds no detections; give --detections")
        return [Given(files.stem(data.location), data.location, data)]
    listed = [
        files.absolute(one) for one in ([detections] if isinstance(detections, Location) else detections)
    ]
    each = run.stage("ingest", replace(reader, as_written=True).with_each, data, listed)
    if len(listed) == 1:
        return [Given(files.stem(listed[0]), listed[0], each[0].chosen(run))]
    imported = sum((own.summary.imported for own in each), Counter())
    chosen = [replace(own, summary=replace(own.summary, imported=imported)).chosen(run) for own in each]
    # Intervals resample groups. The first set's images give them to all.
    chosen[0] = groups.group(run, chosen[0], group_by)
    return list(map(Given, short_names(listed), listed, chosen))


def of_detections(
    run: Run, given: Sequence[Given], min_score: float | None, overlap: Overlap, with_cases: bool
) -> list[Evaluated]:
    """Each is measured on the same images, and compared with the first.

    What counts is what was kept, or what reaches `min_score`: by default the best cut, as a model's is tuned.
    """
    tuned = [_tune(run, one, overlap) for one in given]
    cuts = [
        min_score if min_score is not None or one.data.judged else own[0]
        for one, own in zip(given, tuned, strict=True)
    ]
    items = list(enumerate(zip(*(one.data.shards for one in given), strict=True)))
    rows, boxed = max(rank.rows_of(one.data) for one in given), [not one.data.only_masks for one in given]
    found = rank.rank(run, _match, items, rows, 1, boxed, cuts, overlap, with_cases)
    weights = resampling(units := len(found.fold), RESAMPLES if len(given) > 1 else 0)
    totals = [Totals.of(ranked, weights) for ranked in found.sides]
    evaluated = []
    for side, (one, (best, curve)) in enumerate(zip(given, tuned, strict=True)):
        evaluation = found.counts[side].evaluation(found.sides[side], units, totals[side])
        if overlap == "mask" and evaluation.overlap != "mask":
            boxes, true_boxes = evaluation.tally.masks[:, 0].tolist()
            raise InputError(
                f"{one.location}: --overlap mask needs masks, and {boxes:,} detections and "
                f"{true_boxes:,} annotations have none; --overlap auto takes their boxes"
            )
        if side:
            evaluation = replace(evaluation, comparison=Comparison.of(totals[side], totals[0], slice(None)))
        evaluated.append(Evaluated(one, evaluation, cuts[side], best, curve))
    return evaluated


def _tune(run: Run, given: Given, overlap: Overlap) -> tuple[float, list[dict[str, float]]]:
    """The best cut, and the measures at some others."""
    share = CUT_ROWS / max(given.data.summary.candidates.total(), 1)
    scores, hits, counts = zip(*run.map("tune", _sample, given.data.shards, overlap, share), strict=True)
    score, correct, truths = np.concatenate(scores), np.concatenate(hits), sum(counts)
    if not len(score):
        return best_cut(score, correct, truths, 2), []
    cut, found, kept = every_cut(score, correct)
    f2 = f_beta(found, kept, truths, 2)
    listed = np.searchsorted(found, np.linspace(0, found[-1], CUTS_LISTED))
    columns = cut, found / np.maximum(kept, 1), found / max(truths, 1), f2
    table = np.column_stack(columns)[
        np.unique([*listed[listed > 0], max(f2.argmax(), 1), len(cut) - 1])[::-1]
    ]
    curve = [dict(zip(("score", "precision", "recall", "f2"), row, strict=True)) for row in table.tolist()]
    return float(cut[f2.argmax()]), curve


def _load(shard: Shard) -> tuple[Scenes, Ints]:
    scenes = shard.load()
    rows = np.flatnonzero(~scenes.images.set_aside)
    return scenes if len(rows) == len(scenes) else scenes[rows], rows


def _overlapping_as(scenes: Scenes, overlap: Overlap) -> Scenes:
    if overlap != "box":
        return scenes
    return replace(
        scenes, detections=scenes.detections.with_columns(masks=no_masks(len(scenes.detections.rows)))
    )


def _sample(shard: Shard, overlap: Overlap, share: float) -> tuple[Floats, Bools, int]:
    scenes = _overlapping_as(_load(shard)[0], overlap)
    if share < 1:
        scenes = scenes[image_keys(scenes.images, "cut") < share * 2.0**64]
    score, truth, overlaps = scenes.candidates.rows.score, scenes.annotations.rows, Overlaps.of(scenes)
    touching = np.diff(overlaps.offsets) > 0
    found = assign(scenes, by_image(scenes, score, touching), touching, overlaps, range(1), most=None)
    counted = ~has_bit(found.ignored, 0)
    truths = int(np.count_nonzero(~(truth.crowd | truth.difficult)))
    return score[counted], has_bit(found.correct, 0)[counted], truths


def _match(
    item: tuple[int, Sequence[Shard]],
    with_boxes: Sequence[bool],
    cuts: Sequence[float | None],
    overlap: Overlap,
    with_cases: bool,
) -> tuple[list[Matches], Each]:
    sides, details = [], []
    for shard, boxed, cut in zip(item[1], with_boxes, cuts, strict=True):
        scenes, rows = _load(shard)
        score = scenes.candidates.rows.score
        kept = shard.kept(scenes) if cut is None else score >= cut
        sizes, scenes = object_sizes(scenes, boxed), _overlapping_as(scenes, overlap)
        matches, by_class, judged = examine(scenes, score, kept, sizes)
        cases = judged.cases(judged.wrong, judged.missed, item[0], rows) if with_cases else Cases()
        sides.append(matches)
        details.append(Details(by_class, Tally.of(judged, cases)))
    return sides, Each(details)
