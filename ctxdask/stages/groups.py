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
from ctxdask.splits import among, held_out
from ctxdask.stages.shards import Dataset, Grouping, Shard
from ctxdask.tables import concat

log = logging.getLogger(__name__)


def group(run: Run, data: Dataset, group_by: str | None = None, *, photographs: bool = True) -> Dataset:
    """The dataset with its groups. Where nothing is scored, `photographs` need not be looked at."""
    try:
        pattern = None if group_by is None else re.compile(group_by)
    except re.error as error:
        raise InputError(f"--group-by {group_by} is not a regular expression: {error}") from None
    data = run.stage("group", _grouped, run, data, pattern, photographs)
    if pattern and not (signatures := data.grouped.signatures).chosen.any():
        raise InputError(f"--group-by {group_by} matches no image's name: {some(signatures.name.tolist())}")
    return data


def _grouped(run: Run, data: Dataset, pattern: re.Pattern[str] | None, photographs: bool) -> Dataset:
    signatures = sign(run, data, pattern, photographs)
    groups = find_groups(signatures)
    data = _with_groups(data, signatures, groups, pattern)
    largest = np.bincount(groups.leader).max(initial=0)
    log.info(
        "%s images are in %s groups%s",
        f"{len(data):,}",
        f"{data.grouped.count:,}",
        f", of up to {largest:,}" if largest > 1 else ": none is a near-copy of another",
    )
    return replace(data, grouping=replace(data.grouped, links=groups.links))


def apart(run: Run, others: Dataset, *scored: Dataset) -> Dataset:
    """`others` with their groups, but for the images that share a group with one of the grouped `scored`."""
    grouped, repeated = with_repeats(run, others, *scored)
    return grouped.only(~repeated)


def with_repeats(run: Run, others: Dataset, *scored: Dataset) -> tuple[Dataset, Bools]:
    ours, pattern = concat([one.grouped.signatures for one in scored]), scored[0].grouped.pattern
    theirs = (
        others.grouping.signatures
        if others.grouping
        else sign(run, others, pattern, bool(ours.picture.any()))
    )
    both = concat([ours, theirs])
    groups = find_groups(both)
    return _with_groups(others, both, groups, pattern), repeats(both, groups, len(ours))


def apart_from_test(run: Run, data: Dataset, tested: Dataset) -> tuple[Dataset, Dataset]:
    """The training images that share no group with a test image, and the test set with its groups."""
    tested = _grouped(run, tested, data.grouped.pattern, True)
    training = apart(run, data, tested)
    if not len(training):
        raise InputError("every training image is in the test set too, or is a near-copy of one there")
    if shared := len(data) - len(training):
        log.warning(
            "%s images are in the test set too, or share a group with one, and are left out of training",
            f"{shared:,}",
        )
    return training, tested


def hold_out(run: Run, data: Dataset, seen: Ints) -> tuple[Dataset, Dataset, bool]:
    """The images to train on, those held out, and whether these are new to a model that has `seen` some.

    A group that has grown to take in a seen image is trained on, whatever its key now says.
    """
    held = np.concatenate(data.each_image(run, "hold images out", lambda scenes: held_out(scenes.images)))
    label, signatures = data.grouped.label, data.grouped.signatures
    known = among(signatures.key, seen) | among(signatures.fingerprints, seen)
    unseen = held & ~np.isin(label, label[known])
    fair = bool(4 * unseen.sum() > held.sum())
    held = unseen if fair else held
    if held.all() or not held.any():
        raise InputError(f"{data.location} has too few images, or groups of them, to hold a fifth out")
    return data.only(~held).summarised(run), data.only(held).summarised(run), fair


def _with_groups(
    data: Dataset, signatures: Signatures, groups: Groups, pattern: re.Pattern[str] | None
) -> Dataset:
    """The dataset's images are the last of `signatures`."""
    rows = np.arange(len(signatures) - len(data), len(signatures))
    names, shared = np.zeros(len(rows), TEXT), (np.bincount(groups.leader)[groups.leader] > 1)[rows]
    names[shared] = signatures.name[groups.leader[rows[shared]]]
    shards = zip(data.shards, data.by_shard(names), data.by_shard(groups.redundant[rows]), strict=True)
    return replace(
        data,
        shards=tuple(replace(shard, groups=(own, spare)) for shard, own, spare in shards),
        grouping=Grouping(signatures[len(signatures) - len(data) :], groups.leader[rows], pattern),
    )


def sign(
    run: Run, data: Dataset, pattern: re.Pattern[str] | None = None, photographs: bool = False
) -> Signatures:
    signed: Sequence[Signatures] = run.map("sign images", _signatures, data.shards, pattern, photographs)
    return concat(signed)


def _signatures(shard: Shard, pattern: re.Pattern[str] | None, photographs: bool) -> Signatures:
    scenes = shard.as_written()
    pictures = picture_hashes(scenes.images) if photographs else None
    reduced = None if scenes.classes == shard.class_file.names else shard.class_file.apply(scenes)
    return Signatures.of(scenes, pattern, pictures, reduced)


def picture_hashes(images: Images) -> Ints:
    hashes = np.zeros((len(images), HASH_WORDS), np.uint64)
    for image in np.flatnonzero(images.photograph != "").tolist():
        # Imported detections need no photograph, and the detect stage names one that it cannot read.
        with suppress(OSError, ValueError):
            hashes[image] = perceptual_hash(thumbnail(images.photograph[image], THUMBNAIL))
    return hashes
