"""What is kept of each image to recognise its near-copies."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from ctxdask.arrays import Floats, Ints, Pixels, Strings
from ctxdask.scenes import Images, Scenes
from ctxdask.splits import stable_hash
from ctxdask.tables import Ragged, Table

THUMBNAIL = 64
"""The side of the grey picture that is hashed."""
HASH_WORDS = 4
UNKNOWN_SIDE = 1000
"""Stands for the size of an image that has none, since its objects' extent changes with each edit."""

_ROBOFLOW = re.compile(r"\.rf\.\w+$")
_LAST_NUMBER = re.compile(r"(.*\D|)(\d{1,18})(\D*)", re.DOTALL)


@dataclass(frozen=True, eq=False)
class Signatures(Table):
    """In each column of hashes, 0 stands for none."""

    name: Strings
    key: Ints
    """A hash of the name."""
    stem: Ints
    """A hash of the name without its folder."""
    source: Ints
    """For Roboflow's `NAME.rf.HASH`, a hash of NAME."""
    chosen: Ints
    """A hash of what the user's pattern matched."""
    series: Ints
    """(images, 2): hashes of the name without its last number, with its folder and without."""
    number: Ints
    picture: Ints
    """(images, HASH_WORDS): the photograph's `perceptual_hash`."""
    boxes: Ragged[Floats]
    """The annotations as fractions of the frame, largest first."""
    fingerprints: Ints
    """(images, 5): hashes that a model keeps. An image shares one with a revision of its annotations."""

    @staticmethod
    def of(
        scenes: Scenes,
        pattern: re.Pattern[str] | None = None,
        picture: Ints | None = None,
        reduced: Scenes | None = None,
    ) -> Signatures:
        """`reduced` is the same scenes under a class file, as another dataset may hold them."""
        images, boxes = scenes.images, unit_boxes(scenes)
        names = images.name.tolist()
        parts = [name.rpartition("/") for name in names]
        sources = [_ROBOFLOW.sub("", stem) if ".rf." in stem else stem for _, _, stem in parts]
        numbered = [_LAST_NUMBER.fullmatch(source) for source in sources]
        series = _hashes([f"{one[1]}#{one[3]}" if one else "#" for one in numbered])
        stem = stable_hash([stem for _, _, stem in parts], "fingerprint")
        source = _hashes([None if own == part[2] else own for own, part in zip(sources, parts, strict=True)])
        layouts = [_mean_box(scenes), _mean_box(reduced or scenes), _box(boxes, 0), _box(boxes, 1)]
        return Signatures(
            images.name,
            name_keys(images),
            stem,
            source,
            _hashes(_matched(images, pattern) if pattern else [None] * len(names)),
            np.stack([series ^ _hashes([folder for folder, _, _ in parts]), series], axis=1),
            np.array([int(one[2]) if one else 0 for one in numbered], np.int64),
            np.zeros((len(names), HASH_WORDS), np.uint64) if picture is None else picture,
            boxes,
            np.stack([*(np.where(layout > 0, stem ^ layout, 0) for layout in layouts), source], axis=1),
        )


@dataclass(frozen=True, eq=False)
class Placed(Table):
    """Some images of a dataset, with their places in it."""

    place: Ints
    images: Signatures

    def ordered(self) -> Placed:
        """Each once, by key, so that nothing depends on how they were gathered."""
        once = np.unique(self.place, return_index=True)[1]
        return self[once[np.argsort(self.images.key[once], kind="stable")]]

    def lowest(self, most: int) -> Placed:
        """Those with the lowest keys: of all, and of those that have what each search goes by."""
        order, images = np.lexsort((self.place, self.images.key)), self.images
        boxes, picture = images.boxes.counts, np.asarray(images.picture.any(axis=1))
        kinds = boxes >= 0, boxes > 0, boxes > 1, picture, images.chosen > 0, images.source > 0
        return self[np.concatenate([order[kind[order]][:most] for kind in kinds])].ordered()


def name_keys(images: Images) -> Ints:
    return stable_hash(images.name.tolist(), "group")


def _hashes(texts: Sequence[str | None]) -> Ints:
    distinct = [text for text in set(texts) if text is not None]
    known = {None: 0} | dict(zip(distinct, stable_hash(distinct, "group").tolist(), strict=True))
    return np.array([known[text] for text in texts], np.uint64)


def _matched(images: Images, pattern: re.Pattern[str]) -> list[str | None]:
    pairs = zip(images.name.tolist(), images.file_name.tolist(), strict=True)
    matches = (pattern.search(name) or pattern.search(file_name) for name, file_name in pairs)
    return [repr(match.groups() or match[0]) if match and match[0] else None for match in matches]


def unit_boxes(scenes: Scenes) -> Ragged[Floats]:
    images, objects = scenes.images, scenes.annotations
    size = np.stack([images.width, images.height], axis=1)
    size = np.where(images.sized[:, None] | (size == 1), size, UNKNOWN_SIDE)
    boxes = (objects.rows.xyxy / np.tile(size, 2)[objects.owner]).astype(np.float32)
    area = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
    return Ragged(boxes[np.argsort(objects.owner + 1 / (2.0 + area), kind="stable")], objects.offsets)


def _packed(places: Floats, steps: int, bits: int) -> Ints:
    # The offset keeps round fractions, such as one eighth, away from the edges of the steps.
    packed: Ints = (places * steps + 0.381966).astype(np.uint64) @ (1 << bits * np.arange(4, dtype=np.uint64))
    return packed


def _mean_box(scenes: Scenes) -> Ints:
    """The number of objects and their mean box, as models of format 1 hold them."""
    images, objects = scenes.images, scenes.annotations
    frame = np.tile(np.stack([images.width, images.height], axis=1), 2)[objects.owner]
    places = np.clip(objects.rows.xyxy / frame, 0, 1)
    totals = np.stack([np.bincount(objects.owner, side, len(scenes)) for side in places.T], axis=1)
    counts = objects.counts.astype(np.uint64)
    return _packed(totals / np.maximum(counts, 1)[:, None], 50, 6) + (counts << 24)


def _box(boxes: Ragged[Floats], place: int) -> Ints:
    """Each image's box of that place by size, unless it mostly follows the frame."""
    packed, present = np.zeros(len(boxes), np.uint64), boxes.counts > place
    box = np.clip(boxes.rows[boxes.offsets[:-1][present] + place], 0, 1)
    packed[present] = (_packed(box, 200, 8) << 32) * (((box > 0.02) & (box < 0.98)).sum(axis=1) > 2)
    return packed


def perceptual_hash(grey: Pixels) -> Ints:
    """The signs of a thumbnail's 256 lowest frequencies, which survive resizing and saving again."""
    lowest = scipy.fft.dctn(grey.astype(np.float32))[:16, :16].ravel()
    # Every word gets its share of the lowest, which are the steadiest. A blank picture gets no bits.
    bits = (lowest > 1) & (np.arange(256) > 0)
    return np.packbits(bits.reshape(-1, HASH_WORDS).T.ravel()).view(">u8").astype(np.uint64)
