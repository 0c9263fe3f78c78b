"""The region detector: proposals from the class maps, each scored by its chance of being a whole object."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ctxdask import masks
from ctxdask.arrays import Floats
from ctxdask.detectors import grid
from ctxdask.detectors.layout import GridAnnotations, SurfaceLayout
from ctxdask.detectors.network import BATCH, Network
from ctxdask.detectors.proposals import propose
from ctxdask.detectors.view import CellChannels
from ctxdask.learning.calibration import sigmoid
from ctxdask.scenes import Candidates, Detections
from ctxdask.tables import Ragged

MOST_PROPOSALS = 200_000
USUAL_PROPOSALS = 400
"""About how many an image has. Every image gives the same share, which keeps the scorer calibrated."""
MOST_STEPS = 4000
LEAST_PROBABILITY = 0.03
SHORTLIST = 400
MOST_DETECTIONS = 24


@dataclass(frozen=True, eq=False)
class RegionDetector:
    classes: tuple[str, ...]
    scorer: Network

    @staticmethod
    def fit(classes: Sequence[str], features: Floats, overlap: Floats) -> RegionDetector:
        # The overlap itself is a second target: it says more about each proposal than a yes or no.
        targets = np.column_stack([sigmoid((overlap - 0.5) * 40), overlap]).astype(np.float32)
        steps = int(np.clip(4 * len(features) // BATCH, 300, MOST_STEPS))
        return RegionDetector(tuple(classes), Network.fit(features, targets, (64, 32), steps, decay=0.3))

    def detect(self, maps: Floats, view: CellChannels, frame: grid.Shape) -> Detections:
        proposals, features = propose(maps, view.edges)
        probability = sigmoid(self.scorer(features)[:, 0].astype(np.float64))
        order = np.argsort(-probability, kind="stable")[
            : min(SHORTLIST, np.sum(probability >= LEAST_PROBABILITY))
        ]
        cells, label, probability = proposals.cells(order), proposals.label[order], probability[order]
        bits = np.packbits(cells, axis=2).view(np.uint64)[..., 0]
        area = np.bitwise_count(bits).sum(axis=1)
        kept: list[int] = []
        scores = []
        while len(kept) < MOST_DETECTIONS and probability.max(initial=0) >= LEAST_PROBABILITY:
            kept.append(best := int(probability.argmax()))
            scores.append(probability[best])
            shared = np.bitwise_count(bits & bits[best]).sum(axis=1)
            overlap = shared / (area + area[best] - shared) * (label == label[best])
            probability = probability * _chance_of_another_object(overlap, probability[best])
        candidates = Ragged(Candidates.of(label[kept], scores), np.arange(len(kept) + 1))
        return grid.region_detections(
            [masks.encode(cells[place]) for place in kept], maps.shape[1:], frame, candidates
        )


def _chance_of_another_object(overlap: Floats, probability: float) -> Floats:
    """What is left of a proposal's probability once a better one that it overlaps has been reported."""
    same_proposal = np.clip((overlap - 0.1) / 0.6, 0, 1)
    already_found = probability * np.minimum(overlap / 0.3, 1)
    return np.asarray((1 - same_proposal) * (1 - already_found))


def held_out_proposals(
    views: Sequence[CellChannels], truths: Sequence[GridAnnotations], half: int
) -> tuple[Floats, Floats]:
    """Proposals' features and overlaps on every other image, from a layout fitted on the rest.

    On its own training images a layout looks better than it is, and the scorer would trust it too far.
    """
    layout = SurfaceLayout.fit(views[1 - half :: 2], truths[1 - half :: 2])
    rng = np.random.default_rng(0)
    features, overlaps = [], []
    for view, truth in zip(views[half::2], truths[half::2], strict=True):
        proposals, described = propose(layout.maps(view), view.edges)
        doubtful = np.isin(proposals.label, truth.mapped[~truth.trusted]) | ~truth.exhaustive[proposals.label]
        usable = np.flatnonzero(~doubtful)
        chosen = usable[rng.random(len(usable)) < MOST_PROPOSALS / USUAL_PROPOSALS / len(views)]
        features.append(described[chosen])
        overlaps.append(proposals.best_overlaps(truth.cells, truth.mapped)[chosen])
    return np.concatenate(features), np.concatenate(overlaps)
