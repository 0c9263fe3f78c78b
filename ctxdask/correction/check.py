"""The self-check: what each step gained, on training images that were held out in turn."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from ctxdask.correction.cuts import Cuts
from ctxdask.evaluation.matching import Matches
from ctxdask.evaluation.measures import Interval, bootstrap

Step = Literal["reclassify", "refine", "rule", "score"]
STEPS: dict[Step, str] = {
    "reclassify": "Choosing classes",
    "refine": "Moving boxes",
    "rule": "The rule",
    "score": "Learned scores",
}
"""In the order in which they run. `reclassify` is group, propose and infer."""
LEAST_SIGNIFICANCE = 2.5
"""In standard errors of the held-out loss, which tells a gain from luck on far fewer images than AP does."""


def gains(after: Matches, before: Matches) -> tuple[Interval, Interval]:
    """In AP50 and in COCO AP, with 80% intervals."""
    found = bootstrap(after, before, resamples=30, confidence=0.8)
    return found["ap"], found["coco_ap"]


@dataclass(frozen=True)
class StepCheck:
    step: Step
    used: bool
    gain: Interval | None = None
    """In AP50, over the steps before. None where there was nothing to try, or too little data."""
    coco_gain: Interval | None = None

    def __str__(self) -> str:
        if self.gain is None or self.coco_gain is None:
            return f"{STEPS[self.step]}: {'on' if self.used else 'off, with no sure gain'}."
        found = f"AP50 {_points(self.gain)}, COCO AP {_points(self.coco_gain)}"
        return f"{STEPS[self.step]}: {'on' if self.used else 'off'}, {found}."


@dataclass(frozen=True)
class SelfCheck:
    images: int
    detector_ap: float
    gain: Interval | None
    """Of the whole model in AP50, with an 80% interval. None where there was too little data to try."""
    coco_gain: Interval | None
    fell_back: bool
    """No gain from learned scores was certain, so the model has no scorer."""
    steps: tuple[StepCheck, ...] = ()
    cuts: Cuts | None = field(default=None, repr=False)

    def __str__(self) -> str:
        if self.gain is None or self.coco_gain is None:
            found = f"Too few correct detections in {self.images:,} images to learn context from."
        else:
            found = (
                f"On {self.images:,} held-out images, the model changed the detector's AP50 of "
                f"{100 * self.detector_ap:.1f} by {_points(self.gain)}, "
                f"and its COCO AP by {_points(self.coco_gain)} (80% intervals)."
            )
        if self.fell_back:
            ruled = any(one.used and one.step == "rule" for one in self.steps)
            found += f" The model will only calibrate the scores{' and apply the rule' * ruled}."
        return "\n  ".join([found, *map(str, self.steps)])


def _points(gain: Interval) -> str:
    return f"{100 * gain.value:+.1f} [{100 * gain.low:+.1f}, {100 * gain.high:+.1f}]"
