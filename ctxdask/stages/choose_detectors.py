"""Which detectors a command runs, and which images they may be fitted on."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ctxdask.arrays import Ints
from ctxdask.correction.fusion.order import check_count
from ctxdask.detectors.protocol import Detector
from ctxdask.detectors.suite import DetectorSuite
from ctxdask.errors import InputError
from ctxdask.files import Location
from ctxdask.formats.class_file import ClassFile
from ctxdask.maps.search import GuidedSuite
from ctxdask.model.trained import FittedDetectors, Model
from ctxdask.options import Several, TrainOptions
from ctxdask.runtime.run import Run
from ctxdask.splits import among, for_detectors, sorted_union
from ctxdask.stages.detect import Surveyed, find, survey
from ctxdask.stages.fit_detectors import fit_detectors
from ctxdask.stages.groups import with_repeats
from ctxdask.stages.ingest import Reader
from ctxdask.stages.shards import Dataset, Shard

log = logging.getLogger(__name__)

KINDS = ("classic", "published", "pretrained")
"""`pretrained:NAME` names another network, on the hub or in a folder."""

DetectorChoice = str | FittedDetectors | Detector
"""A kind to fit (one of `KINDS`, or `layout` for horizontality alone), or detectors ready to run."""


class Detected(NamedTuple):
    dataset: Dataset
    test: Dataset | None
    detectors: FittedDetectors | None
    """None for a user's own, which a model cannot hold."""


def check_choice(detections: Several, detectors: str | Detector | None, fit_on: Sequence[Location]) -> None:
    if detections is not None and detectors is not None:
        raise InputError("give either detections or detectors, not both")
    if isinstance(detectors, str) and detectors not in KINDS and not detectors.startswith("pretrained:"):
        raise InputError(f"the detectors are {', '.join(KINDS)} or pretrained:NAME, not {detectors!r}")
    if detectors is not None and not isinstance(detectors, str):
        if not isinstance(detectors, Detector):
            raise InputError("a detector needs a `classes` tuple, and must be callable on a picture")
        if fit_on:
            raise InputError("your own detector is not fitted here, so there is no use for --fit-on")


def detectors_of(model: Model, location: Location, guided: float | None = None) -> FittedDetectors:
    """With `guided`, each window detector scores only that share of its windows."""
    if model.detectors is None:
        raise InputError(
            f"the model {location} holds no detectors; give --detections, or train it with --detectors"
        )
    if guided is None:
        return model.detectors
    return replace(model.detectors, suite=GuidedSuite.of(model.detectors.suite, model.maps, guided))


def for_crossval(
    training: Dataset, tested: Dataset | None, given: str | Detector | None
) -> DetectorChoice | None:
    """What to run on the photographs, if anything. Imported detections may still need horizontality."""
    scored = tested or training
    if given is None and training.detected and scored.detected:
        check_count(max(len(training.fused), 1), max(len(scored.fused), 1))
    if given is not None:
        return given
    if not scored.detected:
        if training.detected:
            raise InputError("the dataset comes with detections, so --test needs --test-detections")
        return "classic"
    has_geometry = any(spec.geometry for spec in training.class_file.specs)
    has_photographs = training.detected and training.summary.photographs and scored.summary.photographs
    return "layout" if has_geometry and has_photographs and not scored.summary.horizontal else None


def for_retrain(pinned: Model | None, options: TrainOptions) -> DetectorChoice:
    choice = (pinned and pinned.detectors) or options["detectors"] or "classic"
    if not isinstance(choice, str) and options["detectors_from"] is None:
        log.info("Keeping the current model's detectors; --refit-detectors fits new ones")
    return choice


