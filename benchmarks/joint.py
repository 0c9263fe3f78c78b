"""Joint labelling from annotations alone: real teeth, weaker detectors, and the solver against toulbar2."""

import time
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from benchmarks.common import best_seconds, print_table, real_data
from benchmarks.solver_problems import Problem, toulbar2
from ctxdask.arrays import Ints
from ctxdask.context.counts import Counts
from ctxdask.correction import LearnedModel, fit_learned
from ctxdask.correction.features.evidence import DetectorOutput
from ctxdask.correction.infer import infer
from ctxdask.correction.joint_fitting import hidden_problem
from ctxdask.correction.shapes import Objects
from ctxdask.evaluation.matching import match, match_labelling
from ctxdask.evaluation.measures import measure
from ctxdask.formats.datasets import read_dataset
from ctxdask.formats.detections import read_scenes
from ctxdask.geometry import pairwise_iou
from ctxdask.labelled import flatten
from ctxdask.scenes import OBJECT, Scenes
from ctxdask.solver.exact import solve

JAW = 16
Mistake = Callable[[np.random.Generator, Ints], Ints]
"""From the places of one jaw's detections, 0 to 15, to those that a weaker detector gives them."""
MISTAKES: dict[str, Mistake] = {
    "10% take a neighbour's number": lambda rng, at: (
        at + rng.choice([0, -1, 1], len(at), p=[0.9, 0.05, 0.05])
    ),
    "10% take the other side's number": lambda rng, at: np.where(rng.random(len(at)) < 0.1, JAW - 1 - at, at),
    "30% of jaws are one off from a tooth on": lambda rng, at: at + (at >= rng.integers(JAW)) * _shift(rng),
    "30% of jaws are one off throughout": lambda rng, at: at + _shift(rng),
}


def _shift(rng: np.random.Generator) -> int:
    return int(rng.choice([0, -1, 1], p=[0.7, 0.15, 0.15]))


def weakened(scenes: Scenes, mistake: Mistake) -> Scenes:
    numbers = [int(name[-3:-1]) for name in scenes.classes]
    rng, label = np.random.default_rng(0), scenes.candidates.rows.label.copy()
    for left, right in (10, 20), (40, 30):
        jaw = np.array(
            [numbers.index(one) for one in (*range(left + 8, left, -1), *range(right + 1, right + 9))]
        )
        for image in range(len(scenes)):
            rows = np.flatnonzero((scenes.candidates.owner == image) & np.isin(label, jaw))
            label[rows] = jaw[mistake(rng, (label[rows, None] == jaw).argmax(axis=1)).clip(0, JAW - 1)]
    candidates = scenes.detections.rows.candidates.with_columns(label=label)
    return replace(scenes, detections=scenes.detections.with_columns(candidates=candidates))


def wrong_numbers(model: LearnedModel, scenes: Scenes) -> list[object]:
    """A tooth is the best-scored object that overlaps it by 0.5, and has that one's best-scored number."""
    extended, labelling, _ = flatten(scenes, model.label(scenes))
    found, before, after = 0, 0, 0
    for image, (first, last) in enumerate(pairwise(extended.candidates.offsets)):
        truth, rows = scenes.annotations.at(image), extended.candidates.at(image)
        own = labelling.data[OBJECT][first:last]
        leaders = np.unique(own)
        near = pairwise_iou(truth.xyxy, scenes.detections.at(image).xyxy[leaders]) >= 0.5
        best = leaders[np.where(near, scenes.candidates.at(image).score[leaders], -1).argmax(axis=1)]
        member, true = (best[:, None] == own)[near.any(axis=1)], truth.label[near.any(axis=1)]
        found += len(true)
        before += (rows.label[np.where(member, rows.score, -1).argmax(axis=1)] != true).sum()
        after += (rows.label[np.where(member, labelling.score[first:last], -1).argmax(axis=1)] != true).sum()
    return [found, before, after]


def row(name: str, model: LearnedModel, scenes: Scenes) -> list[object]:
    sides = [measure(one).overall for one in (match(scenes), match_labelling(scenes, model.label(scenes)))]
    precision = [
        " to ".join(f"{100 * getattr(side, key):.1f}" for side in sides) for key in ("ap", "coco_ap")
    ]
    found, before, after = wrong_numbers(model, scenes)
    return [name, *precision, f"{before} to {after} of {found:,}"]


def race(problems: list[Problem]) -> list[object]:
    solutions = [solve(*problem) for problem in problems]
    ours = [best_seconds(lambda one=problem: solve(*one), 3, time.thread_time) for problem in problems]
    answers, theirs = zip(*map(toulbar2, problems), strict=True)
    same = [
        abs(one.score - problem.value(chosen)) < 1e-3
        for one, problem, chosen in zip(solutions, problems, answers, strict=True)
    ]
    proved = sum(one.optimal for one in solutions)
    return [
        f"{proved} of {len(problems)}",
        sum(same),
        1000 * np.mean(ours),
        1000 * np.mean(theirs),
        sum(theirs) / sum(ours),
    ]


def main() -> None:
    root = real_data("teeth")
    test = read_scenes(root / "test.json", root / "test-yolov8s.json")
    model = fit_learned(read_dataset(root / "train.json").with_classes(test.classes), Counts(()))
    cut = test.keep_candidates(test.candidates.rows.score >= 0.25)
    outputs = {"YOLOv8s, uncut": test, "YOLOv8s, cut at 0.25": cut}
    outputs |= {f"Cut, and {name}": weakened(cut, mistake) for name, mistake in MISTAKES.items()}
    header = ["Detector", "AP50", "COCO AP", "Found teeth with the wrong number"]
    print_table("Teeth", header, [row(name, model, scenes) for name, scenes in outputs.items()])

    joint = model.reclassifier.joint
    objects = Objects.of_annotations(test)
    hidden = [
        hidden_problem(joint.terms, joint.weights, objects.shape[slice(*rows)])
        for rows in pairwise(objects.offsets)
    ]
    right = np.concatenate([infer(problem, 1.0).labels for problem in hidden]) == objects.label
    print(f"\nWith every label hidden, {right.mean():.1%} of the true boxes get the right number.")

    detected = []
    for found in map(DetectorOutput.of, outputs.values()):
        detected += [
            one.inference.problem for one in joint.infer_each(found.objects, *model.reclassifier.group(found))
        ]
    kinds = {"The detectors above": detected, "Labels hidden": hidden}
    rows = [[name, *race([Problem(*one.joint()) for one in listed])] for name, listed in kinds.items()]
    print_table(
        "The solver", ["Problems", "Proved", "Same optimum", "Ours (ms)", "toulbar2 (ms)", "Ratio"], rows
    )

    for name, scenes in list(outputs.items())[:2]:
        images = [
            (one.xyxy, one.candidates.rows.label, one.candidates.rows.score, (640, 640))
            for one in map(scenes.detections.at, range(len(scenes)))
        ]
        seconds = [
            best_seconds(lambda one=one: model.label_image(*one), 5, time.process_time) for one in images
        ]
        print(f"\n{name}: {1000 * np.mean(seconds):.1f} ms an X-ray, and {1000 * max(seconds):.1f} at most.")


if __name__ == "__main__":
    main()
