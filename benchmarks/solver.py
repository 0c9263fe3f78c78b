"""The exact solver on real and made-up problems, beside toulbar2 and the thesis's linear program.

`python -m benchmarks.solver [SECTION...]` runs the named tables, or all of them.
"""

import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from threadpoolctl import threadpool_limits

import ctxdask
from benchmarks.common import best_seconds, print_table, real_data
from benchmarks.detectors import SPECS, with_pictures
from benchmarks.solver_problems import Problem, each, made_up, tiled, toulbar2
from ctxdask.context.published import SPATIAL, PublishedModel, count_published
from ctxdask.correction import LearnedModel, count_context, fit_learned
from ctxdask.detectors.fitting import fit_suite
from ctxdask.detectors.suite import detect_scenes
from ctxdask.formats.datasets import read_dataset
from ctxdask.formats.detections import read_scenes
from ctxdask.scenes import Scenes
from ctxdask.solver.exact import Problems, solve, solve_batch
from ctxdask.solver.lp import solve_relaxed

VOC_DETECTORS = ("tiny-yolo", "yolov2", "mobilenet-yolov3")
BOXES = (*VOC_DETECTORS, "detr")
SIZES = ((5, 9), (10, 29), (30, 89), (90, 130), (131, 250))
FITTED_IMAGES = 250
clock = time.process_time


@dataclass(frozen=True)
class RealProblems:
    """Detections, and models that were fitted on other images."""

    scenes: Scenes
    published: PublishedModel
    learned: LearnedModel
    settings: tuple[str, ...]

    def problems(self, scenes: Scenes, settings: Sequence[str]) -> Iterator[tuple[str, Problems]]:
        for setting, _, problems in self.published.problems(
            scenes, [one for one in settings if one != "learned"]
        ):
            yield setting, problems
        if "learned" in settings:
            yield "learned", self.learned.problems(scenes)

    def sample(self, count: int, least: int = 1, most: int = 10**9) -> Scenes:
        sizes = self.scenes.candidates.counts
        fitting = np.flatnonzero((least <= sizes) & (sizes <= most))
        return self.scenes[np.random.default_rng(0).permutation(fitting)[:count]]


@cache
def source(name: str) -> RealProblems:
    if name == "detr":
        scenes = read_scenes(real_data("coco") / "val.json", real_data("coco") / "val-detr.json")
        training = read_dataset(real_data("coco-train"))
    elif name == "labelme":
        # The pixel and surface detectors, whose objects have several classes each.
        specs = [spec for spec in SPECS if spec.detector in ("pixel", "surface")]
        photographs = read_dataset(real_data("labelme-scenes"), "thesis").with_classes(
            [spec.name for spec in specs]
        )
        suite = fit_suite(with_pictures(photographs[::16]), specs, "published")
        both = detect_scenes(suite, photographs[1::2], with_pictures(photographs[1::2]).pictures)
        training, scenes = both[::2], both[1::2]
    else:
        both = read_scenes(real_data("voc2007"), real_data("voc2007") / "detections" / name, split="all")
        training, scenes = both[both.detections.counts == 0], both[both.detections.counts > 0]
    published = PublishedModel.fit(count_published(training))
    learned = fit_learned(scenes[:FITTED_IMAGES], count_context(training[:8000]))
    spatial = [setting for setting in SPATIAL if name == "labelme" or "H" not in setting]
    return RealProblems(scenes[FITTED_IMAGES:], published, learned, (*spatial, "co", "learned"))


def proofs() -> None:
    rows = []
    for name in (*BOXES, "labelme"):
        real, found = source(name), defaultdict(list)
        for setting, problems in real.problems(real.scenes, real.settings):
            start = clock()
            solutions = solve_batch(problems)
            found["learned" if setting == "learned" else "published"].append((solutions.gap, clock() - start))
        for model, results in found.items():
            gaps, seconds = np.concatenate([gap for gap, _ in results]), sum(spent for _, spent in results)
            rows.append([name, model, f"{len(gaps):,}", f"{(gaps == 0).mean():.3%}", f"{seconds:.2g}"])
    header = ["Detections", "Model", "Problems", "Proved optimal", "CPU seconds"]
    print_table("Every real problem, under the default budget", header, rows)


RACE = ["Proved", "Same optimum", "Ours, ms", "Median ratio", "Worst ratio"]


def race(problems: Iterable[Problem]) -> list[object]:
    """A toulbar2 run that is cut off counts as its two seconds, and is left out of `Same optimum`."""
    ours, theirs, proved, same = [], [], [], []
    for problem in problems:
        solution = solve(*problem)
        ours.append(best_seconds(partial(solve, *problem), 2, time.thread_time))
        chosen, seconds = toulbar2(problem, 2)
        theirs.append(seconds)
        proved.append(solution.optimal)
        if chosen is not None:
            # toulbar2 rounds each term to six decimals.
            same.append(-1e-9 <= solution.score - problem.value(chosen) <= 1e-3)
    ratios, counts = np.divide(theirs, ours), [f"{sum(one)} of {len(one)}" for one in (proved, same)]
    return [*counts, f"{1000 * np.median(ours):.2g}", f"{np.median(ratios):.1f}", f"{ratios.min():.1f}"]


