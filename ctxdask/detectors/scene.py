"""The scene type of a photograph, from what the layout network sees of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ctxdask.arrays import Floats
from ctxdask.detectors.network import Network
from ctxdask.detectors.training import LEAST_EXAMPLES
from ctxdask.detectors.view import CELLS, CellChannels
from ctxdask.learning.calibration import sigmoid

MOST_TYPES = 8
BANDS = 4


@dataclass(frozen=True, eq=False)
class SceneClassifier:
    scene_types: tuple[str, ...]
    network: Network

    @staticmethod
    def fit(views: Sequence[CellChannels], scene_types: Sequence[str]) -> SceneClassifier | None:
        """For the commonest types; None unless there are two to tell apart. An empty type is unknown."""
        counts = Counter(filter(None, scene_types)).most_common(MOST_TYPES)
        common = sorted(name for name, count in counts if count >= LEAST_EXAMPLES)
        if len(common) < 2:
            return None
        typed = np.flatnonzero(np.isin(scene_types, common))
        features = np.stack([_pooled(views[image]) for image in typed.tolist()])
        targets = (np.array(scene_types)[typed, None] == common).astype(np.float32)
        return SceneClassifier(tuple(common), Network.fit(features, targets, (), steps=300, decay=1))

    def __call__(self, view: CellChannels) -> dict[str, float]:
        """Each type's probability."""
        chance = sigmoid(self.network(_pooled(view)[None])[0].astype(np.float64))
        return dict(zip(self.scene_types, (chance / chance.sum()).tolist(), strict=True))


def _pooled(view: CellChannels) -> Floats:
    """The mean of a pretrained network's tokens, or else each channel's mean and spread in level bands."""
    if view.tokens is not None:
        return np.asarray(view.tokens.mean(axis=(1, 2), dtype=np.float32))
    bands = view.channels.astype(np.float32).reshape(-1, CELLS**2 // BANDS)
    return np.concatenate([bands.mean(axis=1), bands.std(axis=1)])
