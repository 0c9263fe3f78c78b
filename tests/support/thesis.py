"""The equations of the thesis's chapters 3 and 4, one pixel and one pair at a time."""

import itertools
import math
from collections import defaultdict
from fractions import Fraction

import numpy as np
from scipy.ndimage import correlate

RANGES = {"O": (0, 1), "E0": (-50, 50), "E90": (-50, 50), "H": (-1, 1)}
UNIFORM = {"O": 1, "E0": 1 / 10_000, "E90": 1 / 10_000, "H": 1 / 2, "co": 1 / 2}


class Thing:
    """An object as its pixels; boxes must have whole coordinates."""

    def __init__(self, table, index):
        runs = table.masks.at(index).tolist()
        if not runs:
            left, top, right, bottom = table.xyxy[index].astype(int).tolist()
            runs = [(y, left, right) for y in range(top, bottom)]
        self.pixels = [(x, y) for y, start, stop in runs for x in range(start, stop)]
        self.horizontality = float(table.horizontality[index])

    def ends(self, axis):
        projected = [pixel[axis] for pixel in self.pixels]
        return min(projected), max(projected) + 1


def things(table):
    return [Thing(table, index) for index in range(len(table))]


def features(one, reference):
    found = {"O": [], "H": [one.horizontality - reference.horizontality]}
    for axis, name in enumerate(["E0", "E90"]):
        low, high = reference.ends(axis)
        found["O"].append(Fraction(sum(low <= pixel[axis] < high for pixel in one.pixels), len(one.pixels)))
        found[name] = [Fraction(2 * z - low - high, high - low) for z in one.ends(axis)]
    return found


def cell(name, values):
    low, high = RANGES[name]
    return tuple(
        min(math.floor((min(max(value, low), high) - low) * 20 / (high - low)), 19) for value in values
    )


class Histograms:
    def __init__(self):
        self.samples = defaultdict(list)

    def add(self, key, found):
        self.samples[key].append(found)

    def density(self, name, key, found):
        axes = len(found[name])
        histogram = np.ones((20,) * axes)
        for sample in self.samples[key]:
            histogram[cell(name, sample[name])] += 1
        gaussian = np.exp(-((np.indices((3,) * axes) - 1) ** 2).sum(axis=0) / (2 * 0.75**2))
        histogram = correlate(histogram, gaussian / gaussian.sum(), mode="nearest")
        low, high = RANGES[name]
        return histogram[cell(name, found[name])] / (histogram.sum() * ((high - low) / 20) ** axes)


class Model:
    def __init__(self, scenes):
        self.histograms, self.images = Histograms(), []
        for image in range(len(scenes)):
            table = scenes.annotations.at(image)
            table = table[~table.crowd]
            self.images.append(table.label.tolist())
            for (u, one), (v, other) in itertools.permutations(
                zip(table.label, things(table), strict=True), 2
            ):
                self.histograms.add((u, v), features(one, other))

    def co_occurrence(self, u, v):
        with_u, with_v = (sum(label in labels for labels in self.images) for label in (u, v))
        if with_u == with_v == 0:
            return 1 / 2
        if u == v:
            return (sum(labels.count(u) >= 2 for labels in self.images) + 1) / (with_u + 1)
        both = sum(u in labels and v in labels for labels in self.images)
        return min((both + 1) / (with_v + 1), (both + 1) / (with_u + 1))

    def likelihood(self, name, one, u, other, v):
        if u is None or v is None:
            return UNIFORM[name]
        if name == "co":
            return self.co_occurrence(u, v)
        return min(
            self.histograms.density(name, (u, v), features(one, other)),
            self.histograms.density(name, (v, u), features(other, one)),
        )

    def objective(self, names, detections):
        return objective(
            detections, lambda *pair: sum(math.log(self.likelihood(name, *pair)) for name in names)
        )


def objective(detections, pair_term):
    """(4.7) for every labelling: a tuple with each object's class, or None for `unknown`."""
    shapes, probabilities = things(detections), []
    for index in range(len(detections)):
        candidates = detections.candidates.at(index)
        known = dict(zip(candidates.label.tolist(), candidates.score, strict=True))
        probabilities.append(known | {None: 1 - candidates.score.sum()})
    pairs = list(itertools.combinations(range(len(shapes)), 2))
    terms = {
        (i, u, j, v): pair_term(shapes[i], u, shapes[j], v)
        for i, j in pairs
        for u in probabilities[i]
        for v in probabilities[j]
    }
    return {
        labels: sum(math.log(min(max(probabilities[i][u], 1e-6), 1 - 1e-6)) for i, u in enumerate(labels))
        + sum(terms[i, labels[i], j, labels[j]] for i, j in pairs)
        for labels in itertools.product(*probabilities)
    }


def labels_of(scenes, kept, image):
    """The labelling of one image, in the form that `objective` lists."""
    candidates = scenes.detections.at(image).candidates
    own = kept[slice(*scenes.candidates.offsets[image : image + 2])]
    found = dict(zip(candidates.owner[own].tolist(), candidates.rows.label[own].tolist(), strict=True))
    assert len(found) == own.sum()
    return tuple(found.get(index) for index in range(len(candidates)))
