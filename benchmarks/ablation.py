"""What each step and each kind of evidence adds to real detectors, under grouped 5-fold cross-validation.

It takes about ten minutes on one core. `--headline` fits only the whole model, in half that time.
To run only some detectors: `python -m benchmarks.ablation yolov2 detr`.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from threadpoolctl import threadpool_limits

from benchmarks.common import print_table
from benchmarks.real_detectors import DETECTORS, load
from ctxdask.context.counts import Counts
from ctxdask.correction import LearnedModel, fit_learned
from ctxdask.correction.features.registry import EVIDENCE
from ctxdask.correction.fitting import Draft, begin
from ctxdask.correction.threshold import ThresholdModel
from ctxdask.evaluation.matching import Matches, match_labelling
from ctxdask.evaluation.measures import Interval, bootstrap, measure
from ctxdask.scenes import Scenes
from ctxdask.splits import assign_folds
from ctxdask.tables import concat

FOLDS = 5
WHOLE, ALONE = "the whole model", "annotations alone"


def models(
    training: Scenes, context: Counts, headline: bool
) -> Iterator[tuple[str, LearnedModel | ThresholdModel]]:
    """Each adds one thing to the one before, and shares the fits of the steps that they have in common."""
    yield "`threshold`", ThresholdModel.fit(training)
    draft = begin(training, context)
    assert isinstance(draft, Draft)
    yield "classes and calibration", draft.model
    draft = draft.refined()
    yield "+ boxes", draft.model
    ruled, kinds = draft.ruled(), tuple(EVIDENCE)
    yield "+ the rule", ruled.model
    for count in () if headline else range(kinds.index("priors") + 1, len(kinds)):
        fewer = replace(draft, model=replace(draft.model, evidence=kinds[:count]))
        yield f"scores from evidence up to {kinds[count - 1]}", fewer.ruled().scored().model
    yield WHOLE, ruled.scored().finish()


def points(gain: Interval) -> str:
    return f"{100 * gain.value:+.2f} [{100 * gain.low:+.2f}, {100 * gain.high:+.2f}]"


def ablate(detector: str, headline: bool) -> None:
    scenes, context = load(detector)
    fold, parts = assign_folds(scenes.images, FOLDS), defaultdict[str, list[Matches]](list)
    for held in range(FOLDS):
        training, test = scenes[fold != held], scenes[fold == held]
        alone = fit_learned(Scenes.of(scenes.classes, training.images, training.annotations), context)
        for name, model in *models(training, context, headline), (ALONE, alone):
            parts[name].append(match_labelling(test, model.label(test)))
    matches = {name: concat(own) for name, own in parts.items()}
    baseline = matches.pop("`threshold`")
    plain = measure(baseline).overall
    rows = [
        [
            "`threshold`",
            f"{100 * (plain.ap or 0):.1f}",
            f"{100 * (plain.coco_ap or 0):.1f}",
            f"{plain.f2:.3f}",
        ]
    ]
    for name, own in matches.items():
        gain = bootstrap(own, baseline, resamples=200)
        f2 = f"{measure(own).overall.f2:.3f}" if name in (WHOLE, ALONE) else ""
        rows.append([name, points(gain["ap"]), points(gain["coco_ap"]), f2])
    print_table(detector, ["Model", "AP50 gain", "COCO AP gain", "F2"], rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        for name in [one for one in sys.argv[1:] if one != "--headline"] or DETECTORS:
            ablate(name, "--headline" in sys.argv)
