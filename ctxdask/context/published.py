"""The thesis's model, in the 18 settings of its Table 5.3."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.context.counts import Counts
from ctxdask.context.histograms import Lookup, count_cells, feature_terms, lookup_of
from ctxdask.context.pairs import FEATURES, runs_of_images
from ctxdask.errors import InputError
from ctxdask.scenes import Annotations, Labelling, Scenes
from ctxdask.solver.exact import Problems, Solutions, solve_batch
from ctxdask.tables import Ragged

Solver = Literal["exact", "lp"]

SPATIAL = {
    "".join(features): features
    for size in range(1, len(FEATURES) + 1)
    for features in combinations(FEATURES, size)
}
"""The 15 settings that use pair features, and the features of each."""

SETTINGS = (*SPATIAL, "co", "max", "max/u")

LEAST_PROBABILITY = 1e-6

_PAIRS_COUNTED_AT_ONCE = 2**22
_PAIRS_SOLVED_AT_ONCE = 2**17
"""Few enough for their terms to stay in the cache from one setting to the next."""
_FEW_CLASSES = 100
"""With no more, every pair's histograms are smoothed once, and kept: up to 48 MB."""


def count_published(scenes: Scenes) -> Counts:
    """Count the histograms and co-occurrences of the annotations of `scenes`, without crowds."""
    objects, classes = _without_crowds(scenes), len(scenes.classes)
    runs = runs_of_images(objects.counts, _PAIRS_COUNTED_AT_ONCE)
    histograms = (Counts(scenes.classes, count_cells(objects[run], classes)) for run in runs)
    return sum(histograms, count_co_occurrence(scenes))


def count_co_occurrence(scenes: Scenes) -> Counts:
    objects = _without_crowds(scenes)
    instances = _instances(objects.owner, objects.rows.label, len(objects), len(scenes.classes))
    present = instances.sign()
    together = (present.T @ present).toarray()
    images = together.diagonal().copy()
    np.fill_diagonal(together, (instances > 1).sum(axis=0))
    return Counts(
        scenes.classes, {"co": csr_array(together.reshape(-1, 1))}, {"co": csr_array(images[:, None])}
    )


def _without_crowds(scenes: Scenes) -> Ragged[Annotations]:
    objects = scenes.annotations
    return objects.where(~objects.rows.crowd) if objects.rows.crowd.any() else objects


def _instances(image: Ints, label: Ints, images: int, classes: int) -> csr_array:
    return csr_array((np.ones(len(label), np.int64), (image, label)), (images, classes))


def class_pairs_in(scenes: Scenes) -> Bools:
    """(classes, classes): whether some image has a candidate of each."""
    candidates = scenes.candidates
    instances = _instances(candidates.owner, candidates.rows.label, len(scenes), len(scenes.classes))
    met: Bools = (instances.T @ instances).toarray() > 0
    return met


def unary_terms(scenes: Scenes) -> Floats:
    """Each candidate's log-probability, less that of its object being `unknown`."""
    candidates = scenes.detections.rows.candidates
    probability = candidates.rows.score
    unknown = 1 - np.bincount(candidates.owner, probability, len(candidates))[candidates.owner]
    own, rest = np.log(np.clip([probability, unknown], LEAST_PROBABILITY, 1 - LEAST_PROBABILITY))
    terms: Floats = own - rest
    return terms