def picked(names: Sequence[str], settings: Sequence[str], images: int, *sizes: int) -> Iterator[Problem]:
    for real in map(source, names):
        for _, problems in real.problems(real.sample(images, *sizes), settings):
            yield from each(problems)


def real_races() -> None:
    rows = []
    for model, settings, images in (
        ("published", ["O", "E90", "OE0E90", "co"], 3),
        ("learned", ["learned"], 6),
    ):
        for least, most in SIZES:
            problems = picked(BOXES, settings, images if least < 131 else 1, least, most)
            rows.append([model, f"{least} to {most} detections", *race(problems)])
    for model, settings in ("published", ["O", "H", "OE0E90H", "co"]), ("learned", ["learned"]):
        rows.append([model, "labelme, many classes", *race(picked(["labelme"], settings, 20, 5))])
    print_table("Real problems beside toulbar2", ["Model", "Scenes", *RACE], rows)


def made_up_races() -> None:
    kinds = [
        *(("frustrated", objects, 1) for objects in (5, 15, 28)),
        ("repulsive", 50, 1),
        *(("grid", objects, classes) for objects, classes in ((100, 1), (49, 3))),
        ("frustrated", 15, 3),
        *(("mixed", objects, classes) for objects, classes in ((5, 5), (12, 5), (6, 20), (5, 50))),
    ]
    rows = [[*kind, *race(made_up(*kind, seed) for seed in range(5))] for kind in kinds]
    print_table("Made-up problems beside toulbar2", ["Kind", "Objects", "Classes", *RACE], rows)


def large() -> None:
    rows = []
    for name in "tiny-yolo", "detr", "labelme":
        real = source(name)
        settings = ["O", "H", "OE0E90H", "co", "learned"] if name == "labelme" else real.settings
        gaps, seconds = {}, []
        for setting, problems in real.problems(tiled(real.scenes, 5000), settings):
            [problem] = each(problems)
            start = clock()
            solution = solve(*problem)
            seconds.append(clock() - start)
            gaps[setting] = 1 - solution.score / solution.bound
        proved = ", ".join(f"`{setting}`" for setting, gap in gaps.items() if gap < 5e-5)
        others = ", ".join(f"`{setting}` {gap:.0%}" for setting, gap in gaps.items() if gap >= 5e-5)
        rows.append([name, proved, others, f"{max(seconds):.1f}"])
    header = ["Detections", "At the bound", "Below the bound by", "Slowest, CPU seconds"]
    print_table("5,000 candidates in one scene, as a dense matrix", header, rows)


def linear_program() -> None:
    rows, per_scene = [], {}
    for name, images in ("tiny-yolo", 6), ("mobilenet-yolov3", 40), ("labelme", 12):
        real = source(name)
        settings = [setting for setting in real.settings if setting != "learned"]
        seconds, missed = np.zeros(2), defaultdict(list)
        for setting, problems in real.problems(real.sample(images), settings):
            scores = []
            for index, solver in enumerate((solve_batch, solve_relaxed)):
                start = clock()
                scores.append(solver(problems).score)
                seconds[index] += clock() - start
            missed[setting] += (scores[0] - scores[1] > 1e-6).tolist()
        per_scene[name] = seconds[1] / images
        shares = [f"{np.mean(one):.0%}" for one in (list(missed.values()), missed["O"], missed["co"])]
        rows.append([name, images * len(settings), *shares, seconds[1] / seconds[0]])
    header = ["Detections", "Problems", "LP misses", "With O", "With co", "LP time over exact"]
    print_table("Thresholding the linear program", header, rows)

    voc = real_data("voc2007")
    with tempfile.TemporaryDirectory() as out:
        start = clock()
        ctxdask.crossval(
            voc / "ImageSets/Main/test.txt", out, detections=voc / "detections/tiny-yolo", workers=1
        )
        exact = clock() - start
    relaxed = exact + per_scene["tiny-yolo"] * (len(source("tiny-yolo").scenes) + FITTED_IMAGES)
    header = ["Exact, CPU seconds", "LP, from the sample", "Ratio"]
    print_table(
        "All of crossval on VOC 2007 test with tiny-yolo", header, [[exact, relaxed, relaxed / exact]]
    )


SECTIONS = {
    "proofs": proofs,
    "real": real_races,
    "made-up": made_up_races,
    "large": large,
    "lp": linear_program,
}

if __name__ == "__main__":
    solve([1.0], [[0.0]], [0])
    with threadpool_limits(1):
        for section in sys.argv[1:] or SECTIONS:
            SECTIONS[section]()
