"""The one data type: a batch of images as flat ragged arrays.

A box is continuous `xyxy`, with (0, 0) at the top-left corner of the upright picture. The `of`
constructors fix each column's type and fill the columns that a source lacks.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ctxdask.arrays import TEXT, Bools, Floats, Ints, Strings
from ctxdask.named_columns import Data, as_data
from ctxdask.tables import OpenTable, Ragged, Table, concat

Masks = Ragged[Ints]
"""For each object, int32 rows (y, x0, x1): runs of pixels x0 <= x < x1, sorted and disjoint. None: a box."""

Outlines = Ragged[Floats]
"""For each object, float64 rows (x, y, ring): its polygons as annotated, kept for export."""


def _column(values: ArrayLike, length: int, dtype: DTypeLike) -> Any:
    array = np.asarray(values, dtype=dtype)
    return np.full(length, array, dtype=dtype) if array.ndim == 0 else np.ascontiguousarray(array)


def _boxes(xyxy: ArrayLike) -> Floats:
    return np.ascontiguousarray(xyxy, dtype=np.float64).reshape(-1, 4)


def _empty_lists(rows: Any, length: int) -> Ragged[Any]:
    return Ragged(rows, np.zeros(length + 1, np.int64))


def no_masks(length: int) -> Masks:
    return _empty_lists(np.empty((0, 3), np.int32), length)


def no_outlines(length: int) -> Outlines:
    return _empty_lists(np.empty((0, 3)), length)


@dataclass(frozen=True, eq=False)
class Annotations(Table):
    id: Strings
    """The source's own id, or else the object's place in its image."""
    numeric_id: Bools
    """The source wrote the id as a number, so exports do too."""
    label: Ints
    xyxy: Floats
    crowd: Bools
    difficult: Bools
    area: Floats
    """In pixels, as the source states it: COCO's size ranges use it. NaN where the source has none."""
    parent: Ints
    """The place, within the same image, of the object that this is a part of; -1 for none."""
    horizontality: Floats
    """Mean confidence that the object's pixels are a support surface; NaN without a photograph."""
    masks: Masks
    outlines: Outlines

    @staticmethod
    def of(
        label: ArrayLike = (),
        xyxy: ArrayLike = (),
        *,
        id: ArrayLike | None = None,
        numeric_id: ArrayLike = False,
        crowd: ArrayLike = False,
        difficult: ArrayLike = False,
        area: ArrayLike = np.nan,
        parent: ArrayLike = -1,
        horizontality: ArrayLike = np.nan,
        masks: Masks | None = None,
        outlines: Outlines | None = None,
    ) -> Annotations:
        boxes = _boxes(xyxy)
        length = len(boxes)
        return Annotations(
            id=_column(np.arange(length) if id is None else id, length, TEXT),
            numeric_id=_column(numeric_id, length, np.bool_),
            label=_column(label, length, np.int32),
            xyxy=boxes,
            crowd=_column(crowd, length, np.bool_),
            difficult=_column(difficult, length, np.bool_),
            area=_column(area, length, np.float64),
            parent=_column(parent, length, np.int32),
            horizontality=_column(horizontality, length, np.float32),
            masks=no_masks(length) if masks is None else masks,
            outlines=no_outlines(length) if outlines is None else outlines,
        )


@dataclass(frozen=True, eq=False)
class Candidates(OpenTable):
    """The classes that detected objects may have: one row for each (object, class) pair."""

    label: Ints
    score: Floats
    """As the detector gave it: a probability, or a raw margin."""
    family: Ints
    """Candidates of one object with the same family split one probability by class frequency; -1 for none."""
    proposed: Bools
    """The class is not the detector's: a model added it, with the `score` 0."""

    @staticmethod
    def of(
        label: ArrayLike = (),
        score: ArrayLike = (),
        family: ArrayLike = -1,
        *,
        data: Mapping[str, ArrayLike] | None = None,
    ) -> Candidates:
        """Candidates from plain lists or arrays.

        Args:
            label: Each row's index into the class names, or one for all rows.
            score: Each row's probability, or raw margin.
            family: Rows of one object and family share one probability; -1 for none.
            data: Further columns by name, each with a number, boolean, text or small vector for every row.
        """
        scores = np.ascontiguousarray(score, dtype=np.float64)
        return Candidates(
            _column(label, len(scores), np.int32),
            scores,
            _column(family, len(scores), np.int16),
            np.zeros(len(scores), np.bool_),
            data={name: np.asarray(values) for name, values in (data or {}).items()},
        )


