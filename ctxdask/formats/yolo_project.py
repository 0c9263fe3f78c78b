"""The images that a YOLO `data.yaml` or a list of photographs names, found as Ultralytics finds them."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from ctxdask import files
from ctxdask.errors import InputError
from ctxdask.formats import browse, layout, named_splits
from ctxdask.formats.class_file import parse_yaml
from ctxdask.formats.layout import FileTree, Listing
from ctxdask.formats.photographs import SUFFIXES

MADE_UP = "split_by_ctxdask"
"""The key of an export whose dataset had no splits, which Ultralytics cannot do without."""
SPLIT_KEYS = ("train", "val", "valid", "validation", "test")
_NOTHING = ("", "null", "~", "None")

Found = tuple[str, str]
"""An image's label file and its photograph. One of them may be empty."""


def list_project(location: str, every_label: bool = False) -> Listing | None:
    """The images of a `data.yaml`'s splits; None if it names no split.

    Where a folder has photographs, a label file without one is no image, unless `every_label` is wanted.
    """
    with files.naming(location):
        document = parse_yaml(location)
        document = document if isinstance(document, dict) else {}
        path = msgspec.convert(document.get("path", ""), str)
        keys = msgspec.convert({key: document.get(key, "") for key in SPLIT_KEYS}, dict[str, str | list[str]])
    finder = _Finder(_bases(location, "" if path in _NOTHING else files.forward(path)), every_label)
    members: dict[str, list[Found]] = {}
    missing = []
    for key, value in keys.items():
        for written in [value] if isinstance(value, str) else value:
            if written in _NOTHING:
                continue
            if found := finder.images(files.forward(written)):
                members.setdefault(named_splits.usual_name(key), []).extend(found)
            else:
                missing.append(f"`{key}: {written}`")
    warning = f"{location}: found no images or labels at {' or '.join(missing)}" if missing else ""
    if missing and not members:
        raise InputError(warning)
    if members and MADE_UP in document:
        members = {"": [image for own in members.values() for image in own]}
    return replace(_listing(finder.bases, members), warning=warning) if members else None


def list_photographs(location: str) -> Listing:
    """Darknet's `train.txt`: paths of photographs, often those of another machine."""
    finder = _Finder([posixpath.dirname(location)])
    return _listing(finder.bases, {"": finder.listed_in(location)})


def _bases(location: str, path: str) -> list[str]:
    """Where the splits' paths may start. A relative `path` is from the working folder, or from `datasets`."""
    here = [files.absolute(path)] if path and files.is_local(location) and ":" not in path else []
    beside = [] if _is_absolute(path) else [files.beside(location, path)]
    others = (".", f"datasets/{path}", posixpath.basename(path.rstrip("/")))
    places = [*beside, *here, *(files.beside(location, other) for other in others)]
    return list(filter(files.is_folder, dict.fromkeys(places)))


def _is_absolute(path: str) -> bool:
    return bool(re.match(r"/|~|[A-Za-z]:", path))


def label_folders(folder: str) -> list[str]:
    """The last `images` of a path becomes `labels`. Without one, labels lie beside their photographs."""
    parts = folder.split("/")
    places = [place for place, part in enumerate(parts) if part in layout.PHOTOGRAPH_FOLDERS][-1:]
    return [*("/".join([*parts[:at], "labels", *parts[at + 1 :]]) for at in places), folder]


@dataclass
class _Finder:
    bases: Sequence[str]
    every_label: bool = False
    _listed: dict[str, dict[str, str]] = field(default_factory=dict)

    def images(self, written: str) -> list[Found]:
        for place in _places(written, self.bases):
            if files.is_file(place):
                return self.listed_in(place) if files.suffix(place) not in SUFFIXES else [self._image(place)]
            if found := self._in_folder(place):
                return found
        return []

    def listed_in(self, location: str) -> list[Found]:
        bases, found = [posixpath.dirname(location), *self.bases], []
        folders: dict[str, list[str]] = {}
        for line in layout.read_split(location):
            written, _, name = line.rpartition("/")
            if written not in folders:
                places = [*_places(written, bases), *bases, *(f"{base}/images" for base in bases)]
                folders[written] = [one for one in places if any(map(files.is_folder, label_folders(one)))]
            image = next(filter(any, (self._image(f"{folder}/{name}") for folder in folders[written])), None)
            if image is None:
                raise InputError(f"{location} lists {line}, which has no labels and no photograph here")
            found.append(image)
        return found

    def _in_folder(self, folder: str) -> list[Found]:
        trees = [FileTree.scan(folder)] if files.is_folder(folder) else []
        found = [self._image(f"{folder}/{path}") for tree in trees for path in layout.paths(tree.photographs)]
        if found and not self.every_label:
            return found
        trees += map(FileTree.scan, filter(files.is_folder, label_folders(folder)[:-1]))
        labels = {f"{tree.root}/{path}" for tree in trees for path in layout.paths(tree.with_suffix(".txt"))}
        others = sorted(labels.difference(label for label, _ in found))
        return found + [
            (label, "") for label in others if not layout.NOTES.fullmatch(posixpath.basename(label))
        ]

    def _image(self, photograph: str) -> Found:
        folder, _, name = photograph.rpartition("/")
        names = [layout.plain_name(f"{stem}.txt") for stem in (name.rpartition(".")[0], name)]
        labels = (self._files(place).get(label) for place in label_folders(folder) for label in names)
        return next(filter(None, labels), ""), self._files(folder).get(layout.plain_name(name), "")

    def _files(self, folder: str) -> dict[str, str]:
        """One listing of a folder costs far less than a question for each file."""
        if folder not in self._listed:
            with files.naming(folder):
                names = browse.children(folder)[1] if files.is_folder(folder) else []
            self._listed[folder] = {layout.plain_name(name): f"{folder}/{name}" for name in names}
        return self._listed[folder]


def _places(written: str, bases: Sequence[str]) -> Iterator[str]:
    """Where a written path may be: as it stands, and then without more and more of its start.

    That finds the paths of another machine, and Roboflow's `../train/images` beside the YAML file.
    """
    if not _is_absolute(written):
        yield from (files.beside(f"{base}/", written) for base in bases)
    elif files.is_local(bases[0]) and ":" not in written:
        yield files.absolute(written)
    parts = [part for part in written.split("/") if part]
    for start in range(not _is_absolute(written), len(parts)):
        yield from (files.beside(f"{base}/", "/".join(parts[start:])) for base in bases)
        # Without `test`, a missing `test/images` would become all the `images`.
        if named_splits.usual_name(parts[start]):
            return


def _listing(bases: Sequence[str], members: dict[str, list[Found]]) -> Listing:
    images = {
        photograph or label: (label, photograph) for one in members.values() for label, photograph in one
    }
    splits = named_splits.joined({name: (two or one for one, two in own) for name, own in members.items()})
    paths = [path for found in images.values() for path in found if path]
    shared = posixpath.commonprefix(paths).rpartition("/")[0]
    root = next((base for base in bases if f"{shared}/".startswith(f"{base}/")), shared)
    start = len(root) + 1
    return Listing.of(
        root,
        (layout.image_name(path[start:]) for path in images),
        (label[start:] for label, _ in images.values()),
        (photograph for _, photograph in images.values()),
        any(photograph for _, photograph in images.values()),
        map(splits.__getitem__, images),
    )
