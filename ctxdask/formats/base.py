"""What a format declares, and a dataset as the list of its files."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

from ctxdask import files
from ctxdask.errors import InputError
from ctxdask.files import Spread
from ctxdask.formats import layout, named_splits, undo
from ctxdask.formats.detection_files import DetectionFile, scored_annotations
from ctxdask.formats.further import Kinds
from ctxdask.formats.layout import FileTree, Folders, Listing
from ctxdask.formats.reading import Entry, ParsedScenes, Picture, assemble, read_each
from ctxdask.formats.vocabulary import Vocabulary
from ctxdask.formats.writing import ExportJob

BYTES_A_CHUNK = 8 << 20
_SAMPLES = 32

Results = Callable[[bool, Kinds], DetectionFile]
"""Reads a detector's output, or a piece of it. The flag undoes what `relabel` did, since a model corrects the
detector's output and not its own. The kinds, if any, are those of the whole file."""


@dataclass(frozen=True)
class WholeResults:
    read: Callable[[], DetectionFile]
    dataset: DatasetFiles | None = None
    """If it is a dataset whose objects have scores."""

    def __call__(self, original: bool, kinds: Kinds) -> DetectionFile:
        file = self.read()
        with files.naming(file.location):
            return undo.original_table(file) if original and undo.DETECTOR_SCORE in file.data else file


@dataclass(frozen=True)
class Format:
    """Base of the formats in `registry.FORMATS`.

    A dataset with a file for each image needs `suffixes`, `recognises` and `read_picture`. Results need
    `result_files` and `read_results`, and an export needs `write`. The rest have defaults.
    """

    name: str
    suffixes: ClassVar[tuple[str, ...]] = ()
    one_file: ClassVar[str] = ""
    """If one file holds a whole dataset, its name in an export."""
    free_text: ClassVar[bool] = False
    """Annotators type the class names, so case and modifiers make no new class."""
    last_resort: ClassVar[bool] = False
    """Such files often lie among other annotations, so only `presumes` takes a folder for this format."""

    def recognises(self, location: str) -> bool:
        """Whether the content of a file with one of `suffixes` shows this format."""
        return False

    def lists_images(self, location: str) -> bool:
        """Whether a file is this format's index to other files, such as a split. `open_file` then gets it."""
        return False

    def candidates(self, tree: FileTree) -> Folders:
        """The files that could be annotations, quickly. A sample of them is shown to `recognises`."""
        return tree.with_suffix(*self.suffixes)

    def presumes(self, tree: FileTree, candidates: Folders) -> bool:
        """Whether to take the folder when no file is recognised, since all are empty or damaged."""
        return False

    def select(self, tree: FileTree, candidates: Folders) -> Folders:
        """The files to read, once the format is settled."""
        return tree.only(candidates, self.recognises) if self.one_file else candidates

    def open_folder(self, tree: FileTree, candidates: Folders) -> DatasetFiles:
        if not (folders := self.select(tree, candidates)):
            raise InputError(f"{tree.root}: found no {self.name} files")
        if not self.one_file:
            return DatasetFiles(self, self.list_images(tree, folders))
        listed = layout.paths(folders)
        splits = list(map(named_splits.of_file, listed))
        if len(listed) > 1 and all(splits) and len(set(splits)) == len(listed):
            return DatasetFiles(
                self, Listing.of(tree.root, splits, listed, [""] * len(listed), False, splits)
            )
        if len(listed) > 1:
            raise InputError(
                f"{tree.root} holds several {self.name} files ({', '.join(listed[:5])}); name one of them"
            )
        return self.open_file(f"{tree.root}/{listed[0]}")

    def list_images(self, tree: FileTree, folders: Folders) -> Listing:
        return Listing.of_annotations(
            tree.root, folders, layout.photographs_by_name(tree.root, tree.photographs)
        ).with_image_sets(tree)

    def open_file(self, location: str) -> DatasetFiles:
        folder, name = posixpath.split(location)
        if self.one_file:
            return DatasetFiles(self, Listing.of(folder, [name], [name], [""], False))
        listing = Listing.of_annotations(folder, {"": [name]}, layout.photographs_of_file(location))
        return DatasetFiles(self, replace(listing, any_photographs=True))

    def read_picture(self, entry: Entry) -> Picture:
        raise NotImplementedError

    def read_file(self, entry: Entry) -> ParsedScenes:
        """All the images of a format with `one_file`."""
        raise NotImplementedError

    def read(self, root: str, entries: Sequence[Entry]) -> ParsedScenes:
        """Several images' files at once, or with `one_file` a file for each split."""
        if self.one_file:
            return ParsedScenes.join([self.read_file(entry).as_split(entry.split) for entry in entries])
        pictures = files.map_near(self.read_picture, entries, root)
        for picture, entry in zip(pictures, entries, strict=True):
            picture.split = entry.split
        return assemble(pictures, Vocabulary(free_text=self.free_text))

    def read_scored(
        self, location: str, dataset: DatasetFiles, skip_bad: bool, keypoints: int
    ) -> DetectionFile:
        """A dataset whose objects have scores, as detections. `keypoints` are those of the `Vocabulary`."""
        return scored_annotations(location, dataset.read_all(skip_bad))

    def result_files(self, location: str, listed: Sequence[str]) -> list[str]:
        """Which of `listed` are this format's results. They are the file `location`, or the files in it."""
        raise NotImplementedError

    def read_results(self, location: str, parts: Sequence[str], skip_bad: bool) -> DetectionFile:
        raise NotImplementedError

    def open_results(
        self, location: str, parts: Sequence[str], skip_bad: bool, spread: Spread | None
    ) -> Sequence[Results]:
        """Pieces that tasks can read, in order; only one without a way to `spread` tasks."""
        return [WholeResults(partial(self.read_results, location, parts, skip_bad))]

    def write(self, job: ExportJob) -> None:
        """Write the job's batches into its folder, with the same bytes each time."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class DatasetFiles:
    """A dataset, or a chunk of one. It is small, and can be sent to a worker to be read there."""

    format: Format
    listing: Listing

    def chunks(self, size: int) -> Iterator[DatasetFiles]:
        """Pieces of at most `size` files, and fewer where those are large, in order of name."""
        size = 1 if self.format.one_file else min(size, int(BYTES_A_CHUNK // (self._mean_bytes() + 1)) + 1)
        for start in range(0, len(self.listing), size):
            yield replace(self, listing=self.listing[start : start + size])

    def _mean_bytes(self) -> float:
        """From a sample. A file that is missing is for `read` to report."""
        sample = self.listing[:: len(self.listing) // _SAMPLES + 1]

        def size(entry: Entry) -> int:
            with suppress(OSError):
                return files.size(entry.location) if entry.location else 0
            return 0

        return sum(files.map_near(size, list(sample), sample.root)) / max(len(sample), 1)

    def read(self, skip_bad: bool = False) -> ParsedScenes:
        return read_each(list(self.listing), self._read_entries, skip_bad and not self.format.one_file)

    def read_all(self, skip_bad: bool = False) -> ParsedScenes:
        return ParsedScenes.join([chunk.read(skip_bad) for chunk in self.chunks(2000)])

    def _read_entries(self, entries: Sequence[Entry]) -> ParsedScenes:
        # Only the failure of a lone file reaches the user, so the first file is the one to name.
        location = entries[0].location if entries else "no files"
        with files.naming(location) if location or len(entries) > 1 else nullcontext():
            return self.format.read(self.listing.root, entries)
