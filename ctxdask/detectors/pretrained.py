"""A pretrained object detector, and pretrained features for the layout network."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from ctxdask.arrays import Floats, Ints, Pixels
from ctxdask.detectors import grid
from ctxdask.detectors.hub import DEFAULT_DETECTOR, HubModel, Inputs
from ctxdask.detectors.pyramid import MOST_ENLARGEMENT
from ctxdask.detectors.view import CellChannels
from ctxdask.errors import InputError
from ctxdask.learning.calibration import sigmoid
from ctxdask.scenes import Candidates, Detections
from ctxdask.tables import Ragged

SHORT_SIDE, LONG_SIDE = 736, 1226
"""The default detector's input. Its own 800 and 1,333 take a sixth longer."""

LEAST_OBJECT_PROBABILITY = 0.05
LEAST_CLASS_PROBABILITY = 0.001
TOKENS_A_SIDE = 16
TOKEN_CHANNELS = 192
EARLIER_LAYERS = (0.5, 0.75)
"""Shares of the depth. These layers know less of classes than the last, but more of where things end."""
UNUSED_IN_COCO = (0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83)
"""Networks trained on COCO name these, `desk` and `door` among them, but never saw one."""


@dataclass(frozen=True, eq=False)
class HubDetector:
    """A query-based detector, such as DETR. Each query is one object, with its class distribution."""

    model: HubModel
    classes: tuple[str, ...]
    meaning: Ints
    """For each of the network's classes, its place in `classes`; -1 for none."""

    @staticmethod
    def named(name: str = DEFAULT_DETECTOR, find: Callable[[str], str | None] = str) -> HubDetector:
        """`find` gives the class that one of the network's own names stands for, if any."""
        model = HubModel.pinned(name)
        config = model.config()
        if not any(kind.endswith("ForObjectDetection") for kind in config.architectures or ()):
            raise InputError(f"cannot load the network {name}: it is not an object detector")
        own = config.id2label
        unused = UNUSED_IN_COCO if len(own) == 91 and own[1] == "person" else ()
        found = [None if label in unused else find(own[label]) for label in range(len(own))]
        classes = tuple(dict.fromkeys(name for name in found if name is not None))
        return HubDetector(
            model, classes, np.array([-1 if name is None else classes.index(name) for name in found])
        )

    def __call__(self, picture: Pixels) -> Detections:
        return self.detect([picture])[0]

    def detect(self, pictures: Sequence[Pixels]) -> list[Detections]:
        prepared = [self._inputs(picture) for picture in pictures]
        outputs = self.model.run(
            "AutoModelForObjectDetection", [inputs for inputs, _ in prepared], ["logits", "pred_boxes"]
        )
        return [
            self._objects(logits, boxes * np.tile(padding, 2), picture.shape)
            for (logits, boxes), (_, padding), picture in zip(outputs, prepared, pictures, strict=True)
        ]

    def _inputs(self, picture: Pixels) -> tuple[Inputs, Floats]:
        """The network's inputs, and how many times as wide and as high as the picture padding makes them.

        The processor gives training boxes as shares of the padded frame, so that is what a network predicts.
        """
        settings = {}
        if self.model.name == DEFAULT_DETECTOR:
            side = min(round(MOST_ENLARGEMENT * min(picture.shape[:2])), SHORT_SIDE)
            settings["size"] = {"shortest_edge": side, "longest_edge": LONG_SIDE}
        inputs = self.model.inputs(picture, **settings)
        shown = inputs.get("pixel_mask", np.ones((1, 1, 1)))[0]
        return inputs, 1 / np.array([shown[0].mean(), shown[:, 0].mean()])

    def _objects(self, logits: Floats, boxes: Floats, frame: grid.Shape) -> Detections:
        logits, is_class = logits.astype(np.float64), self.meaning[:, None] == np.arange(len(self.classes))
        if logits.shape[1] > len(self.meaning):  # A softmax, whose last class is "no object".
            probability = scipy.special.softmax(logits, axis=1)[:, :-1] @ is_class
            least = LEAST_CLASS_PROBABILITY
        else:  # Independent sigmoids: two names for one class are not two chances.
            probability = np.zeros((len(logits), len(self.classes) + 1))
            np.maximum.at(probability.T, self.meaning, sigmoid(logits).T)
            probability, least = probability[:, :-1], LEAST_OBJECT_PROBABILITY
        best = probability.max(axis=1, initial=0)
        queries = np.argsort(-best, kind="stable")[: np.sum(best >= LEAST_OBJECT_PROBABILITY)]
        query, label = np.nonzero(probability[queries] >= least)
        candidates = Ragged.from_owners(
            Candidates.of(label, probability[queries[query], label]), query, len(queries)
        )
        centre, size = boxes[queries, :2], boxes[queries, 2:]
        xyxy = np.clip(np.hstack([centre - size / 2, centre + size / 2]), 0, 1) * np.tile(frame[1::-1], 2)
        return Detections.of(xyxy, candidates)


@dataclass(frozen=True, eq=False)
class HubFeatures:
    """A vision transformer's patch tokens, reduced to their principal components."""

    model: HubModel
    projection: Floats | None = None
    """By (component, channel), with the offset as a last column. In format 1, of the last layer alone."""

    def views(self, pictures: Sequence[Pixels]) -> list[CellChannels]:
        side = TOKENS_A_SIDE * self.model.patch_size()
        inputs = [
            self.model.inputs(grid.resized(picture, side, side), do_resize=False, do_center_crop=False)
            for picture in pictures
        ]
        outputs = self.model.run("AutoModel", inputs, ["last_hidden_state", "hidden_states"])
        return [
            self.projected(CellChannels.of(picture, _tokens(*layers)))
            for picture, layers in zip(pictures, outputs, strict=True)
        ]

    def projected(self, view: CellChannels) -> CellChannels:
        if self.projection is None or view.tokens is None:
            return view
        weights, offset = np.hsplit(self.projection, [-1])
        flat = weights @ view.tokens.reshape(len(view.tokens), -1)[: weights.shape[1]] + offset
        return replace(view, tokens=flat.reshape(-1, *view.tokens.shape[1:]).astype(np.float16))

    def fitted(self, views: Sequence[CellChannels]) -> HubFeatures:
        tokens = np.hstack(
            [view.tokens.reshape(len(view.tokens), -1) for view in views if view.tokens is not None]
        )
        components = np.linalg.eigh(np.cov(tokens))[1][:, ::-1].T[:TOKEN_CHANNELS]
        offset = -components @ tokens.mean(axis=1, dtype=np.float64)
        return HubFeatures(self.model, np.column_stack([components, offset]).astype(np.float32))


def _tokens(last: Floats, layers: Floats) -> Floats:
    """By (channel, row, column). The earlier layers are brought to about the last one's scale."""
    earlier = [layers[round(share * (len(layers) - 1))] for share in EARLIER_LAYERS]
    scaled = [one * (last.std(axis=1) / one.std(axis=1))[:, None] for one in earlier]
    patches = np.hstack([last, *scaled], dtype=np.float16)[-(TOKENS_A_SIDE**2) :]
    return patches.T.reshape(-1, TOKENS_A_SIDE, TOKENS_A_SIDE)
