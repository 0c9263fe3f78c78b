"""A model's answer after each of its steps in turn, which shows what each one gave."""

from collections.abc import Iterator
from dataclasses import replace

from ctxdask.correction.features.evidence import DetectorOutput
from ctxdask.correction.fusion.model import Fusion
from ctxdask.correction.model import LearnedModel
from ctxdask.correction.refine import boxes_and_frames
from ctxdask.labelled import add_proposed, with_boxes
from ctxdask.scenes import MOVED, Scenes


def steps_used(model: LearnedModel, fusion: Fusion | None) -> dict[str, bool]:
    """In the order in which they run."""
    return {
        "fuse": fusion is not None and not fusion.alone,
        "reclassify": model.reclassifier is not None,
        "calibrate": True,
        "refine": model.refiner is not None,
        "rule": model.rule is not None,
        "score": model.scorer is not None,
    }


def after_each_step(model: LearnedModel, fusion: Fusion | None, scenes: Scenes) -> Iterator[Scenes]:
    """The detector's output, and then its boxes and scores after each of `steps_used`, on or off."""
    yield fusion.for_setting("threshold").fuse(scenes) if fusion else scenes
    yield (scenes := fusion.fuse(scenes) if fusion else scenes)
    rows = model.reclassify(DetectorOutput.of(scenes))
    found = rows.found
    scenes, _ = add_proposed(scenes, rows.source[found.proposed], found.objects.label[found.proposed])
    yield scenes.with_scores(found.score)
    yield (scenes := scenes.with_scores(replace(model, rule=None, scorer=None).scores(found)))
    if model.refiner:
        scenes = with_boxes(
            scenes, {MOVED: model.refiner.apply(model.inputs(found), *boxes_and_frames(scenes))}
        )
    yield scenes
    yield (scenes := scenes.with_scores(replace(model, scorer=None).scores(found)))
    yield scenes.with_scores(model.scores(found)) if model.scorer else scenes
