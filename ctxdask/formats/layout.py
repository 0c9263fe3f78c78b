"""How a dataset's files lie in folders: which there are, what they are called, which belong together."""

from __future__ import annotations

import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import chain, islice, repeat
from typing import Any, cast

import numpy as np

from ctxdask import files
from ctxdask.arrays import TEXT, Strings
from ctxdask.formats import browse, named_splits
from ctxdask.formats.photographs import SUFFIXES, without_suffix
from ctxdask.formats.reading import Entry
from ctxdask.tables import Index, Table

PHOTOGRAPH_FOLDERS = ("Images", "images", "JPEGImages", "image_2", "images-optional")
_ANNOTATION_FOLDERS = frozenset({"annotations", "labels", "label_2", "ground-truth"})
_LAYOUT_FOLDERS = _ANNOTATION_FOLDERS | {name.lower() for name in PHOTOGRAPH_FOLDERS}
# Lists and notes. The name alone proves nothing: `train.txt` may label a train.
NOTES = re.compile(r"(classes|labels|train|val|valid|test|trainval|notes|licen[cs]e|readme.*)\.txt", re.I)
LARGEST_FRACTION = 4
"""Boxes may pass the edge, but a centre or a size beyond this is in pixels."""
_SAMPLES = 40
_HEAD_BYTES = 1 << 16

Folders = dict[str, list[str]]
"""The names of files, by their folder (`""` or `"a/b/"`) under some root."""


