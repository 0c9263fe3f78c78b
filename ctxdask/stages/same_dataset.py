"""Whether a store holds the dataset that is about to replace it, though that may have moved or grown."""

import posixpath

import numpy as np

from ctxdask import files, splits
from ctxdask.arrays import Ints
from ctxdask.files import Location
from ctxdask.grouping.signatures import Signatures
from ctxdask.ownership.target import refuse
from ctxdask.runtime.run import Run
from ctxdask.scenes import Scenes
from ctxdask.stages.groups import sign
from ctxdask.stages.shards import Dataset
from ctxdask.store.manifest import is_store, parse_root, root_bytes
from ctxdask.store.reader import Store

IMAGES_COMPARED = 2048
PHOTOGRAPHS_COMPARED = 16


def check_store_is_of(run: Run, location: Location, data: Dataset) -> None:
    """Refuse the store, unless it was read from the same place or most of its images are in `data`."""
    if not is_store(location):
        return
    manifest, _ = parse_root(location, root_bytes(location))
    origin = manifest.made_by.get("dataset", location)
    if not manifest.complete or files.resolved(data.location) in map(files.resolved, (location, origin)):
        return
    stored = Store(location).scenes(0, IMAGES_COMPARED)
    bare = stored[stored.annotations.counts == 0]
    names, photographs = map(
        np.concatenate, zip(*data.each_image(run, "identify images", _named), strict=True)
    )
    _, theirs, ours = np.intersect1d(_named(bare)[0], names, return_indices=True)
    # Cameras reuse names, so an image without annotations is known by its photograph, while that is there.
    pairs = list(zip(bare.images.photograph[theirs], photographs[ours], strict=True))[:PHOTOGRAPHS_COMPARED]
    differ = sum(
        bool(old and new) and files.is_file(old) and files.size(old) != files.size(new) for old, new in pairs
    )
    known = splits.sorted_union([sign(run, data).fingerprints])
    found = splits.among(Signatures.of(stored).fingerprints, known).sum()
    if 2 * (found + len(theirs) * (2 * differ <= len(pairs))) < len(stored):
        refuse(str(location), f"is the store of another dataset, {origin}")


def _named(scenes: Scenes) -> tuple[Ints, np.ndarray]:
    images = scenes.images
    return splits.stable_hash(map(posixpath.basename, images.name.tolist())), images.photograph
