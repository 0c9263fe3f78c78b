"""Every setting behind one call: the 18 published ones, `threshold` and `learned`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import numpy as np

from ctxdask.arrays import Bools, Floats
from ctxdask.context import published
from ctxdask.context.counts import Counts
from ctxdask.context.published import PublishedModel, Solver
from ctxdask.correction import LearnedModel, count_context, fit_learned
from ctxdask.correction.fusion.fitting import fit_fusion
from ctxdask.correction.fusion.model import Fusion
from ctxdask.correction.fusion.objects import Pool
from ctxdask.correction.threshold import ThresholdModel
from ctxdask.errors import InputError
from ctxdask.evaluation.matching import KEPT_BIT, has_bit, match
from ctxdask.learning.calibration import platt_scaling, sigmoid
from ctxdask.named_columns import gather
from ctxdask.scenes import Labelling, Scenes

RANKING_SETTINGS = ("threshold", "learned")
"""These give every candidate a score, so their AP ranks the dropped ones too."""

SETTINGS = (*published.SETTINGS, *RANKING_SETTINGS)


def check_settings(settings: Sequence[str]) -> None:
    if strange := [setting for setting in settings if setting not in SETTINGS]:
        raise InputError(f"there is no setting {strange[0]!r}; they are {', '.join(SETTINGS)}")


@dataclass(frozen=True, eq=False)
class Labeller:
    """What is fitted on a detector's output. The published settings need only counts besides."""

    threshold: ThresholdModel
    learned: LearnedModel | None
    margins: tuple[float, float] | None
    """The slope and intercept that turn raw margins into the log-odds that the published settings need."""
    fusion: Fusion | None = None
    """For several detectors. `learned` then labels the fused objects, and the others the best detector's."""

    @staticmethod
    def fit(
        scenes: Scenes,
        counts: Counts,
        *,
        beta: float,
        use_scene_type: bool,
        margins: bool,
        learn: bool = True,
        fused: Sequence[str] = (),
    ) -> Labeller:
        """`counts` cover all training images, and `scenes` are those of them to fit on.

        `fused` names the detectors, if there are several.
        """
        context, fusion = counts - count_context(scenes) if learn else counts, None
        scenes = scenes.framed_by_detections()
        correct = partial(fit_learned, context=context, beta=beta, use_scene_type=use_scene_type)
        if fused:
            fusion, learned = fit_fusion(scenes, fused, correct if learn else None)
            scenes, margins = (
                fusion.best_alone(Pool.of(scenes)).as_scenes(scenes),
                fusion.margins[fusion.best],
            )
        else:
            learned = correct(scenes) if learn else None
        return Labeller(
            ThresholdModel.fit(scenes, beta), learned, _fit_margins(scenes) if margins else None, fusion
        )

    def label(
        self,
        scenes: Scenes,
        settings: Sequence[str],
        tables: PublishedModel,
        solver: Solver = "exact",
        photographs: bool | None = None,
    ) -> dict[str, Labelling | None]:
        """None for a setting that is not available."""
        labellings: dict[str, Labelling | None] = {}
        scenes = scenes.framed_by_detections()
        if self.fusion is not None:
            pool, rest = Pool.of(scenes), replace(self, fusion=None)
            for _, listed in groupby(settings, "learned".__eq__):
                objects = self.fusion.for_setting((own := list(listed))[0]).apply(pool)
                fused = objects.as_scenes(scenes)
                found = rest.label(fused, own, tables, solver, photographs)
                labellings |= {name: one and objects.spread(one, fused, pool) for name, one in found.items()}
            return labellings
        if theirs := [setting for setting in settings if setting not in RANKING_SETTINGS]:
            labellings |= tables.label(self._as_probabilities(scenes), theirs, solver, photographs)
        if "threshold" in settings:
            labellings["threshold"] = self.threshold.label(scenes)
        if "learned" in settings:
            labellings["learned"] = self.learned.label(scenes) if self.learned else None
        return labellings

    def _as_probabilities(self, scenes: Scenes) -> Scenes:
        score = scenes.candidates.rows.score
        if self.margins is None:
            if ((score < 0) | (score > 1)).any():
                raise InputError(
                    "some scores lie outside [0, 1], but the model was not trained on raw margins"
                )
            return scenes
        slope, intercept = self.margins
        return scenes.with_scores(sigmoid(slope * score + intercept))


def _fit_margins(scenes: Scenes) -> tuple[float, float]:
    outcomes = match(scenes).outcomes.rows
    outcomes = outcomes[~has_bit(outcomes.ignored, KEPT_BIT)]
    correct = has_bit(outcomes.correct, KEPT_BIT)
    if correct.all() or not correct.any():
        return 1.0, 0.0
    return platt_scaling(outcomes.score, correct, prior=(0, 0), l2_penalty=(1, 0), least_slope=-np.inf)


def widen(labelling: Labelling, considered: Bools, other_scores: Floats) -> Labelling:
    """A labelling of some candidates, as one of all. The others keep their scores, and are kept."""
    if considered.all():
        return labelling
    score, kept = other_scores.astype(np.float64), np.ones(len(considered), np.bool_)
    score[considered], kept[considered] = labelling.score, labelling.kept
    data = gather([(considered, labelling.data)], len(considered))
    proposals = replace(labelling.proposals, source=np.flatnonzero(considered)[labelling.proposals.source])
    return replace(labelling, score=score, kept=kept, data=data, proposals=proposals)
