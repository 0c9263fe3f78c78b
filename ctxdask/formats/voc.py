"""Pascal VOC, whose pixels count from 1 and whose boxes include their last pixel."""

from collections import defaultdict

import numpy as np

from ctxdask import files
from ctxdask.arrays import Floats, Ints
from ctxdask.errors import InputError
from ctxdask.formats import layout, xml_files
from ctxdask.formats.base import DatasetFiles, Format
from ctxdask.formats.class_file import class_name
from ctxdask.formats.layout import FileTree, Folders, Listing, find_photograph
from ctxdask.formats.named_splits import TRAINING
from ctxdask.formats.reading import Entry, Picture, Shape, ordered_box
from ctxdask.formats.writing import ExportBatch, ExportJob, file_name_for
from ctxdask.formats.xml_files import CORNERS, Element, add, nest, score_text


class Voc(Format):
    suffixes = (".xml",)

    def recognises(self, location: str) -> bool:
        return xml_files.telling_tag(location) in ("bndbox", "size")

    def lists_images(self, location: str) -> bool:
        return files.suffix(location) == ".txt" and "imagesets" in location.lower().split("/")[-3:-1]

    def candidates(self, tree: FileTree) -> Folders:
        return layout.under(tree.with_suffix(".xml"), "annotations")

    def open_file(self, location: str) -> DatasetFiles:
        if files.suffix(location) == ".txt":
            return DatasetFiles(self, _list_split(location))
        return super().open_file(location)

    def read_picture(self, entry: Entry) -> Picture:
        root = xml_files.parse(entry.location)
        about, size = xml_files.texts(root), xml_files.texts(next(root.iterchildren("size"), None))
        file_name, photograph = find_photograph(entry, about.get("filename", ""))
        return Picture(
            entry.name,
            [_shape(element) for element in root.iterchildren("object")],
            file_name,
            photograph,
            xml_files.number(size, "width", 0),
            xml_files.number(size, "height", 0),
            scene_type=about.get("scene_type", ""),
        )

    def write(self, job: ExportJob) -> None:
        """VOC's tools find images through `ImageSets`. Without splits, all are for training."""
        lists = defaultdict(list)
        for path, split in xml_files.write_images(job, "JPEGImages", _add_voc):
            names = set((split or TRAINING).split(","))
            for name in names | ({"trainval"} if names & {TRAINING, "val"} else set()):
                lists[name].append(f"{path}\n")
        for name, lines in sorted(lists.items()):
            job.write(f"ImageSets/Main/{file_name_for(name)}.txt", "".join(lines).encode())


def _shape(element: xml_files.Element) -> Shape:
    """A `part` is not an object here: the VOC challenge does not score it."""
    about, box = xml_files.texts(element), next(element.iterchildren("bndbox"), None)
    if box is None or "name" not in about:
        raise InputError(f"the <object> on line {element.sourceline} needs a <name> and a <bndbox>")
    left, top, right, bottom = xml_files.corners(xml_files.texts(box))
    # An edge may lie less than a pixel before its opposite: that is a box under one pixel wide.
    if right < left - 1:
        left, right = right, left
    if bottom < top - 1:
        top, bottom = bottom, top
    return Shape(
        class_name(about["name"]),
        ordered_box(left - 1, top - 1, right, bottom),
        rings=[
            _ring(fields)
            for fields in map(xml_files.texts, element.iterchildren("polygon"))
            if "x1" in fields
        ],
        id=about.get("id"),
        crowd=xml_files.flag(about, "iscrowd"),
        difficult=xml_files.flag(about, "difficult"),
        score=xml_files.score(about),
    )


def _ring(fields: dict[str, str]) -> list[float]:
    """Roboflow and supervision add outlines as <x1>, <y1>, <x2> and so on, through pixels counted from 1."""
    points = range(1, len(fields) // 2 + 1)
    return [xml_files.number(fields, f"{axis}{point}") - 0.5 for point in points for axis in "xy"]


def _list_split(path: str) -> Listing:
    places = (
        files.beside(path, up + name)
        for up in ("../../", "../", "")
        for name in ("Annotations", "annotations")
    )
    folder = next(filter(files.is_folder, places), None)
    if folder is None:
        raise InputError(f"{path} lists images, but there is no Annotations folder above it")
    if not (names := layout.names_in_list(path)):
        raise InputError(f"{path} lists no images")
    photographs = layout.photographs_by_name(folder, {})
    found = [photographs.get(name, "") for name in names]
    return Listing.of(folder, names, [f"{name}.xml" for name in names], found, bool(photographs))


def _whole(xyxy: Floats, width: int, height: int) -> Ints:
    """VOC's tools parse whole numbers, from 1 to the picture's size if that is known."""
    most = np.array([width or np.inf, height or np.inf])
    first = np.clip(np.rint(xyxy[:, :2]) + 1, 1, most)
    return np.hstack([first, np.clip(np.rint(xyxy[:, 2:]), first, most)]).astype(np.int64)


def _add_voc(root: Element, job: ExportJob, batch: ExportBatch, image: int, path: str) -> None:
    images, objects, names = batch.images, batch.objects.rows, list(job.class_ids)
    width, height = (side[image] * images.sized[image] for side in (images.width, images.height))
    nest(root, "size", width=width, height=height, depth=3)
    add(root, segmented=0, scene_type=images.scene_type[image] or None)
    rows = batch.rows_of(image)
    xyxy = objects.xyxy[rows.start : rows.stop]
    # A detection is for scoring, so it keeps its decimals.
    boxes = (_whole(xyxy, width, height) if batch.scores is None else xyxy + np.array([1, 1, 0, 0])).tolist()
    for place, row in enumerate(rows):
        element = nest(
            root,
            "object",
            name=names[objects.label[row]],
            pose="Unspecified",
            truncated=0,
            difficult=int(objects.difficult[row]),
            iscrowd=1 if objects.crowd[row] else None,
            id=None if objects.id[row] == str(place) else objects.id[row],
            score=score_text(batch, row),
        )
        nest(element, "bndbox", **dict(zip(CORNERS, boxes[place], strict=True)))
        job.notes["masks were left out: Pascal VOC's annotations hold only boxes"] += int(
            objects.masks.counts[row] > 0
        )