@dataclass(frozen=True, eq=False)
class Detections(Table):
    xyxy: Floats
    source_row: Ints
    """The place of an imported detection in its input; -1 for the output of ctxdask's own detectors."""
    detector: Ints
    """Which of several detectors gave it, counted from 0."""
    horizontality: Floats
    masks: Masks
    candidates: Ragged[Candidates]

    @staticmethod
    def of(
        xyxy: ArrayLike = (),
        candidates: Candidates | Ragged[Candidates] | None = None,
        *,
        source_row: ArrayLike = -1,
        detector: ArrayLike = 0,
        horizontality: ArrayLike = np.nan,
        masks: Masks | None = None,
    ) -> Detections:
        """Detections from plain lists or arrays.

        Args:
            xyxy: Boxes in pixels, of shape (objects, 4).
            candidates: One row for each object, or a `Ragged` of them for several classes an object.
            source_row: Each object's place in an imported file; -1 for none.
            detector: Which of several detectors gave each object, counted from 0.
            horizontality: Each object's mean confidence of being a support surface; NaN if not measured.
            masks: Run-length masks, from `ctxdask.masks`. Without them, an object is its box.
        """
        boxes = _boxes(xyxy)
        length = len(boxes)
        if not isinstance(candidates, Ragged):
            candidates = Ragged(Candidates.of() if candidates is None else candidates, np.arange(length + 1))
        return Detections(
            xyxy=boxes,
            source_row=_column(source_row, length, np.int64),
            detector=_column(detector, length, np.int16),
            horizontality=_column(horizontality, length, np.float32),
            masks=no_masks(length) if masks is None else masks,
            candidates=candidates,
        )


@dataclass(frozen=True, eq=False)
class Images(Table):
    name: Strings
    """The image's identity: unique in its dataset, and unchanged when the dataset moves or grows."""
    id: Strings
    """What detection files call the image."""
    numeric_id: Bools
    keyed: Bools
    """The source gave the image, and its objects, ids of their own, as COCO does."""
    file_name: Strings
    """The photograph's name as the annotations give it, with forward slashes."""
    photograph: Strings
    """The path or URL where the photograph was found; empty without one."""
    width: Ints
    height: Ints
    sized: Bools
    """False where the true size is unknown. The frame is then 1 x 1 (fractions), or the objects' extent."""
    scene_type: Strings
    """Such as `indoor`; empty where unknown."""
    split: Strings
    """The dataset's own split, such as `val`; several are joined by commas. Empty where it has none."""
    checked: Strings
    """Empty if every class is annotated in full. Else those that are, each name after a line break."""
    set_aside: Bools
    """The detectors were fitted on this image, so its detections are neither scored nor learned from."""
    group: Strings
    """Near-copies, and images that the user grouped, share the name of one of them; else empty."""
    redundant: Bools
    """Another image of its group has all but the same annotations, so fits learn from that one alone."""

    @property
    def in_fractions(self) -> Bools:
        """Which have coordinates that are fractions of the picture, as YOLO's are without photographs."""
        fractions: Bools = ~self.sized & (self.width == 1) & (self.height == 1)
        return fractions

    @property
    def unit(self) -> Strings:
        """What folds divide and intervals resample: each image's group, or else its own name."""
        unit = self.name.copy()
        unit[self.group != ""] = self.group[self.group != ""]
        return unit

    @staticmethod
    def of(
        name: ArrayLike = (),
        width: ArrayLike = 1,
        height: ArrayLike = 1,
        *,
        id: ArrayLike | None = None,
        numeric_id: ArrayLike = False,
        keyed: ArrayLike = False,
        file_name: ArrayLike = "",
        photograph: ArrayLike = "",
        sized: ArrayLike = True,
        scene_type: ArrayLike = "",
        split: ArrayLike = "",
        checked: ArrayLike = "",
        group: ArrayLike = "",
    ) -> Images:
        names: Any = np.asarray(name, dtype=TEXT)
        length = len(names)
        return Images(
            name=names,
            id=names if id is None else _column(id, length, TEXT),
            numeric_id=_column(numeric_id, length, np.bool_),
            keyed=_column(keyed, length, np.bool_),
            file_name=_column(file_name, length, TEXT),
            photograph=_column(photograph, length, TEXT),
            width=_column(width, length, np.int32),
            height=_column(height, length, np.int32),
            sized=_column(sized, length, np.bool_),
            scene_type=_column(scene_type, length, TEXT),
            split=_column(split, length, TEXT),
            checked=_column(checked, length, TEXT),
            set_aside=np.zeros(length, np.bool_),
            group=_column(group, length, TEXT),
            redundant=np.zeros(length, np.bool_),
        )


