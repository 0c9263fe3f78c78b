"""The count and fit stages together: `train`, `retrain` and `crossval` all learn through `count_and_fit`."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from itertools import islice
from operator import add

import numpy as np

from ctxdask import files
from ctxdask.arrays import Ints
from ctxdask.context.counts import Counts
from ctxdask.context.pairs import FEATURES
from ctxdask.context.published import SPATIAL, PublishedModel
from ctxdask.context.scene_type import restrict
from ctxdask.errors import InputError, some
from ctxdask.files import Location
from ctxdask.grouping.signatures import Signatures
from ctxdask.learning.threads import using_threads
from ctxdask.maps.map_set import MapSet
from ctxdask.model.file import is_model
from ctxdask.model.input_check import Expected, check_scenes
from ctxdask.model.labeller import Labeller
from ctxdask.model.profile import Profile
from ctxdask.model.trained import FittedDetectors, Model, Training, load_model
from ctxdask.options import FitOptions
from ctxdask.runtime.parts import Part, Parts
from ctxdask.runtime.run import Run
from ctxdask.scenes import Images, Scenes
from ctxdask.splits import among, assign_folds
from ctxdask.stages import inputs
from ctxdask.stages.choose_detectors import check_choice
from ctxdask.stages.count import count, count_folds
from ctxdask.stages.ingest import Reader
from ctxdask.stages.sample import sample
from ctxdask.stages.seen import Seen
from ctxdask.stages.shards import Dataset, Shard
from ctxdask.stages.signed import Grouping, each_signed
from ctxdask.stages.warm_up import warm_up

log = logging.getLogger(__name__)

_FITTED_ON = ("learned/", "co", *FEATURES)
MANY_CANDIDATES = 20_000
"""From here on, the fits of a cross-validation alone pay for a cluster."""


@dataclass(frozen=True, eq=False)
class Fitted:
    counts: Counts
    """Of every training image, and of the context."""
    seen: list[Grouping | Ints]
    """The images counted, or their fingerprints."""
    profile: Profile
    folds: dict[int, tuple[Part[PublishedModel], tuple[Part[Labeller], ...]]]
    """For each fold, the thesis's model without it and a labeller for each variant."""


def check_options(options: FitOptions) -> None:
    check_choice(options["detections"], options["detectors"], options["fit_on"])
    if not 0 < options["beta"] <= 100:
        raise InputError(f"beta must be above 0 and at most 100, not {options['beta']}")


def count_and_fit(
    reader: Reader,
    data: Dataset,
    options: FitOptions,
    variants: Sequence[dict[str, bool]],
    folds: int = 1,
    tested: Dataset | None = None,
) -> Fitted:
    """Fit each variant (fields of `Fit`) without each fold, or on all of `data` if there is one fold.

    Both datasets must be grouped, and apart. No context image that shares a group with either is counted.
    """
    run, training_split = reader.run, inputs.training_split(reader, data)
    profile = run.stage("check input", profile_of, run, data)
    if tested is not None and tested.detected:
        run.stage(
            "check input", tested.each_image, run, "check input", check_scenes, _expected(profile, tested)
        )
    counts, by_fold = run.stage("count", _count_by_fold, run, data, folds)
    seen: list[Grouping | Ints] = [data.grouped]
    barred = [] if tested is None else [tested]
    for source in filter(None, (training_split, options["context_from"])):
        context, theirs, others = read_context(reader, source, data, *barred)
        counts, seen, barred = counts + context, [*seen, theirs], barred + others
    tables, fits, typed = {}, [], bool(data.summary.scene_types)
    for fold, own in by_fold.items():
        rest = counts.named(*_FITTED_ON) - own.load()
        tables[fold] = run.parts.hold("tables", PublishedModel.fit(rest))
        learned, left_out = (
            run.parts.hold("counts", rest.named("learned/")),
            (fold, folds) if folds > 1 else None,
        )
        fits += [Fit(learned, options["beta"], left_out, typed, **variant) for variant in variants]
    labellers = iter(run.stage("fit", _fit_labellers, run, data, fits))
    fitted = {fold: (own, tuple(islice(labellers, len(variants)))) for fold, own in tables.items()}
    return Fitted(counts, seen, profile, fitted)


def _count_by_fold(run: Run, data: Dataset, folds: int) -> tuple[Counts, dict[int, Part[Counts]]]:
    """All the counts, and for each fold those that its fits must do without."""
    counts, by_fold = Counts(data.classes), {}
    for fold, own in count_folds(run, data.shards, folds):
        counts += own
        by_fold[fold] = run.parts.hold(
            "counts", own.named(*_FITTED_ON) if folds > 1 else Counts(data.classes)
        )
    if folds > 1 and len(by_fold) < 2:
        raise InputError(f"{data.location} has too few images, or groups of them, to cross-validate")
    return counts, by_fold


def profile_of(run: Run, data: Dataset) -> Profile:
    """Refuses boxes that no model could learn from. Scores may be on any scale."""
    profile: Profile = run.reduce("check input", _profile, data.shards, add, data.detector_count)
    return profile


def _profile(shard: Shard, detectors: int) -> Profile:
    scenes = shard.load()
    check_scenes(scenes, ["margins"] * detectors)
    return Profile.of(scenes, detectors)


def _expected(profile: Profile, tested: Dataset) -> Sequence[Expected]:
    count = tested.detector_count
    return (
        profile.tallies if len(profile.tallies) == count else ["margins" if count > 1 else "nothing"] * count
    )


