"""`open_store` and the views that it gives: a store as pandas tables and xarray arrays."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack

import numpy as np
import pandas as pd

from ctxdask import masks
from ctxdask.arrays import Bools, Floats
from ctxdask.errors import InputError
from ctxdask.files import Location
from ctxdask.scenes import Masks, Scenes
from ctxdask.store.reader import Store
from ctxdask.store.view import labels, tables
from ctxdask.store.view.filters import matching, one_of
from ctxdask.store.view.pairs import pair_tables

if TYPE_CHECKING:
    import xarray as xr

    from ctxdask.maps.map_set import SourceLike

Names = str | Sequence[str] | None
Result = TypeVar("Result")

TABLES = ("images", "annotations", "detections", "pairs", "detection-pairs")

RELATIONS = {
    "above": "low_90 + high_90 < -2",
    "below": "low_90 + high_90 > 2",
    "left": "low_0 + high_0 < -2",
    "right": "low_0 + high_0 > 2",
    "inside": "low_0 >= -1 and high_0 <= 1 and low_90 >= -1 and high_90 <= 1",
    "around": "low_0 <= -1 and high_0 >= 1 and low_90 <= -1 and high_90 >= 1",
}
"""The first four say that the object's centre lies beyond that edge of the reference."""


class TableOptions(TypedDict, total=False):
    """What narrows a table. An option that does not apply to the table is refused.

    Args:
        image: One image, by name, id or file name, or by place if an integer.
        scene_type: Only images of this scene type.
        where: A filter on the columns, such as `score > 0.5 and label == "car"`.
        limit: The most rows to return.
        relation: For pairs: above, below, left, right, inside or around.
        setting: For detections and annotations: whose scores, labels and outcomes. The default is `learned`.
        against: For detections: the setting that `change` compares with. The default is `threshold`.
        change: For detections: only rows with this value of `change`.
        min_score: For detections: the least `score`.
    """

    image: str | int | None
    scene_type: str | None
    where: str | None
    limit: int | None
    relation: str | None
    setting: str | None
    against: str | None
    change: str | None
    min_score: float | None


_FOR_ANY = {"image", "scene_type", "where", "limit", "label"}
_ALLOWED = {
    "images": _FOR_ANY,
    "annotations": _FOR_ANY | {"setting"},
    "detections": _FOR_ANY | {"setting", "against", "change", "min_score"},
    "pairs": _FOR_ANY | {"reference", "relation"},
    "detection-pairs": _FOR_ANY | {"reference", "relation", "setting", "min_score"},
}


def open_store(location: Location) -> StoreView:
    """A lazy view of a store: nothing is read until it is asked for.

    Args:
        location: The store's folder, as a path or an fsspec URL.
    """
    return StoreView(Store(location))