@dataclass(frozen=True, eq=False)
class FileTree:
    """The files under a folder, by their suffix in lower case and without its dot."""

    root: str
    by_suffix: dict[str, Folders]

    @staticmethod
    def scan(root: str) -> FileTree:
        found: dict[str, Folders] = {}
        for folder, names in browse.walk(root):
            for name in names:
                found.setdefault(name.rpartition(".")[2].lower(), {}).setdefault(folder, []).append(name)
        return FileTree(root, found)

    def with_suffix(self, *suffixes: str) -> Folders:
        joined: Folders = {}
        for suffix in suffixes:
            for folder, names in self.by_suffix.get(suffix[1:], {}).items():
                joined.setdefault(folder, []).extend(names)
        return joined

    @cached_property
    def photographs(self) -> Folders:
        return {folder: sorted(names) for folder, names in self.with_suffix(*SUFFIXES).items()}

    @cached_property
    def photograph_stems(self) -> set[str]:
        return {files.stem(path) for path in _each_path(self.photographs)}

    def fits_photographs(self, folders: Folders) -> bool:
        """There are some files, and one is named like a photograph if there are any of those."""
        stems = self.photograph_stems
        return any(not stems or files.stem(path) in stems for path in _each_path(folders))

    def sample(self, folders: Folders) -> list[str]:
        listed = paths(folders)
        return [f"{self.root}/{path}" for path in listed[:: len(listed) // _SAMPLES + 1]]

    def only(
        self, folders: Folders, wanted: Callable[[str], object], ask: Callable[[str], object] = bool
    ) -> Folders:
        """The files whose location is `wanted`. That is asked only of the names that pass `ask`."""
        kept = {
            folder: [name for name in names if not ask(name) or wanted(f"{self.root}/{folder}{name}")]
            for folder, names in folders.items()
        }
        return {folder: names for folder, names in kept.items() if names}


def head_of(location: str) -> bytes:
    """The start of a file, to look for ASCII in. Without zeros, that is alike in every Unicode encoding."""
    with files.naming(location), files.open_file(location) as stream:
        return stream.read(_HEAD_BYTES).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")


def first_line(location: str) -> bytes:
    return re.split(rb"[\r\n]", head_of(location), maxsplit=1)[0].strip()


def paths(folders: Folders) -> list[str]:
    return list(_each_path(folders))


def _each_path(folders: Folders) -> Iterator[str]:
    return (folder + name for folder, names in folders.items() for name in names)


def under(folders: Folders, name: str) -> Folders:
    """Only the files in folders of this name, if there are any."""
    return {
        folder: names for folder, names in folders.items() if name in folder.lower().split("/")
    } or folders


def _image_names(folders: Folders) -> Iterator[str]:
    """`Annotations/a/b.xml` and `Images/a/b.jpg` are both `a/b`."""
    for folder, file_names in folders.items():
        prefix = "".join(f"{part}/" for part in folder.split("/")[:-1] if part.lower() not in _LAYOUT_FOLDERS)
        yield from (unicodedata.normalize("NFC", prefix + name.rpartition(".")[0]) for name in file_names)


def plain_name(name: str) -> str:
    """The same for two files' names that differ only in how accents are spelled, or in the suffix's case."""
    stem, dot, suffix = unicodedata.normalize("NFC", name).rpartition(".")
    return stem + dot + suffix.lower()


def image_name(path: str) -> str:
    folder, slash, name = path.rpartition("/")
    return next(_image_names({folder + slash: [name]}))


def mirrors(folder: str, siblings: Iterable[str]) -> list[str]:
    """Where `folder` would be in the trees parallel to the annotation tree that holds it."""
    parts = folder.split("/")
    for place in reversed(range(len(parts))):
        if parts[place].lower() in _ANNOTATION_FOLDERS:
            return ["/".join([*parts[:place], sibling, *parts[place + 1 :]]) for sibling in siblings]
    return []


def photographs_by_name(root: str, inside: Folders) -> dict[str, str]:
    """The photographs under `root`, or else those in the tree parallel to it."""
    if not inside:
        root = next(filter(files.is_folder, mirrors(root, PHOTOGRAPH_FOLDERS)), "")
        inside = FileTree.scan(root).photographs if root else {}
    found = zip(_image_names(inside), paths(inside), strict=True)
    # Of two with one name, a JPEG is the photograph and a PNG its mask.
    return {
        name: f"{root}/{path}"
        for name, path in sorted(found, key=lambda pair: files.suffix(pair[1]) != ".png")
    }


def photographs_of_file(location: str) -> dict[str, str]:
    """The photograph of one annotation file, beside it or in a parallel tree, by its name."""
    folder, stem = posixpath.dirname(location), files.stem(location)
    with files.naming(folder):
        places = filter(files.is_folder, reversed([folder, *mirrors(folder, PHOTOGRAPH_FOLDERS)]))
        found = [
            f"{place}/{name}"
            for place in places
            for name in browse.children(place)[1]
            if without_suffix(name) == stem
        ]
    return {stem: found[-1]} if found else {}


def photographs_near(location: str, file_names: Sequence[str]) -> list[str]:
    """Look in the folders where COCO itself, CVAT, FiftyOne and Roboflow put photographs."""
    split = files.stem(location).rpartition("_")[2]
    near = [f"images/{split}", split, "images", "Images", "JPEGImages", "data", "."]
    candidates = [files.beside(location, up + folder) for up in ("", "../") for folder in near]

    @cache
    def names_in(folder: str) -> frozenset[str]:
        try:
            return frozenset(browse.children(folder)[1])
        except OSError:
            return frozenset()

    roots = [folder for folder in candidates if files.is_folder(folder)]

    @cache
    def places(written: str) -> list[str]:
        """A folder on the annotator's machine says nothing here, but its files may lie in a root."""
        foreign = written.startswith("/") or ":" in written
        return roots if foreign or not written else [files.beside(f"{root}/", written) for root in roots]

    def found(file_name: str) -> str:
        written, _, name = file_name.rpartition("/")
        return next((f"{folder}/{name}" for folder in places(written) if name in names_in(folder)), "")

    return [found(file_name) for file_name in file_names]


def read_split(location: str) -> list[str]:
    """The images of an `ImageSets` list. A class's own list ends each line with -1, 0 or 1."""
    browse.lister.get().need_all()
    with files.naming(location):
        lines = [line for line in map(files.forward, files.read_text(location).splitlines()) if line]
    rows = [line.rsplit(maxsplit=1) for line in lines]
    if all(len(row) == 2 and row[1] in ("-1", "0", "1") for row in rows):
        lines = [row[0] for row in rows]
    return sorted(set(lines))


def names_in_list(location: str) -> list[str]:
    return sorted({without_suffix(line).removesuffix(".xml") for line in read_split(location)})


def label_texts(tree: FileTree) -> Folders:
    """The text files that may be labels. Ultralytics saves what it predicts under `runs`."""
    texts = {at: names for at, names in tree.with_suffix(".txt").items() if "imagesets" not in at.lower()}
    return {at: names for at, names in texts.items() if "runs" not in at.split("/")} or texts


def find_photograph(entry: Entry, written: str) -> tuple[str, str]:
    """The photograph's name and location. A written name is often stale, so the file's own comes first."""
    name = posixpath.basename(files.forward(written))
    photograph = entry.photograph
    if photograph and name != posixpath.basename(photograph) and files.stem(name) == files.stem(photograph):
        photograph = next(filter(files.is_file, [files.beside(photograph, name)]), photograph)
    elif not photograph and name and entry.search:
        folder = posixpath.dirname(entry.location)
        places = (f"{place}/{name}" for place in (folder, *mirrors(folder, PHOTOGRAPH_FOLDERS)))
        photograph = next(filter(files.is_file, places), "")
    name = posixpath.basename(photograph) or name
    return name and posixpath.join(posixpath.dirname(entry.name), name), photograph


@dataclass(frozen=True, eq=False)
class Listing(Table):
    """Images in order of name, in arrays that stay small for a million of them."""

    root: str
    any_photographs: bool
    names: Strings
    annotations: Strings
    """Relative to `root`; empty for none."""
    photographs: Strings
    splits: Strings
    warning: str = field(default="", kw_only=True)
    """For the user, whom a worker's log does not reach."""

    @staticmethod
    def of(
        root: str,
        names: Iterable[str],
        annotations: Iterable[str],
        photographs: Iterable[str],
        any_photographs: bool,
        splits: Iterable[str] | None = None,
    ) -> Listing:
        """The columns go straight into arrays: as lists, a million names would take five times the memory."""
        with files.naming(f"a file name in {root}"):
            columns: list[Any] = [_strings(column) for column in (names, annotations, photographs)]
        splits = splits or named_splits.of_folders(columns[0]) or repeat("", len(columns[0]))
        listing = Listing(root, any_photographs, *[*columns, _strings(splits)]).in_order()
        repeated = np.flatnonzero(listing.names[1:] == listing.names[:-1])
        # Files that would share a name are known by their whole paths.
        for place in np.union1d(repeated, repeated + 1):
            listing.names[place] = listing.annotations[place] or listing.photographs[place][len(root) + 1 :]
        return listing.in_order() if len(repeated) else listing

    def in_order(self) -> Listing:
        return (
            self if (self.names[1:] >= self.names[:-1]).all() else self[np.argsort(self.names, kind="stable")]
        )

    @staticmethod
    def of_annotations(
        root: str, folders: Folders, photographs: dict[str, str], keep_unannotated: bool = False
    ) -> Listing:
        def own() -> Iterator[str]:
            """`a.jpg.txt` labels `a.jpg`, unless there is an `a.jpg.jpg`."""
            for name in _image_names(folders):
                long = keep_unannotated and name not in photographs and without_suffix(name) in photographs
                yield without_suffix(name) if long else name

        bare = sorted(photographs.keys() - own()) if keep_unannotated and photographs else []
        names, annotations = chain(own(), bare), chain(_each_path(folders), [""] * len(bare))
        found = (photographs.get(name, "") for name in chain(own(), bare))
        return Listing.of(root, names, annotations, found, bool(photographs))

    @staticmethod
    def of_photographs(root: str, folders: Folders) -> Listing:
        found = [f"{root}/{path}" for path in _each_path(folders)]
        return Listing.of(root, _image_names(folders), [""] * len(found), found, True)

    def with_image_sets(self, tree: FileTree) -> Listing:
        """Lists in `ImageSets` name the splits. Without a `train`, `trainval` is the training split."""
        lists = {
            name.lower().removesuffix(".txt"): f"{tree.root}/{folder}{name}"
            for folder, names in tree.with_suffix(".txt").items()
            if folder.lower() in ("imagesets/", "imagesets/main/")
            for name in names
        }
        named = {named_splits.usual_name(name): location for name, location in lists.items()}
        if "trainval" in lists:
            named.setdefault(named_splits.TRAINING, lists["trainval"])
        members = {name: names_in_list(named[name]) for name in sorted(filter(None, named))}
        # KITTI numbers the images of `testing`, which has no labels, from 0 again.
        if "training/label_2/" in tree.with_suffix(".txt"):
            members = {
                key: [f"training/{name}" for name in own] for key, own in members.items() if key != "test"
            }
        if not (splits := named_splits.joined(members)):
            return self
        found = [splits.get(name, "") for name in self.names.tolist()]
        return replace(self, splits=_strings(found)) if len(set(found)) > 1 else self

    def __getitem__(self, index: Index) -> Listing:
        columns = [
            column[index].copy() for column in (self.names, self.annotations, self.photographs, self.splits)
        ]
        return Listing(self.root, self.any_photographs, *columns)

    def __iter__(self) -> Iterator[Entry]:
        columns = (
            self.names.tolist(),
            self.annotations.tolist(),
            self.photographs.tolist(),
            self.splits.tolist(),
        )
        for name, annotation, photograph, split in zip(*columns, strict=True):
            yield Entry(
                name, annotation and f"{self.root}/{annotation}", photograph, self.any_photographs, split
            )


def _strings(values: Iterable[str]) -> Strings:
    """In batches, since `np.fromiter` corrupts long strings of this type."""
    remaining = iter(values)
    batches = iter(lambda: list(islice(remaining, 50_000)), [])
    return cast(Strings, np.concatenate([np.empty(0, TEXT), *(np.array(batch, TEXT) for batch in batches)]))
