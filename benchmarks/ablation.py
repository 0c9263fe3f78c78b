"""What each kind of evidence adds to real detectors under 5-fold cross-validation.

It takes about ten minutes on one core. To run only some: `python -m benchmarks.ablation yolov2 detr`.
"""

import sys
from collections.abc import Callable
from functools import partial

from benchmarks.common import print_table
from benchmarks.real_detectors import DETECTORS, load
from ctxdask.correction import LearnedModel, fit_learned
from ctxdask.correction.features.registry import EVIDENCE
from ctxdask.correction.threshold import ThresholdModel
from ctxdask.evaluation.matching import Matches, match
from ctxdask.evaluation.measures import Interval, bootstrap, measure
from ctxdask.scenes import Scenes
from ctxdask.splits import assign_folds
from ctxdask.tables import concat

FOLDS = 5


def cross_validate(scenes: Scenes, fit: Callable[[Scenes], LearnedModel | ThresholdModel]) -> Matches:
    fold, parts = assign_folds(scenes.images, FOLDS), []
    for held in range(FOLDS):
        test = scenes[fold == held]
        labelling = fit(scenes[fold != held]).label(test)
        parts.append(match(test, labelling.score, labelling.kept, rank_all=True))
    return concat(parts)


def points(gain: Interval) -> str:
    return f"{100 * gain.value:+.2f} [{100 * gain.low:+.2f}, {100 * gain.high:+.2f}]"


def ablate(detector: str) -> None:
    scenes, context = load(detector)
    baseline = cross_validate(scenes, ThresholdModel.fit)
    kinds = tuple(EVIDENCE)

    def row(name: str, matches: Matches, before: Matches) -> list[str]:
        total, step = bootstrap(matches, baseline), bootstrap(matches, before)
        gains = [points(gain[key]) for key in ("ap", "coco_ap") for gain in (total, step)]
        return [name, *gains, f"{measure(matches).overall.f2:.3f}"]

    plain = measure(baseline).overall
    rows = [
        [
            "`threshold`",
            f"{100 * (plain.ap or 0):.2f}",
            "",
            f"{100 * (plain.coco_ap or 0):.2f}",
            "",
            f"{plain.f2:.3f}",
        ]
    ]
    before = baseline
    for count, name in enumerate(["calibration", *(f"+ {kind}" for kind in kinds[1:])], 1):
        matches = cross_validate(scenes, partial(fit_learned, context=context, evidence=kinds[:count]))
        rows.append(row(name, matches, before))
        before = matches
    rule = fit_learned(scenes[:0], context)
    rows.append(row("annotations only", cross_validate(scenes, lambda _: rule), baseline))
    same_cut = match(scenes, keep=scenes.candidates.rows.score > rule.operating_point)
    rows.append(["the detector at that model's cut", "", "", "", "", f"{measure(same_cut).overall.f2:.3f}"])
    print_table(detector, ["Evidence", "AP50 gain", "This step", "COCO AP gain", "This step", "F2"], rows)


if __name__ == "__main__":
    for name in sys.argv[1:] or DETECTORS:
        ablate(name)
