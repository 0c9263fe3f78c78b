"""The detect stage. Results are kept by image, so only new and changed images are processed again."""

from __future__ import annotations

import hashlib
import logging
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from ctxdask.arrays import Bools, Ints
from ctxdask.detectors.protocol import Detector
from ctxdask.detectors.suite import DetectorSuite, detect_scenes
from ctxdask.errors import InputError, some
from ctxdask.formats.photographs import photograph_bytes
from ctxdask.runtime.parts import Part, Parts, code_digest
from ctxdask.runtime.run import Run
from ctxdask.scenes import Scenes
from ctxdask.splits import among
from ctxdask.stages.fit_detectors import FEW_IMAGES, picture_of
from ctxdask.stages.shards import Dataset, Shard, Summary
from ctxdask.store import bundles
from ctxdask.tables import Ragged, Table, offsets_of

log = logging.getLogger(__name__)

BATCH = 8
"""Pictures that a detector sees at once."""


@dataclass(frozen=True, eq=False)
class ImageHashes(Table):
    photograph: Ints
    """A hash of each photograph's bytes; 0 where there is none, or it cannot be read."""
    content: Ints
    """A hash of all that the image's result depends on."""


@dataclass(frozen=True, eq=False)
class Surveyed:
    dataset: Dataset
    keys: Sequence[ImageHashes]
    """For each shard."""


@dataclass(frozen=True, eq=False)
class _Found:
    content: Ints
    scenes: Scenes


def survey(run: Run, dataset: Dataset, skip_bad: bool) -> Surveyed:
    """Hash every photograph. With `skip_bad`, also decode it, so that no bad one is fitted on."""
    return Surveyed(dataset, dataset.each_image(run, "hash photographs", _keys, skip_bad, dataset.detected))


def _keys(scenes: Scenes, decode: bool, with_detections: bool) -> ImageHashes:
    keys = np.zeros((2, len(scenes)), np.uint64)
    images = scenes.images
    for image in np.flatnonzero(images.photograph != "").tolist():
        try:
            hashed = hashlib.sha256(photograph_bytes(images.photograph[image]))
            if decode:
                picture_of(scenes, image)
        except (OSError, ValueError):
            continue  # The detect stage tries again, and names the cause.
        keys[0, image] = int.from_bytes(hashed.digest()[:8])
        hashed.update(f"{images.width[image]} {images.height[image]} {images.sized[image]}".encode())
        for objects in (scenes.annotations, scenes.detections)[: 1 + with_detections]:
            rows = slice(*objects.offsets[image : image + 2])
            masks = objects.rows.masks[rows]
            hashed.update(
                b"|".join(array.tobytes() for array in (objects.rows.xyxy[rows], masks.offsets, masks.rows))
            )
        keys[1, image] = int.from_bytes(hashed.digest()[:8])
    return ImageHashes(*keys)


def find(
    run: Run, surveyed: Surveyed, detector: DetectorSuite | Detector, fitted_on: Ints, skip_bad: bool
) -> Dataset:
    """The dataset with the detector's output and each object's horizontality.

    A dataset that has detections keeps them, and an image of it may then lack a photograph. Images whose
    photographs are among `fitted_on` are marked as set aside.
    """
    dataset = surveyed.dataset
    renaming = dataset.class_file.renaming(detector.classes)
    if unmatched := [name for name, meant in renaming.items() if meant is None]:
        if len(unmatched) == len(renaming):
            raise InputError(
                f"none of the detector's classes ({some(unmatched)}) is one of {some(dataset.classes)}"
            )
        log.warning("The detector's classes that match none here are left out: %s", some(unmatched))
    prefix = "found-" + bundles.digest(code_digest(), _identity(detector), renaming)[:16]
    index = _Index.of(run, run.parts.named(prefix, _Found))
    batches = []
    for shard, keys in zip(dataset.shards, surveyed.keys, strict=True):
        missing = ~among(keys.content, index.content) & ((keys.content != 0) | (not dataset.detected))
        if missing.any():
            batches.append((shard.where(missing), keys.content[missing]))
    fresh = sum(len(content) for _, content in batches)
    log.info("Looking at %s photographs; %s need no new look", f"{fresh:,}", f"{len(dataset) - fresh:,}")
    if fresh > FEW_IMAGES or (fresh and not isinstance(detector, DetectorSuite)):
        run.use_cluster()
    failures = _detect_all(run, batches, detector, prefix)
    if failures and not skip_bad:
        listed = "\n  ".join(failures[:20]) + (
            f"\n  and {len(failures) - 20:,} more" if len(failures) > 20 else ""
        )
        raise InputError(
            f"detection failed on {len(failures):,} of {len(dataset):,} images. The other results are kept: "
            f"mend these, or pass --skip-bad, and run again.\n  {listed}"
        )
    for failure in failures:
        log.warning("Skipped %s", failure)
    if failures:
        log.warning("%s: images skipped: %d", dataset.location, len(failures))
    index = _Index.of(run, run.parts.named(prefix, _Found)) if batches else index
    jobs = [
        (shard, index.sources(keys.content), among(keys.photograph, fitted_on))
        for shard, keys in zip(dataset.shards, surveyed.keys, strict=True)
    ]
    run.keep(*(part for _, sources, _ in jobs for part, _, _ in sources))
    joined = [
        one for one in run.map("join results", _join, jobs, run.parts, dataset.detected) if one[1].images
    ]
    if not joined:
        raise InputError(f"no photograph of {dataset.location} could be used")
    run.keep(*(part for part, _ in joined))
    shards = tuple(Shard(part, summary.images, dataset.class_file) for part, summary in joined)
    return replace(
        dataset, shards=shards, summary=reduce(add, (summary for _, summary in joined)), detected=True
    )