def run_detectors(
    reader: Reader,
    dataset: Dataset,
    choice: DetectorChoice,
    fit_on: Sequence[Location] = (),
    test: Dataset | None = None,
    *,
    must_score: bool = True,
) -> Detected:
    """Fit the detectors if need be, and run them. `must_score` keeps most of the dataset out of the fit."""
    run, given = reader.run, [dataset] if test is None else [dataset, test]
    if choice != "layout":
        given = [replace(one, detected=False, fused=()) for one in given]
        for one in given:
            if not one.summary.photographs:
                raise InputError(f"{one.location} has no photographs to run detectors on; give --detections")
    surveyed = [run.stage("detect", survey, run, one, reader.skip_bad) for one in given]
    if isinstance(choice, str):
        fitted = run.stage("fit detectors", _fit, reader, choice, fit_on, surveyed, must_score)
        if choice == "layout" and fitted.suite.layout_only() is None:
            return Detected(dataset, test, None)
        choice = fitted
    ours = choice if isinstance(choice, FittedDetectors) else None
    detector = choice.suite if isinstance(choice, FittedDetectors) else choice
    fitted_on = ours.photographs if ours else sorted_union([])
    found = [run.stage("detect", find, run, one, detector, fitted_on, reader.skip_bad) for one in surveyed]
    if must_score and (set_aside := found[0].summary.set_aside):
        log.info(
            "%s of %s images trained the detectors, and are set aside", f"{set_aside:,}", f"{len(found[0]):,}"
        )
    return Detected(found[0], found[1] if test is not None else None, ours)


def _fit(
    reader: Reader, kind: str, fit_on: Sequence[Location], surveyed: Sequence[Surveyed], must_score: bool
) -> FittedDetectors:
    run, (own, *tests) = reader.run, surveyed
    class_file = own.dataset.class_file
    if kind.startswith("pretrained") and class_file.specs and not (fit_on or own.dataset.summary.annotations):
        return _fitted(run, [], [], class_file, kind)  # The network's own classes need no examples.
    sources = [
        survey(run, reader.read(one, class_file, work="photographs"), reader.skip_bad) for one in fit_on
    ] or [own]
    for source in sources:
        if not source.dataset.summary.annotations or not source.dataset.summary.photographs:
            raise InputError(
                f"fitting detectors needs annotated photographs, and {source.dataset.location} has none; "
                "give --fit-on, or a model that holds detectors"
            )
    barred = [keys.photograph for test in tests for keys in test.keys]
    offered = sorted_union([keys.photograph for source in sources for keys in source.keys])
    shared = sum(int(among(keys.photograph, offered).sum()) for keys in own.keys)
    if not fit_on or (must_score and 2 * shared > len(own.dataset)):
        in_share = own.dataset.each_image(run, "set images aside", lambda one: for_detectors(one.images))
        barred += [keys.photograph[~share] for keys, share in zip(own.keys, in_share, strict=True)]
    if fit_on and own.dataset.grouping is not None:
        # A near-copy of an image that is scored or learned from would show the detectors its answers.
        left = offered[~among(offered, sorted_union(barred))]
        scored = own.dataset.only(~among(np.concatenate([keys.photograph for keys in own.keys]), left))
        for source in sources:
            _, repeated = with_repeats(run, source.dataset, scored, *(test.dataset for test in tests))
            barred.append(np.concatenate([keys.photograph for keys in source.keys])[repeated])
    hidden = np.append(np.uint64(0), sorted_union(barred))  # 0 is an image with no photograph.
    usable = [one.dataset.without([keys.photograph for keys in one.keys], hidden) for one in sources]
    shards = [shard for data, _ in usable for shard in data.shards]
    if not shards:
        raise InputError("no photograph is left to fit the detectors on; give more images, or --fit-on")
    return _fitted(run, shards, [hashes for _, hashes in usable], class_file, kind)


def _fitted(
    run: Run, shards: Sequence[Shard], photographs: Sequence[Ints], class_file: ClassFile, kind: str
) -> FittedDetectors:
    inputs = kind, class_file, shards, photographs
    part = run.parts.cached(
        "detectors", inputs, DetectorSuite, lambda: fit_detectors(run, shards, class_file.specs, kind)
    )
    run.keep(part)
    suite = part.load()
    for note in suite.notes:
        log.warning("%s", note)
    return FittedDetectors(suite, sorted_union(photographs))
