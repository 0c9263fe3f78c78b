"""Probability maps: accuracy beside the published ones, and speed beside scikit-learn."""

import time

import numpy as np
from sklearn.mixture import GaussianMixture

from benchmarks.common import best_seconds, print_table, real_data
from ctxdask.commands.maps import MOST_IMAGES
from ctxdask.formats.datasets import read_dataset
from ctxdask.learning.mixture import MOST_COMPONENTS, RESTARTS, VARIANCE_FLOOR, fit_components
from ctxdask.maps.holdout import MAPS, Split, efforts, eligible, lowest_hashes, score_split
from ctxdask.maps.map_set import MapSet
from ctxdask.maps.statistics import count_maps
from ctxdask.scenes import Scenes
from ctxdask.stages.maps import TARGETS_FOUND
from ctxdask.tables import concat

OTHER_PAIRS = 20
PAPER = {"object": (0.13, 0.27, 0.44, 0.74), "linear": (0.61, 0.68, 0.75, 0.88)}


def splits(scenes: Scenes, target: str, source: str | None, count: int) -> list[Split]:
    chosen = lowest_hashes(eligible(scenes, target, source), MOST_IMAGES)
    return [score_split(chosen, target, source, seed) for seed in range(count)]


def means(scored: list[Split], name: str) -> tuple[float, float, float]:
    trials = concat([split.trials[name] for split in scored])
    return float(trials.error.mean()), float(trials.size.mean()), float(trials.covered.mean())


def keyboard_and_tv(train: Scenes) -> Split:
    scored = splits(train, "tv", "keyboard", 5)
    error, size, _ = means(scored, "object")
    print_table(
        "coco-train, tv from keyboard, five half splits",
        ["map", "error", "size", "coverage", "error / object's", "size / object's"],
        [(name, *(own := means(scored, name)), own[0] / error, own[1] / size) for name in MAPS],
    )
    return scored[0]


def other_pairs(train: Scenes) -> None:
    """The commonest pairs of single objects, with the rarer class as the target."""
    counts = np.zeros((len(train), len(train.classes)), np.int16)
    np.add.at(counts, (train.annotations.owner, train.annotations.rows.label), 1)
    single = (counts == 1).astype(np.float32)
    together = single.T @ single
    together *= together.diagonal()[:, None] < together.diagonal()
    together[train.classes.index("keyboard"), train.classes.index("tv")] = 0
    rows = []
    for pair in np.argsort(-together, axis=None)[:OTHER_PAIRS]:
        target, source = np.unravel_index(pair, together.shape)
        names = train.classes[target], train.classes[source]
        scored = splits(train[single[:, target] * single[:, source] > 0], *names, 1)
        plain, ours = means(scored, "object"), means(scored, "conditional")
        rows.append((ours[0] / plain[0], ours[1] / plain[1], ours[2], plain[2]))
    print_table(
        f"coco-train, the conditional map on {len(rows)} other pairs, one half split",
        ["", "error / object's", "size / object's", "coverage", "object's coverage"],
        [(summary.__name__, *summary(rows, axis=0)) for summary in (np.min, np.mean, np.max)],
    )


def people(train: Scenes) -> None:
    rows = [(f"the paper, {name}", *shares) for name, shares in PAPER.items()]
    for title, scenes in [
        ("coco-train", train),
        ("labelme-scenes", read_dataset(real_data("labelme-scenes"))),
    ]:
        scored = splits(scenes, "person", None, 5)
        rows += [
            (f"{title}, {name}", *np.quantile(effort, TARGETS_FOUND).tolist())
            for name, effort in efforts(scored).items()
        ]
    print_table(
        "The share of the image searched to find people", ["scan", *map("{:.0%}".format, TARGETS_FOUND)], rows
    )


def restarts(split: Split) -> None:
    points, sizes = split.training_centres, range(1, MOST_COMPONENTS + 1)
    ours = best_seconds(lambda: [fit_components(points, size) for size in sizes], clock=time.process_time)
    began = time.process_time()
    peers = [
        GaussianMixture(size, n_init=RESTARTS, reg_covar=VARIANCE_FLOOR, random_state=0).fit(points)
        for size in sizes
    ]
    theirs = time.process_time() - began
    print_table(
        f"{RESTARTS:,} restarts of each size on {len(points)} points: {theirs / ours:.0f} times faster",
        ["fitter", "CPU seconds", *(f"log likelihood, {size}" for size in sizes)],
        [
            ("ctxdask", ours, *(fit_components(points, size).log_likelihood for size in sizes)),
            ("scikit-learn", theirs, *(float(peer.score(points)) * len(points) for peer in peers)),
        ],
    )


def speed(train: Scenes) -> None:
    count_maps(train[:10])
    began = time.process_time()
    maps = MapSet.fit(count_maps(train))
    rows = [(f"count and fit {len(maps.pairs):,} class pairs", 1000 * (time.process_time() - began))]
    known = [
        ("keyboard", (200, 380, 420, 430)),
        ("mouse", (450, 390, 490, 420)),
        ("cup", (90, 330, 140, 400)),
    ]
    for sources in (known[:1], known):

        def hundred(sources: list = sources) -> list:
            return [maps.where("tv", sources, frame=(640, 480)) for _ in range(100)]

        rows.append(
            (
                f"a map, given {', '.join(name for name, _ in sources)}",
                10 * best_seconds(hundred, 5, time.process_time),
            )
        )
    print_table("coco-train", ["job", "CPU milliseconds"], rows)


def main() -> None:
    train = read_dataset(real_data("coco-train"))
    restarts(keyboard_and_tv(train))
    other_pairs(train)
    people(train)
    speed(train)


if __name__ == "__main__":
    main()