def _identity(detector: DetectorSuite | Detector) -> object:
    """We cannot tell when a user's detector changes, so its results are reused only if it has a `version`."""
    if isinstance(detector, DetectorSuite):
        return detector
    return type(detector).__qualname__, detector.classes, str(getattr(detector, "version", uuid.uuid4()))


_Pending = tuple[Shard, Ints]
"""Images to detect on, and their content hashes."""
_StoredRows = tuple[Part[_Found], Ints, Ints]
"""A part, some of its rows, and the places in a shard that they fill."""


def _detect_all(
    run: Run, batches: Sequence[_Pending], detector: DetectorSuite | Detector, prefix: str
) -> list[str]:
    """Each failure, as `image: cause`. A batch that kills its workers is halved until the image is found."""

    def attempt(these: Sequence[_Pending]) -> list[list[str] | None]:
        return run.map("detect", _detect, these, detector, run.parts, prefix, on_crash=lambda: None)

    failures: list[str] = []
    while batches:
        outcomes = attempt(batches)
        failures += [failure for outcome in outcomes for failure in outcome or ()]
        crashed = [batch for batch, outcome in zip(batches, outcomes, strict=True) if outcome is None]
        batches = []
        for shard, content in crashed:
            if len(content) > 1:
                first = np.arange(len(content)) < len(content) // 2
                batches += [(shard.where(half), content[half]) for half in (first, ~first)]
                continue
            # Dask also blames tasks that only waited on the worker that died, so this one runs alone.
            [alone] = attempt([(shard, content)])
            failures += (
                [f"{shard.load().images.name[0]}: it kills the detector's process"]
                if alone is None
                else alone
            )
    return sorted(failures)


def _detect(batch: _Pending, detector: DetectorSuite | Detector, parts: Parts, prefix: str) -> list[str]:
    shard, content = batch
    scenes, renaming = shard.load(), shard.class_file.renaming(detector.classes)
    done: list[tuple[Ints, Scenes]] = []
    failures: list[str] = []

    def attempt(images: Ints) -> None:
        try:
            pictures = [picture_of(scenes, image) for image in images]
            done.append((content[images], detect_scenes(detector, scenes[images], pictures, renaming)))
        except Exception as error:
            if len(images) > 1:
                for image in images:
                    attempt(np.array([image]))
            else:
                cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
                failures.append(f"{scenes.images.name[images[0]]}: {cause}")

    for start in range(0, len(scenes), BATCH):
        attempt(np.arange(start, min(start + BATCH, len(scenes))))
    if done:
        parts.put(
            prefix,
            _Found(np.concatenate([keys for keys, _ in done]), Scenes.join([found for _, found in done])),
        )
    return failures


@dataclass(frozen=True, eq=False)
class _Index:
    """Where the result of each image lies, in order of content hash."""

    parts: Sequence[Part[_Found]]
    content: Ints
    part: Ints
    row: Ints

    @staticmethod
    def of(run: Run, parts: Sequence[Part[_Found]]) -> _Index:
        listed = run.map("index results", _content_of, parts) if parts else []
        content = Ragged(
            np.concatenate([np.empty(0, np.uint64), *listed]), offsets_of([len(one) for one in listed])
        )
        order = np.argsort(content.rows, kind="stable")
        return _Index(
            parts, content.rows[order], content.owner[order], order - content.offsets[content.owner[order]]
        )

    def sources(self, content: Ints) -> list[_StoredRows]:
        places = np.flatnonzero(among(content, self.content) & (content != 0))
        at = np.searchsorted(self.content, content[places])
        part = self.part[at]
        return [(self.parts[one], self.row[at[part == one]], places[part == one]) for one in np.unique(part)]


def _content_of(part: Part[_Found]) -> Ints:
    return part.load().content


def _join(
    job: tuple[Shard, Sequence[_StoredRows], Bools], parts: Parts, imported: bool
) -> tuple[Part[Scenes], Summary]:
    """Stored results supply the detections and horizontality; all else comes from the current dataset."""
    shard, sources, set_aside = job
    scenes = shard.load()
    scenes = replace(
        scenes, images=replace(scenes.images, set_aside=scenes.images.set_aside & imported | set_aside)
    )
    places = np.concatenate([np.empty(0, np.int64), *(places for _, _, places in sources)])
    found = Scenes.join([scenes[:0], *(part.load().scenes[rows] for part, rows, _ in sources)])[
        np.argsort(places)
    ]
    places.sort()
    if not imported:
        scenes, places = replace(scenes[places], detections=found.detections), np.arange(len(places))
    for kind in ("annotations", "detections"):
        objects = getattr(scenes, kind)
        horizontality = objects.rows.horizontality.copy()
        horizontality[objects.row_index(places)] = getattr(found, kind).rows.horizontality
        scenes = replace(scenes, **{kind: objects.with_columns(horizontality=horizontality)})
    return parts.put("scenes", scenes), Summary.of(scenes)
