"""The region detector: proposals from the class maps, each scored by its chance of being a whole object."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ctxdask import masks
from ctxdask.arrays import Floats
from ctxdask.detectors import bit_masks, grid
from ctxdask.detectors.layout import GridAnnotations, SurfaceLayout
from ctxdask.detectors.network import BATCH, Network
from ctxdask.detectors.proposals import propose
from ctxdask.detectors.view import CellChannels
from ctxdask.learning.calibration import sigmoid
from ctxdask.scenes import Candidates, Detections
from ctxdask.tables import Ragged

FOLDS = 3
MOST_PROPOSALS = 400_000
USUAL_PROPOSALS = 500
"""About how many an image has. Every image gives the same share, which keeps the scorer calibrated."""
MOST_STEPS = 14_000
LEAST_PROBABILITY = 0.03
SHORTLIST = 400
MOST_DETECTIONS = 24


@dataclass(frozen=True, eq=False)
class RegionDetector:
    classes: tuple[str, ...]
    scorer: Network
    segmented: bool = True
    """False in models of format 1, whose scorer knows only blobs."""

    @staticmethod
    def fit(classes: Sequence[str], features: Floats, overlap: Floats) -> RegionDetector:
        # The overlap itself is a second target: it says more about each proposal than a yes or no.
        targets = np.column_stack([sigmoid((overlap - 0.5) * 40), overlap]).astype(np.float32)
        steps = int(np.clip(12 * len(features) // BATCH, 300, MOST_STEPS))
        return RegionDetector(tuple(classes), Network.fit(features, targets, (128, 64), steps, decay=0.8))

    def detect(self, maps: Floats, view: CellChannels, frame: grid.Shape) -> Detections:
        proposals, features = propose(maps, view, self.segmented)
        probability = sigmoid(self.scorer(features)[:, 0].astype(np.float64))
        order = np.argsort(-probability, kind="stable")[
            : min(SHORTLIST, np.sum(probability >= LEAST_PROBABILITY))
        ]
        bits, label, probability = proposals.packed[order], proposals.label[order], probability[order]
        area = proposals.area[order]
        kept: list[int] = []
        scores = []
        while len(kept) < MOST_DETECTIONS and probability.max(initial=0) >= LEAST_PROBABILITY:
            kept.append(best := int(probability.argmax()))
            scores.append(probability[best])
            shared = bit_masks.areas(bits & bits[best])
            overlap = shared / (area + area[best] - shared) * (label == label[best])
            probability = probability * self._chance_of_another_object(overlap, probability[best])
        candidates = Ragged(Candidates.of(label[kept], scores), np.arange(len(kept) + 1))
        return grid.region_detections(
            list(map(masks.encode, proposals.cells(order[kept]))), maps.shape[1:], frame, candidates
        )

    def _chance_of_another_object(self, overlap: Floats, probability: float) -> Floats:
        """What is left of a proposal's probability once a better one that it overlaps has been reported."""
        same_proposal = np.interp(overlap, (0.3, 0.8) if self.segmented else (0.1, 0.7), (0, 1))
        already_found = probability * np.minimum(overlap / 0.3, 1)
        return np.asarray((1 - same_proposal) * (1 - already_found))


def held_out_proposals(
    views: Sequence[CellChannels], truths: Sequence[GridAnnotations], fold: int
) -> tuple[SurfaceLayout, Floats, Floats]:
    """A layout fitted without one of `FOLDS` folds, and its proposals' features and overlaps on that fold.

    On its own training images a layout looks better than it is, and the scorer would trust it too far.
    """
    seen = [image for image in range(len(views)) if image % FOLDS != fold]
    layout = SurfaceLayout.fit([views[image] for image in seen], [truths[image] for image in seen])
    rng = np.random.default_rng(0)
    features, overlaps = [], []
    for view, truth in zip(views[fold::FOLDS], truths[fold::FOLDS], strict=True):
        proposals, described = propose(layout.maps(view), view)
        doubtful = np.isin(proposals.label, truth.mapped[~truth.trusted]) | ~truth.exhaustive[proposals.label]
        usable = np.flatnonzero(~doubtful)
        chosen = usable[rng.random(len(usable)) < MOST_PROPOSALS / USUAL_PROPOSALS / len(views)]
        features.append(described[chosen].astype(np.float16))
        overlaps.append(proposals.best_overlaps(truth.cells, truth.mapped)[chosen])
    return layout, np.concatenate(features), np.concatenate(overlaps)