@dataclass(frozen=True, eq=False, repr=False)
class StoreView:
    store: Store

    def __repr__(self) -> str:
        sizes = self.store.manifest.sizes
        counts = ", ".join(f"{sizes[name]:,} {name}s" for name in ("image", "annotation", "detection"))
        return f"<StoreView of {self.store.location}: {counts}>"

    def __len__(self) -> int:
        return len(self.store)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.store.classes

    @property
    def settings(self) -> tuple[str, ...]:
        return self.store.settings

    @cached_property
    def dataset(self) -> xr.Dataset:
        """Every stored array, flat and lazy."""
        from ctxdask.store.view import statistics

        return statistics.flat_dataset(self.store)

    def image(self, key: str | int) -> ImageView:
        """One image, with its objects and masks.

        Args:
            key: Its name, id or file name, or its place if an integer.
        """
        place = self._place(key)
        return ImageView(self, place, self.store.scenes(place, place + 1))

    def images(self, label: Names = None, **choice: Unpack[TableOptions]) -> pd.DataFrame:
        """A row for each image.

        Args:
            label: A class name or several: only images annotated with one of them.
            **choice: Any of `TableOptions`.
        """
        return joined(self.stream("images", label, **choice))

    def annotations(self, label: Names = None, **choice: Unpack[TableOptions]) -> pd.DataFrame:
        """A row for each annotated object.

        Args:
            label: A class name or several. The default is every class.
            **choice: Any of `TableOptions`.
        """
        return joined(self.stream("annotations", label, **choice))

    def detections(self, label: Names = None, **choice: Unpack[TableOptions]) -> pd.DataFrame:
        """A row for each candidate class of each detection, with a setting's score and label.

        Args:
            label: A class name or several. The default is every class.
            **choice: Any of `TableOptions`.
        """
        return joined(self.stream("detections", label, **choice))

    def pairs(
        self, label: Names = None, reference: Names = None, **choice: Unpack[TableOptions]
    ) -> pd.DataFrame:
        """A row for each ordered pair of annotated objects in an image, with its pair features.

        Args:
            label: A class name or several. The default is every class.
            reference: The same for the reference object.
            **choice: Any of `TableOptions`.
        """
        return joined(self.stream("pairs", label, reference, **choice))

    def detection_pairs(
        self, label: Names = None, reference: Names = None, **choice: Unpack[TableOptions]
    ) -> pd.DataFrame:
        """As `pairs`, for the detections that a setting kept.

        Args:
            label: A class name or several. The default is every class.
            reference: The same for the reference object.
            **choice: Any of `TableOptions`.
        """
        return joined(self.stream("detection-pairs", label, reference, **choice))

    def histograms(self, feature: str) -> xr.DataArray:
        """Counts of annotated pairs, by object class, reference class and bin centre.

        Args:
            feature: `O` (overlaps), `E0` or `E90` (end points along x or y), or `H` (horizontality).
        """
        from ctxdask.store.view import statistics

        return self._checked(statistics.histograms(self.store, feature))

    def co_occurrence(self) -> xr.DataArray:
        """Images that hold both classes. On the diagonal, those that hold two or more of the one."""
        from ctxdask.store.view import statistics

        return self._checked(statistics.co_occurrence(self.store))

    def map(
        self, target: str, sources: Iterable[SourceLike] = (), *, scene_type: str | None = None
    ) -> xr.DataArray:
        """The probability of an object's centre over the picture, by (y, x).

        Args:
            target: The class to look for.
            sources: Objects already found, each as (class, xyxy) in fractions of the picture.
            scene_type: The type of the scene, if it is known.
        """
        from ctxdask.store.view import statistics

        return self._checked(statistics.probability_map(self.store, target, list(sources), scene_type))

    def stream(
        self, table: str, label: Names = None, reference: Names = None, **choice: Unpack[TableOptions]
    ) -> Iterator[pd.DataFrame]:
        """A table in pieces of bounded size, for results that do not fit in memory.

        Args:
            table: images, annotations, detections, pairs or detection-pairs.
            label: A class name or several. The default is every class.
            reference: For pairs, the same for the reference object.
            **choice: Any of `TableOptions`.
        """
        given: dict[str, Any] = {**choice, "label": label, "reference": reference}
        for key in {key for key, value in given.items() if value is not None} - _ALLOWED[
            one_of(table, TABLES, "table")
        ]:
            raise InputError(f"`{key}` does not apply to {table}")
        left, relation = choice.get("limit"), choice.get("relation")
        if left is not None and left < 0:
            raise InputError(f"the limit must be 0 or more, not {left}")
        if (scene_type := choice.get("scene_type")) and next(
            self.store.find("image_scene_type", scene_type), None
        ) is None:
            raise InputError(f"there is no image of scene type `{scene_type}`")
        conditions = [relation and RELATIONS[one_of(relation, RELATIONS, "relation")], choice.get("where")]
        for piece in self._pieces(table, label, reference, choice):
            if scene_type is not None:
                piece = piece[piece["scene_type"] == scene_type]
            for condition in filter(None, conditions):
                piece = piece[matching(piece, condition)]
            yield self._checked(piece.iloc[:left])
            if left is not None and (left := left - len(piece)) <= 0:
                return

    def _pieces(
        self, table: str, label: Names, reference: Names, choice: TableOptions
    ) -> Iterator[pd.DataFrame]:
        store, wanted, key = self.store, self._marked(label), choice.get("image")
        first = 0 if key is None else self._place(key)
        kind = "detection" if table.startswith("detection") else "annotation"
        for images in tables.blocks(store, kind, slice(first, len(store) if key is None else first + 1)):
            if table == "images" and label is None:
                yield tables.image_table(store, np.arange(images.start, images.stop))
                continue
            if kind == "detection":
                objects = self._detections(images, choice)
            else:
                setting = labels.default_setting(store, choice.get("setting"))
                judged = table == "annotations" and store.manifest.detected
                objects = tables.annotated(store, images, setting if judged else None)
            if table.endswith("pairs"):
                objects = objects[objects.columns["kept"]] if kind == "detection" else objects
                yield from pair_tables(store, objects, wanted, self._marked(reference))
            elif table == "images":
                yield tables.image_table(store, np.unique(objects.image[wanted[objects.label]]))
            else:
                yield tables.object_table(store, objects[wanted[objects.label]])

    def _detections(self, images: slice, choice: TableOptions) -> tables.ObjectRows:
        setting = labels.default_setting(self.store, choice.get("setting"))
        baseline = "threshold" + "".join(setting.partition("+")[1:])
        against = labels.choose_setting(
            self.store, choice.get("against"), "" if setting == baseline else baseline
        )
        objects = tables.detected(self.store, images, setting, against)
        if (change := choice.get("change")) is not None:
            objects = objects[
                objects.columns["change"] == labels.CHANGES.index(one_of(change, labels.CHANGES, "change"))
            ]
        least = choice.get("min_score")
        return objects if least is None else objects[objects.columns["score"] >= least]

    def _marked(self, names: Names) -> Bools:
        marked = np.full(len(self.classes), names is None)
        for name in [names] if isinstance(names, str) else names or ():
            marked[self.classes.index(one_of(name, self.classes, "class"))] = True
        return marked

    def _place(self, key: str | int) -> int:
        if not isinstance(key, str):
            if not -len(self) <= key < len(self):
                raise InputError(f"there is no image at place {key}, of {len(self):,}; give an id as text")
            return int(key) % len(self)
        for place in self.store.find("image_name", key):
            return place
        for variable in ("image_id", "image_file_name"):
            if len(places := list(self.store.find(variable, key))) > 1:
                raise InputError(f"{len(places)} images are called `{key}`; use the name in `images`")
            if places:
                return places[0]
        raise InputError(f"there is no image `{key}` in {self.store.location}")

    def _checked(self, result: Result) -> Result:
        self.store.check_unchanged()
        return result


