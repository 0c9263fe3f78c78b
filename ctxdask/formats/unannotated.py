"""Photographs without annotations, as a dataset."""

import posixpath

from ctxdask.errors import InputError
from ctxdask.formats.base import DatasetFiles, Format
from ctxdask.formats.detection_files import DetectionFile
from ctxdask.formats.layout import FileTree, Folders, Listing, find_photograph
from ctxdask.formats.photographs import SUFFIXES
from ctxdask.formats.reading import Entry, Picture


class Photographs(Format):
    suffixes = SUFFIXES

    def presumes(self, tree: FileTree, candidates: Folders) -> bool:
        return bool(candidates)

    def list_images(self, tree: FileTree, folders: Folders) -> Listing:
        return Listing.of_photographs(tree.root, folders)

    def open_file(self, location: str) -> DatasetFiles:
        folder, name = posixpath.split(location)
        return DatasetFiles(self, Listing.of_photographs(folder, {"": [name]}))

    def read_picture(self, entry: Entry) -> Picture:
        return Picture(entry.name, [], *find_photograph(entry, ""))

    def read_scored(
        self, location: str, dataset: DatasetFiles, skip_bad: bool, keypoints: int
    ) -> DetectionFile:
        raise InputError(f"{location} holds photographs, and no detections")
