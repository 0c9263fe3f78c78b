"""The group stage: tasks sign the images, the driver links near-copies, and the shards learn their groups."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ctxdask.arrays import TEXT, Bools, Ints
from ctxdask.errors import InputError, some
from ctxdask.formats.photographs import thumbnail
from ctxdask.grouping.groups import Groups, find_groups, repeats
from ctxdask.grouping.signatures import HASH_WORDS, THUMBNAIL, Signatures, perceptual_hash
from ctxdask.runtime.run import Run
from ctxdask.scenes import Images
from ctxdask.stages.shards import Dataset, Grouping, Shard
from ctxdask.tables import concat

log = logging.getLogger(__name__)


def group(run: Run, data: Dataset, group_by: str | None = None, *, photographs: bool = True) -> Dataset:
    """The dataset with its groups. Where nothing is scored, `photographs` need not be looked at."""
    try:
        pattern = None if group_by is None else re.compile(group_by)
    except re.error as error:
        raise InputError(f"--group-by {group_by} is not a regular expression: {error}") from None
    signatures = run.stage("group", _sign, run, data, pattern, photographs)
    if pattern and not signatures.chosen.any():
        raise InputError(f"--group-by {group_by} matches no image's name: {some(signatures.name.tolist())}")
    groups = run.stage("group", find_groups, signatures)
    data = _with_groups(data, Grouping(signatures, pattern, groups.links), signatures, groups)
    sizes = np.bincount(groups.leader)
    log.info(
        "%s images are in %s groups%s",
        f"{len(data):,}",
        f"{np.count_nonzero(sizes):,}",
        f", of up to {sizes.max():,}" if sizes.max(initial=0) > 1 else ": none is a near-copy of another",
    )
    return data


def apart(run: Run, others: Dataset, *scored: Dataset) -> Dataset:
    """`others` with their groups, but for the images that share a group with one of the grouped `scored`."""
    ours, pattern = concat([one.grouped.signatures for one in scored]), scored[0].grouped.pattern
    theirs = run.stage("group", _sign, run, others, pattern, bool(ours.picture.any()))
    both = concat([ours, theirs])
    groups = run.stage("group", find_groups, both)
    others = _with_groups(others, Grouping(theirs, pattern, None), both, groups)
    return others.only(~repeats(both, groups, len(ours)))


def _with_groups(data: Dataset, grouping: Grouping, signatures: Signatures, groups: Groups) -> Dataset:
    """The dataset's images are the last of `signatures`."""
    rows = np.arange(len(signatures) - len(data), len(signatures))
    names, shared = np.zeros(len(rows), TEXT), (np.bincount(groups.leader)[groups.leader] > 1)[rows]
    names[shared] = signatures.name[groups.leader[rows[shared]]]
    shards = zip(data.shards, data.by_shard(names), data.by_shard(groups.redundant[rows]), strict=True)
    return replace(
        data, shards=tuple(replace(shard, groups=(own, spare)) for shard, own, spare in shards), grouping=grouping
    )


def _sign(run: Run, data: Dataset, pattern: re.Pattern[str] | None, photographs: bool) -> Signatures:
    signed: Sequence[Signatures] = run.map("sign images", _signatures, data.shards, pattern, photographs)
    return concat(signed)


def _signatures(shard: Shard, pattern: re.Pattern[str] | None, photographs: bool) -> Signatures:
    scenes = shard.as_written()
    pictures = _pictures(scenes.images) if photographs else None
    return Signatures.of(scenes, pattern, pictures, shard.class_file.apply(scenes))


def _pictures(images: Images) -> Ints:
    hashes = np.zeros((len(images), HASH_WORDS), np.uint64)
    for image in np.flatnonzero(images.photograph != "").tolist():
        # Imported detections need no photograph, and the detect stage names one that it cannot read.
        with suppress(OSError, ValueError):
            hashes[image] = perceptual_hash(thumbnail(images.photograph[image], THUMBNAIL))
    return hashes