@dataclass(frozen=True, eq=False)
class PublishedModel:
    counts: Counts
    """Kept sparse. Histograms are smoothed on use: with many classes, only those that a batch needs."""

    @cached_property
    def _smoothed(self) -> dict[str, Lookup]:
        return {}

    @staticmethod
    def fit(counts: Counts) -> PublishedModel:
        """The model of `counts` from `count_published`, which may be a sum over shards."""
        by_pair = {name: counts.by_pair[name] for name in (*FEATURES, "co")}
        return PublishedModel(Counts(counts.classes, by_pair, {"co": counts.by_class["co"]}))

    @property
    def classes(self) -> tuple[str, ...]:
        return self.counts.classes

    def label(
        self,
        scenes: Scenes,
        settings: Sequence[str] = SETTINGS,
        solver: Solver = "exact",
        photographs: bool | None = None,
    ) -> dict[str, Labelling | None]:
        """Label the detections under each setting. One with H gives None where there is no horizontality.

        Args:
            scenes: The detections, with probabilities as scores. Classes are joined by name.
            settings: Names from `SETTINGS` (default: all 18).
            solver: `exact` (default), or the thesis's `lp`.
            photographs: For one shard of a run, whether any of the run's detections has horizontality.
                A pair without it is then neutral. By default `scenes` decide.
        """
        if strange := [setting for setting in settings if setting not in SETTINGS]:
            raise InputError(f"{strange[0]!r} is not a published setting; they are {', '.join(SETTINGS)}")
        if photographs is None:
            missing = np.isnan(scenes.detections.rows.horizontality)
            photographs = not (missing.any() and missing.all())
        horizontal = photographs and self.counts.by_pair["H"].count_nonzero() > 0
        available = [setting for setting in settings if horizontal or "H" not in SPATIAL.get(setting, ())]

        score, images = scenes.candidates.rows.score, len(scenes)
        labellings = {
            setting: Labelling(
                score, np.zeros(len(score), np.bool_), np.ones(images, np.bool_), np.zeros(images)
            )
            for setting in available
        }
        if "max" in labellings:
            labellings["max"].kept[:] = _most_probable(scenes)
        if "max/u" in labellings:
            labellings["max/u"].kept[:] = _most_probable(scenes) & (unary_terms(scenes) > 0)
        offsets = scenes.candidates.offsets
        solved = [setting for setting in labellings if setting not in ("max", "max/u")]
        for setting, run, problems in self.problems(scenes, solved):
            solutions, labelling = solve_with(solver, problems), labellings[setting]
            labelling.kept[offsets[run.start] : offsets[run.stop]] = solutions.chosen
            labelling.optimal[run], labelling.gap[run] = solutions.optimal, solutions.gap
        return {setting: labellings.get(setting) for setting in settings}

    def problems(self, scenes: Scenes, settings: Sequence[str]) -> Iterator[tuple[str, slice, Problems]]:
        """Problem (4.8), less its value with every object `unknown`, for each run of images and setting."""
        if not settings:
            return
        counts = self.counts.with_classes(scenes.classes)
        features = {feature for setting in settings for feature in SPATIAL.get(setting, ())}
        keep = counts is self.counts and len(self.classes) <= _FEW_CLASSES
        known = self._smoothed if keep else {}
        wanted = np.ones((len(self.classes),) * 2, np.bool_) if keep else class_pairs_in(scenes)
        known |= {feature: lookup_of(counts.by_pair[feature], wanted) for feature in features - known.keys()}
        tables = {feature: known[feature] for feature in features}
        co_occurrence = _co_occurrence_terms(counts) if "co" in settings else np.empty(0)

        for run in runs_of_images(scenes.candidates.counts, _PAIRS_SOLVED_AT_ONCE):
            part = scenes[run]
            unary = Ragged(unary_terms(part), part.candidates.offsets)
            terms = feature_terms(part, tables) if tables else {}
            for setting in settings:
                if setting == "co":
                    labels = np.split(part.candidates.rows.label, unary.offsets[1:-1])
                    pairwise = np.concatenate([co_occurrence[own][:, own].ravel() for own in labels])
                else:
                    first, *others = SPATIAL[setting]
                    pairwise = terms[first].astype(np.float64)
                    for feature in others:
                        pairwise += terms[feature]
                yield setting, run, Problems(unary, pairwise, part.detections.rows.candidates.owner)


def solve_with(solver: Solver, problems: Problems) -> Solutions:
    if solver == "exact":
        return solve_batch(problems)
    if solver == "lp":
        from ctxdask.solver.lp import solve_relaxed

        return solve_relaxed(problems)
    raise InputError(f"the solver is 'exact' or 'lp', not {solver!r}")


def _co_occurrence_terms(counts: Counts) -> Floats:
    """(3.18) to (3.21) over 1/2, the value for a pair with `unknown`."""
    images = counts.by_class["co"].toarray().ravel()
    together = counts.by_pair["co"].toarray().reshape(len(images), len(images))
    commoner = np.maximum.outer(images, images)
    # With nothing seen the formula gives 1, the largest reward.
    return np.where(commoner > 0, np.log(2 * (together + 1) / (commoner + 1)), 0.0)


def _most_probable(scenes: Scenes) -> Bools:
    candidates = scenes.detections.rows.candidates
    order = np.lexsort((-candidates.rows.score, candidates.owner))
    best = np.zeros(len(order), np.bool_)
    best[order[candidates.offsets[:-1][candidates.counts > 0]]] = True
    return best
