"""A text file an image, with a class name and a box in pixels in each row: KITTI's, and the mAP tool's."""

import math
from typing import ClassVar

from ctxdask import files
from ctxdask.errors import InputError
from ctxdask.formats import layout
from ctxdask.formats.base import Format
from ctxdask.formats.class_file import ANY_CLASS, class_name
from ctxdask.formats.layout import FileTree, Folders, find_photograph
from ctxdask.formats.reading import NUMBER, Entry, Picture, Shape, ordered_box, plain_numbers


class _PixelText(Format):
    suffixes = (".txt",)
    folder: ClassVar[str]
    """Where the labels lie, among other text files."""
    row: ClassVar[str]

    def recognises(self, location: str) -> bool:
        try:
            shape = self._shape(layout.first_line(location).decode(errors="replace"))
        except ValueError:
            return False
        # A name before four fractions is a YOLO row gone wrong.
        return shape is not None and max(shape.xyxy) > layout.LARGEST_FRACTION

    def candidates(self, tree: FileTree) -> Folders:
        texts = layout.under(layout.under(layout.label_texts(tree), self.folder), "labels")
        return tree.only(texts, self.recognises, ask=layout.NOTES.fullmatch)

    def read_picture(self, entry: Entry) -> Picture:
        shapes = []
        for number, line in enumerate(files.read_text(entry.location).splitlines(), 1):
            if shape := self._shape(line):
                shapes.append(shape)
            elif line.strip():
                raise InputError(f"line {number} is not `{self.row}`")
        return Picture(entry.name, shapes, *find_photograph(entry, ""))

    def _shape(self, line: str) -> Shape | None:
        """None for a row of another layout."""
        raise NotImplementedError


def _parts(line: str, counts: tuple[int, ...]) -> tuple[str, list[float]] | None:
    """A name, which may have spaces, and one of so many numbers."""
    words = plain_numbers(line).split()
    numbers = next((at for at, word in enumerate(reversed(words)) if not NUMBER.fullmatch(word)), 0)
    if numbers not in counts:
        return None
    return class_name(" ".join(words[:-numbers])), list(map(float, words[-numbers:]))


class Kitti(_PixelText):
    folder = "label_2"
    row = "type truncated occluded alpha left top right bottom, seven more numbers, and any score"

    def _shape(self, line: str) -> Shape | None:
        if (parts := _parts(line, (14, 15))) is None:
            return None
        name, values = parts
        ignored = name.lower() == "dontcare"
        score = values[14] if len(values) > 14 else math.nan
        return Shape(ANY_CLASS if ignored else name, ordered_box(*values[3:7]), crowd=ignored, score=score)


class MapText(_PixelText):
    """Its detections look like VOC's results, so `voc_results` reads them."""

    folder = "ground-truth"
    row = "name left top right bottom [difficult]"

    def _shape(self, line: str) -> Shape | None:
        plain = line.rstrip().removesuffix("difficult")
        if (parts := _parts(plain, (4,))) is None:
            return None
        return Shape(parts[0], ordered_box(*parts[1]), difficult=plain != line.rstrip())