def joined(pieces: Iterable[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(pieces, ignore_index=True)


@dataclass(frozen=True, eq=False, repr=False)
class ImageView:
    view: StoreView
    place: int
    scenes: Scenes
    """The image with all that is stored of it, masks as runs."""

    def __repr__(self) -> str:
        counts = (
            f"{len(self.scenes.annotations.rows)} annotations, {len(self.scenes.detections.rows)} detections"
        )
        return f"<ImageView of {self.name}: {self.width} x {self.height}, {counts}>"

    @property
    def name(self) -> str:
        return str(self.scenes.images.name[0])

    @property
    def width(self) -> int:
        return int(self.scenes.images.width[0])

    @property
    def height(self) -> int:
        return int(self.scenes.images.height[0])

    @property
    def photograph(self) -> str:
        """Where the photograph was found; empty without one."""
        return str(self.scenes.images.photograph[0])

    @cached_property
    def annotations(self) -> pd.DataFrame:
        return self.view.annotations(image=self.place)

    @cached_property
    def detections(self) -> pd.DataFrame:
        return self.view.detections(image=self.place)

    @cached_property
    def masks(self) -> xr.DataArray:
        """(annotation, y, x), in the order of `annotations`. An object without a mask fills its box."""
        objects = self.scenes.annotations.rows
        pixels = self._pixels("annotation", objects.masks, objects.xyxy)
        return pixels.assign_coords(label=("annotation", [self.scenes.classes[one] for one in objects.label]))

    @cached_property
    def detection_masks(self) -> xr.DataArray:
        """(detection, y, x), by the `id` in `detections`."""
        return self._pixels("detection", self.scenes.detections.rows.masks, self.scenes.detections.rows.xyxy)

    def _pixels(self, kind: str, runs: Masks, xyxy: Floats) -> xr.DataArray:
        import xarray as xr

        pixels = np.zeros((len(xyxy), self.height, self.width), np.bool_)
        for index, (left, top, right, bottom) in enumerate(
            np.maximum(np.ceil(xyxy - 0.5), 0).astype(np.int64)
        ):
            if runs.counts[index]:
                pixels[index] = masks.decode(runs.at(index), self.height, self.width)
            else:
                pixels[index, top:bottom, left:right] = True
        return xr.DataArray(pixels, dims=(kind, "y", "x"), name="mask")