@dataclass(frozen=True, eq=False)
class Scenes(Table):
    """Images with their annotations and detections. Indexing picks images; labels index `classes`."""

    classes: tuple[str, ...]
    images: Images
    annotations: Ragged[Annotations]
    detections: Ragged[Detections]

    @staticmethod
    def of(
        classes: Sequence[str],
        images: Images,
        annotations: Ragged[Annotations] | None = None,
        detections: Ragged[Detections] | None = None,
    ) -> Scenes:
        return Scenes(
            tuple(classes),
            images,
            _empty_lists(Annotations.of(), len(images)) if annotations is None else annotations,
            _empty_lists(Detections.of(), len(images)) if detections is None else detections,
        )

    @staticmethod
    def join(batches: Sequence[Scenes]) -> Scenes:
        """Batches end to end. Their classes are joined by name, in order of first mention."""
        classes = tuple(dict.fromkeys(name for batch in batches for name in batch.classes))
        return concat([batch.with_classes(classes) for batch in batches])

    @staticmethod
    def pool(outputs: Sequence[Scenes]) -> Scenes:
        """The same images with several detectors' outputs side by side, each marked with its `detector`."""
        first = outputs[0]
        if not all(np.array_equal(one.images.name, first.images.name) for one in outputs):
            raise ValueError("the outputs of several detectors must be of the same images, in one order")
        found = [one.with_classes(first.classes).detections for one in outputs]
        detector = np.repeat(np.arange(len(found), dtype=np.int16), [len(one.rows) for one in found])
        rows = replace(concat([one.rows for one in found]), detector=detector)
        image = np.concatenate([one.owner for one in found])
        return replace(first, detections=Ragged.from_owners(rows, image, len(first)))

    @cached_property
    def candidates(self) -> Ragged[Candidates]:
        """Every candidate, listed by image. Arrays with one value a candidate follow this order."""
        by_detection = self.detections.rows.candidates
        return Ragged(by_detection.rows, by_detection.offsets[self.detections.offsets])

    @cached_property
    def unchecked(self) -> Bools:
        """For each candidate, whether its class may have objects in its image that nobody annotated."""
        unchecked, candidates = np.zeros(len(self.candidates.rows), np.bool_), self.candidates
        place = {name: label for label, name in enumerate(self.classes)}
        for image in np.flatnonzero((self.images.checked != "") & (candidates.counts > 0)).tolist():
            checked = [place.get(name, -1) for name in self.images.checked[image].split("\n")]
            rows = slice(*candidates.offsets[image : image + 2])
            unchecked[rows] = ~np.isin(candidates.rows.label[rows], checked)
        return unchecked

    def with_classes(self, classes: Sequence[str], renamed: Mapping[str, str | None] | None = None) -> Scenes:
        """The same scenes with other classes. Objects of any class that is not listed are dropped.

        Args:
            classes: The names that the new labels index.
            renamed: New names for some of the present classes, applied first. None drops a class.
        """
        if tuple(classes) == self.classes and not renamed:
            return self
        place: dict[str | None, int] = {name: index for index, name in enumerate(classes)}
        new_label = np.array(
            [place.get((renamed or {}).get(name, name), -1) for name in self.classes], np.int32
        )
        annotations = self.annotations.with_columns(label=new_label[self.annotations.rows.label])
        candidates = self.detections.rows.candidates.with_columns(label=new_label[self.candidates.rows.label])
        images = _renamed_checks(self.images, renamed) if renamed else self.images
        numbered = Scenes(
            tuple(classes), images, annotations, self.detections.with_columns(candidates=candidates)
        )
        return numbered.keep_annotations(annotations.rows.label >= 0).keep_candidates(
            candidates.rows.label >= 0
        )

    def framed_by_detections(self) -> Scenes:
        """Images of unknown size get the extent of their detections: their annotations' would leak."""
        images, found = self.images, self.detections
        unknown = ~images.sized & ~images.in_fractions & (found.counts > 0)
        if not unknown.any():
            return self
        extent = np.full((len(self), 2), 2.0)
        np.maximum.at(extent, found.owner, np.ceil(found.rows.xyxy[:, 2:]))
        width, height = np.where(unknown, extent.T, [images.width, images.height]).astype(np.int32, "C")
        return replace(self, images=replace(images, width=width, height=height))

    def without_scene_types(self) -> Scenes:
        return replace(self, images=replace(self.images, scene_type=np.zeros(len(self), TEXT)))

    def with_scores(self, score: Floats) -> Scenes:
        """The same scenes with another score for each candidate."""
        candidates = self.detections.rows.candidates.with_columns(score=score)
        return replace(self, detections=self.detections.with_columns(candidates=candidates))

    def keep_annotations(self, keep: Bools) -> Scenes:
        if keep.all():
            return self
        before = self.annotations
        first = before.offsets[before.owner]
        kept_before: Ints = np.cumsum(keep) - keep
        parent_row = first + before.rows.parent
        has_parent = (before.rows.parent >= 0) & keep[parent_row]
        parent = np.where(has_parent, kept_before[parent_row] - kept_before[first], -1).astype(np.int32)
        return replace(self, annotations=before.with_columns(parent=parent).where(keep))

    def keep_candidates(self, keep: Bools) -> Scenes:
        """Drop the other candidates, and the detections left with none."""
        if keep.all():
            return self
        candidates = self.detections.rows.candidates.where(keep)
        return replace(
            self, detections=self.detections.with_columns(candidates=candidates).where(candidates.counts > 0)
        )


