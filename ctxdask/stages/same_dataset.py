"""Whether a store holds the dataset that is about to replace it, though that may have moved or grown."""

import posixpath

import numpy as np

from ctxdask import files, splits
from ctxdask.arrays import Ints, Strings
from ctxdask.files import Location
from ctxdask.grouping.signatures import Signatures
from ctxdask.ownership.target import refuse
from ctxdask.runtime.run import Run
from ctxdask.scenes import Scenes
from ctxdask.stages.groups import sign
from ctxdask.stages.shards import Dataset, Shard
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
    bare_names, fingerprints = _names(bare), Signatures.of(stored).fingerprints
    met = run.map("identify images", _meet, data.shards, bare_names, splits.sorted_union([fingerprints]))
    names, photographs, known = map(np.concatenate, zip(*met, strict=True))
    _, theirs, ours = np.intersect1d(bare_names, names, return_indices=True)
    # Cameras reuse names, so an image without annotations is known by its photograph, while that is there.
    pairs = list(zip(bare.images.photograph[theirs], photographs[ours], strict=True))[:PHOTOGRAPHS_COMPARED]
    differ = sum(
        bool(old and new) and files.is_file(old) and files.size(old) != files.size(new) for old, new in pairs
    )
    found = splits.among(fingerprints, splits.sorted_union([known])).sum()
    if 2 * (found + len(theirs) * (2 * differ <= len(pairs))) < len(stored):
        refuse(str(location), f"is the store of another dataset, {origin}")


def _names(scenes: Scenes) -> Ints:
    return splits.stable_hash(map(posixpath.basename, scenes.images.name.tolist()))


def _meet(shard: Shard, names: Ints, fingerprints: Ints) -> tuple[Ints, Strings, Ints]:
    """Those of the `names` that it has, with their photographs, and those of the `fingerprints`."""
    scenes, own = shard.as_written(), sign(shard).fingerprints.ravel()
    shared = np.isin(own_names := _names(scenes), names)
    return own_names[shared], scenes.images.photograph[shared], own[splits.among(own, fingerprints)]