def fit_for_scoring(
    reader: Reader, data: Dataset, tested: Dataset | None, options: FitOptions, folds: int, learn: bool
) -> Fitted:
    """Labellers for each fold of `data`, or for `tested`: `train`'s, then one for scene types if known."""
    run, scored = reader.run, tested or data
    if tested is None and len(data) - data.summary.set_aside < 2:
        raise InputError(f"{data.location} has too few images to cross-validate")
    if learn and scored.summary.candidates.total() > MANY_CANDIDATES:
        run.use_cluster()
    if run.on_cluster:
        run.stage("warm up", warm_up, run, scored)
    variants = [{"learn": learn}, *[{"learn": False, "restricted": True}] * bool(scored.summary.scene_types)]
    return count_and_fit(reader, data, options, variants, folds, tested)


def fit_model(
    reader: Reader,
    data: Dataset,
    detectors: FittedDetectors | None,
    options: FitOptions,
    setting: str,
    held_out: Dataset | None = None,
) -> Model:
    summary, detections, context_from = data.summary, options["detections"], options["context_from"]
    if "H" in SPATIAL.get(setting, ()) and not summary.horizontal:
        raise InputError(f"the setting {setting} needs horizontality, which ctxdask's own detectors measure")
    fitted = count_and_fit(reader, data, options, [{}], 1, held_out)
    counts, labeller = fitted.counts, fitted.folds[0][1][0].load()
    training = Training(
        dataset=data.location,
        images=len(data),
        annotations=summary.annotations.total(),
        candidates=summary.candidates.total(),
        detections=inputs.located(detections),
        context_from=files.absolute(context_from) if context_from else None,
        beta=float(options["beta"]),
        ctxdask=version("ctxdask"),
        dataset_ids=data.vocabulary.own_ids(),
        detector_ids=data.detector_ids,
        keypoints=data.vocabulary.keypoints,
        fused_ids=data.fused_ids,
    )
    maps = reader.run.stage("fit", MapSet.fit, counts)
    seen = Seen.of(reader.run, data, fitted.seen, held_out)
    return Model(
        data.class_file,
        data.class_ids,
        setting,
        counts,
        labeller,
        maps,
        detectors,
        training,
        seen.hashes,
        fitted.profile,
        seen.unlisted,
    )


def read_context(
    reader: Reader, location: Location | Dataset, data: Dataset, *barred: Dataset
) -> tuple[Counts, Grouping | Ints, list[Dataset]]:
    """A context's counts without the groups of these datasets, what it has seen, and what is left of it."""
    if isinstance(location, Dataset) or not is_model(location):
        others = inputs.read_others(reader, location, data, *barred)
        counts = reader.run.stage("count", count, reader.run, others.shards) if others else None
        return counts or Counts(data.classes), others.grouped, [others]
    model = load_model(location)
    if model.unlisted:
        raise InputError(
            f"the model {location} saw too many images to list, so it may give these images' answers away; "
            "give --context-from its dataset instead"
        )
    known = partial(_has_any, model.seen)
    if any(any(each_signed(reader.run, one.grouped, known)) for one in (data, *barred)):
        raise InputError(
            f"the model {location} was trained on some of these very images, so it would give their "
            "answers away; give --context-from its dataset instead, and they will be left out"
        )
    renaming = data.class_file.renaming(model.classes)
    if unmatched := [name for name, meant in renaming.items() if meant is None]:
        log.info("%s: classes that match none here are left out: %s", location, some(unmatched))
    inputs.check_shared_classes(location, data, {meant for meant in renaming.values() if meant is not None})
    return model.counts.with_classes(data.classes, renaming), model.seen, []


def _has_any(seen: Ints, images: Signatures) -> bool:
    return bool(among(images.fingerprints, seen).any())


@dataclass(frozen=True, eq=False)
class Fit:
    """One labeller to fit."""

    counts: Part[Counts]
    """Of all its training images."""
    beta: float
    left_out: tuple[int, int] | None
    """A fold that it must not see, and the number of folds."""
    use_scene_type: bool
    learn: bool = True
    restricted: bool = False
    """Only the classes of each image's scene type remain."""


def _fit_labellers(run: Run, dataset: Dataset, fits: Sequence[Fit]) -> list[Part[Labeller]]:
    shards = sample(run, dataset)
    about = dataset.classes, dataset.summary.margins > 0, dataset.fused
    # Small fits spend their time in Python, where threads only wait for one another.
    threads = run.threads_for(len(fits)) if dataset.summary.candidates.total() > MANY_CANDIDATES else 1
    parts = run.map("fit", _fit, fits, shards, *about, run.parts, threads)
    run.keep(*parts)
    return parts


def _fit(
    fit: Fit,
    shards: Sequence[Shard],
    classes: tuple[str, ...],
    margins: bool,
    fused: tuple[str, ...],
    parts: Parts,
    threads: int,
) -> Part[Labeller]:
    def compute() -> Labeller:
        scenes = Scenes.join([Scenes.of(classes, Images.of()), *(shard.load() for shard in shards)])
        scenes = scenes[np.argsort(scenes.images.name)]
        if fit.left_out is not None:
            fold, folds = fit.left_out
            scenes = scenes[assign_folds(scenes.images, folds) != fold]
        if fit.restricted and shards:
            scenes = restrict(scenes, shards[0].class_file.specs)
        return Labeller.fit(
            scenes,
            fit.counts.load(),
            beta=fit.beta,
            use_scene_type=fit.use_scene_type,
            margins=margins,
            learn=fit.learn,
            fused=fused,
        )

    with using_threads(threads):
        return parts.cached("labeller", (fit, shards, classes, margins, fused), Labeller, compute)