def _renamed_checks(images: Images, renamed: Mapping[str, str | None]) -> Images:
    """A class that is made of several is checked only where all of them are."""
    checked, parts = images.checked.copy(), Counter(renamed.values())
    for image in np.flatnonzero(checked != "").tolist():
        found = Counter(renamed.get(name, name) for name in checked[image].split("\n"))
        checked[image] = "\n" + "\n".join(name for name in found if name and found[name] >= parts[name])
    return replace(images, checked=checked)


SCENE = "scene_"
"""With a scene type's name, the column of candidates that gives its probability, from their photograph."""
MOVED = "xyxy"
"""The column of a labelling that holds the boxes it moved; NaN where it left one as it was."""
OBJECT = "object"
"""The column of a labelling in which an image's candidates have one number if they are one object."""
SOURCE_ROWS = "source_rows"
"""The column that gives, for a fused object and each detector, its member's `source_row`; -1 for none."""


@dataclass(frozen=True, eq=False)
class Proposals(OpenTable):
    """Classes that a model adds to a detector's, with the columns of `Labelling`."""

    source: Ints
    """The candidate whose box and mask it has."""
    label: Ints
    score: Floats
    kept: Bools


NO_PROPOSALS = Proposals(np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros(0), np.zeros(0, np.bool_))


@dataclass(frozen=True, eq=False)
class Labelling:
    """What a model makes of a batch's detections."""

    score: Floats
    """For each candidate, the score that ranks it."""
    kept: Bools
    """For each candidate, whether it is its object's label. An object with none is `unknown`."""
    optimal: Bools
    """For each image, whether the labelling is proved to be the best."""
    gap: Floats
    """For each image, the upper bound minus the labelling's objective."""
    data: Data = field(default_factory=dict)
    """Further named columns, with a row for each candidate."""
    proposals: Proposals = NO_PROPOSALS

    def __post_init__(self) -> None:
        object.__setattr__(self, "data", as_data(self.data, len(self.score)))
