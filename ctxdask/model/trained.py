"""A trained model: one file, and a way to re-label detections in memory."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ctxdask.arrays import Bools, Ints
from ctxdask.context.counts import Counts
from ctxdask.context.published import PublishedModel, Solver
from ctxdask.correction import LearnedModel
from ctxdask.correction.cuts import Cuts
from ctxdask.correction.explain import Explanation, explain
from ctxdask.correction.fusion.model import Fusion
from ctxdask.correction.fusion.objects import Fused, Pool
from ctxdask.correction.fusion.order import check_count
from ctxdask.detectors.suite import DetectorSuite
from ctxdask.errors import InputError
from ctxdask.files import Location
from ctxdask.formats.class_file import ClassFile
from ctxdask.labelled import flatten
from ctxdask.maps.map_set import MapSet
from ctxdask.model import containers, fused_in_memory, in_memory
from ctxdask.model.file import read_model, write_model
from ctxdask.model.fused_in_memory import FusedOutput
from ctxdask.model.in_memory import Relabelled
from ctxdask.model.input_check import Expected, check_scenes
from ctxdask.model.labeller import Labeller, check_settings, widen
from ctxdask.model.profile import Profile
from ctxdask.scenes import Candidates, Detections, Images, Labelling, Scenes
from ctxdask.tables import Ragged

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class FittedDetectors:
    suite: DetectorSuite
    photographs: Ints
    """Sorted hashes of the photographs that they were fitted on."""


@dataclass(frozen=True)
class Training:
    """What a model was trained on."""

    dataset: str
    images: int
    annotations: int
    candidates: int
    detections: str | list[str] | None
    """The imported detections, if any."""
    context_from: str | None
    beta: float
    ctxdask: str
    dataset_ids: dict[str, int | str] = field(default_factory=dict, repr=False)
    """The ids of all the dataset's classes, also of those that a class file left out."""
    detector_ids: dict[str, int | str] = field(default_factory=dict, repr=False)
    """The ids that the detections gave them, if they had any."""
    keypoints: int = field(default=0, repr=False)
    """Numbers after the box in a row of YOLO detections, if it was a pose dataset."""
    fused_ids: tuple[dict[str, int | str], ...] = field(default=(), repr=False)
    """The same for each of several detectors."""


@dataclass(frozen=True, eq=False)
class Model:
    class_file: ClassFile
    class_ids: dict[str, int | str]
    """The training set's category ids, which results for bare photographs are written with."""
    setting: str
    counts: Counts
    labeller: Labeller
    maps: MapSet
    detectors: FittedDetectors | None
    training: Training
    seen: Ints
    """Sorted fingerprints of the images counted, so that they are never scored against it by mistake."""
    inputs: Profile | None = None
    """What its training images and their detections looked like; None in format 1."""
    unlisted: bool = False
    """It saw too many images to list: `seen` has only held-out ones, and any other counts as seen."""

    def __repr__(self) -> str:
        return f"Model({len(self.classes)} classes, setting={self.setting!r}, {self.training})"

    @property
    def classes(self) -> tuple[str, ...]:
        return self.class_file.names

    @property
    def learned(self) -> LearnedModel:
        assert self.labeller.learned is not None
        return self.labeller.learned

    @cached_property
    def _published(self) -> PublishedModel:
        return PublishedModel.fit(self.counts)

    @property
    def detector_count(self) -> int | None:
        """How many detectors' outputs it was trained for; None for annotations alone, which suit any."""
        fusion = self.labeller.fusion
        return fusion.detectors if fusion else 1 if self.learned.check else None

    def expected(self, detectors: int = 1) -> list[Expected]:
        """What the output of each of so many detectors must look like."""
        tallies = self.inputs.tallies if self.inputs else ()
        if len(tallies) == detectors:
            return [tally if tally.boxes else "nothing" for tally in tallies]
        if detectors > 1 or self.labeller.margins:
            return ["margins"] * detectors
        return ["probabilities" if self.learned.check else "nothing"]

    def cut_for(self, old: float) -> float:
        """The cut on the new scores that has the recall which a cut on the detector's had.

        Args:
            old: A cut on the detector's scores, such as 0.25.
        """
        return self._cuts().convert(old)[0]

    def _cuts(self) -> Cuts:
        if not self.learned.check or not self.learned.check.cuts or self.labeller.fusion:
            raise InputError("to convert a cut, train the model again with one detector's output")
        return self.learned.check.cuts

    def operating_summary(self, old_cuts: Sequence[float] | None = None) -> list[str]:
        """The operating point, and what some cuts become, in words. By default they are 0.25 and 0.5."""
        point, cuts = self.learned.operating_point, self.learned.check and self.learned.check.cuts
        measured = f": precision {cuts.precision:.3f}, recall {cuts.recall:.3f}" if cuts else ""
        lines = [f"Detections are kept from a new score of {point:.3g}{measured}."]
        usual = (0.25, 0.5) if cuts and cuts.points and not self.labeller.fusion else ()
        for old in old_cuts or usual:
            new, recall = self._cuts().convert(old)
            lines.append(f"For the recall of the detector's cut at {old:g} ({recall:.3f}), cut at {new:.3g}.")
        return lines

    def with_fusion(self, fusion: Fusion | None) -> Model:
        return replace(self, labeller=replace(self.labeller, fusion=fusion))

    @cached_property
    def after_fusion(self) -> Model:
        """The rest of the model, which takes the fused objects as one detector's output."""
        return replace(self.with_fusion(None), inputs=None)

    def _fusion_for(self, pool: Pool, given: int) -> Fusion:
        check_count(self.detector_count or given, given)
        return self.labeller.fusion or Fusion.rule(pool, [""] * given, len(self.classes))

    def _fuse(self, pool: Pool, given: int, setting: str) -> Fused:
        """Labels index the model's classes; -1 is for any other, whose boxes stay as they are."""
        own = pool.where(known := pool.label >= 0)
        return self._fusion_for(own, given).for_setting(setting).apply(own).among(pool, known)

    def _count_in(self, scenes: Scenes) -> int:
        """The last detectors may have found nothing in these images."""
        return max(int(scenes.detections.rows.detector.max(initial=0)) + 1, self.detector_count or 1)

    def fuse_scenes(self, scenes: Scenes, setting: str = "learned") -> Scenes:
        """The step `fuse` alone, for a batch with several detectors' outputs, as from `Scenes.pool`."""
        check_scenes(scenes, self.expected(self._count_in(scenes)))
        pool = Pool.of(scenes := scenes.framed_by_detections())
        pool = pool._replace(label=self._labels(scenes.classes)[pool.label])
        return self._fuse(pool, self._count_in(scenes), setting).as_scenes(scenes)

    def fuse(self, outputs: Sequence[Any], *, size: tuple[int, int], class_names: Any = None) -> FusedOutput:
        """The step `fuse` alone, for one image. The arguments are those of `relabel` with several outputs."""
        read = fused_in_memory.read_outputs(outputs, class_names, size)
        names = [name for one in read for name in one.classes]
        pool = fused_in_memory.pool_of(read, self._labels(names), size)
        if self.labeller.fusion is not None:
            self.labeller.fusion.check_scales(pool, len(read))
        return fused_in_memory.as_output(self._fuse(pool, len(read), self.setting), pool, read, names)

    def _relabel_image(self, outputs: Sequence[Any], size: Any, class_names: Any, **options: Any) -> Any:
        """One image, from one output of each detector."""
        options["size"] = containers.size_of(outputs, size)
        if len(outputs) == 1:
            *given, masks = fused_in_memory.as_arguments(outputs[0])
            return self.relabel(*given, class_names=class_names, masks=masks, **options)
        fused = self.fuse(outputs, size=options["size"], class_names=class_names)
        relabel = self.after_fusion.relabel
        if kinds := [type(one) for one in outputs if hasattr(one, "confidence")]:
            found, numbering = fused_in_memory.as_supervision(kinds[0], fused, class_names, self.classes)
            return relabel(found, class_names=numbering, **options)
        result = relabel(fused.xyxy, fused.classes, fused.score, masks=fused.masks, **options)
        return replace(result, source_rows=fused.source_rows)

    def save(self, location: Location) -> None:
        """Write the model to the file `location`, which may only replace another model."""
        write_model(self, location)

    def label(self, scenes: Scenes, setting: str | None = None, solver: Solver = "exact") -> Labelling:
        """Label a batch. Classes are joined by name, and candidates of any other are left as they are."""
        setting = setting or self.setting
        check_settings([setting])
        check_scenes(scenes, self.expected(self._count_in(scenes)))
        own, known = self._own(scenes.framed_by_detections())
        labeller = self.labeller
        if (count := self._count_in(scenes)) > 1:
            labeller = replace(labeller, fusion=self._fusion_for(Pool.of(own), count))
        labelling = labeller.label(own, [setting], self._published, solver)[setting]
        if labelling is None:
            raise InputError(f"the setting {setting} needs horizontality, in the model and in the detections")
        added = replace(labelling.proposals, label=self._theirs(scenes)[labelling.proposals.label])
        return widen(
            replace(labelling, proposals=added[added.label >= 0]), known, scenes.candidates.rows.score
        )

    def explain(self, image: Scenes) -> dict[int, Explanation]:
        """Why `learned` decides as it does for one image: by candidate, then by proposed class."""
        if self._count_in(image) > 1:
            raise InputError(
                "explanations are of fused objects: use `after_fusion.explain(fuse_scenes(image))`"
            )
        own, known = self._own(image.framed_by_detections())
        labelling = self.learned.label(own)
        _, _, order = flatten(own, labelling)
        listed = np.concatenate(
            [np.ones(known.sum(), np.bool_), self._theirs(image)[labelling.proposals.label] >= 0]
        )
        explanations = explain(self.learned, own, np.argsort(order)[listed])
        return _renumbered(dict(enumerate(explanations)), known)

    def _theirs(self, scenes: Scenes) -> Ints:
        """For each of the model's classes, its label in `scenes`; -1 for none."""
        theirs = {
            own: label for label, own in reversed(list(enumerate(self._labels(scenes.classes).tolist())))
        }
        return np.array([theirs.get(own, -1) for own in range(len(self.classes))], np.int32)

    def _own(self, scenes: Scenes) -> tuple[Scenes, Bools]:
        known = self._labels(scenes.classes)[scenes.candidates.rows.label] >= 0
        return scenes if scenes.classes == self.classes else self.class_file.apply(scenes), known

    @cached_property
    def _known_names(self) -> dict[str, int]:
        return {name: label for label, name in enumerate(self.classes)}

    def _labels(self, names: Sequence[str]) -> Ints:
        known = self._known_names
        for name in set(names) - known.keys():
            meant = self.class_file.find(name)
            known[name] = -1 if meant is None else known[meant]
            if meant is None:
                log.warning("The model has no class %r; detections of it are left as they are", name)
        return np.array([known[name] for name in names], np.int32)

    def relabel(
        self,
        detections: Any,
        classes: Sequence[str] | ArrayLike | None = None,
        scores: ArrayLike | None = None,
        *,
        size: Any = None,
        class_names: Sequence[str] | Mapping[int, str] | None = None,
        masks: ArrayLike | None = None,
        scene_type: str = "",
        explain: bool = False,
    ) -> Any:
        """Correct the detections of one image or of a batch, in memory. Threads may share a model.

        Args:
            detections: One output: (n, 4) `xyxy` boxes in pixels, `supervision.Detections`, Ultralytics'
                `Results`, or what torchvision or transformers gives for an image. In a list, an output may
                also be `(boxes, classes, scores)`, or None if it has nothing. To a model trained for several
                detectors, such a list is one image, with one output of each. To any other, it is a batch of
                images. A list of such lists is always a batch.
            classes: With boxes, each one's class: a name, or a number that indexes `class_names`.
            scores: With boxes, each one's score, on the scale that the model was trained on.
            size: The image's (width, height) in pixels, or one for each image. `Results` need none.
            class_names: A list or dict that names classes given as numbers; or one for each detector.
            masks: Booleans of shape (n, height, width).
            scene_type: Such as "indoor", if the training images had one.
            explain: Also give the reasons for each decision, which is much slower.

        Returns:
            `Relabelled`, or a list for a batch. For `supervision.Detections`, a copy with the new confidence,
            then the proposed classes, and with `kept`, `detector_score` and `source_row` in its data. With
            several detectors, the rows are the fused objects, and `source_rows` says what each was made of.
        """
        outputs = fused_in_memory.listed_outputs(detections, classes, scores, masks)
        options: Any = {"scene_type": scene_type, "explain": explain}
        nested = outputs is not None and all(map(containers.are_outputs, outputs))
        if outputs is not None and (nested or (self.detector_count or 1) == 1):
            batch = zip(outputs, containers.sizes_of_batch(size, len(outputs)), strict=True)
            return [
                self._relabel_image(one if nested else [one], own, class_names, **options)
                for one, own in batch
            ]
        if outputs is not None:
            return self._relabel_image(outputs, size, class_names, **options)
        check_count(self.detector_count or 1, 1)
        size = containers.size_of(detections, size)
        if classes is None and containers.is_container(detections):
            detections, classes, scores, masks = containers.unpack(detections, class_names, size)
        boxes, supervision = detections, hasattr(detections, "confidence")
        if supervision:
            detections = in_memory.as_detected(detections)
            boxes, classes, scores = in_memory.from_supervision(detections, class_names)
            masks = detections.mask
        if classes is None or scores is None:
            raise InputError("boxes need their classes and scores")
        names = in_memory.named(classes, class_names)
        xyxy, score = in_memory.checked(boxes, scores, len(names), size, *self.expected())
        label, why = self._labels(names), {}
        known = label >= 0
        if self.setting == "learned" and masks is None and not explain:
            labelling = self.learned.label_image(
                xyxy[known], label[known], score[known], size, scene_type.lower()
            )
        else:
            runs = None if masks is None else in_memory.encoded(masks, len(names), size)[known]
            found = Detections.of(xyxy[known], Candidates.of(label[known], score[known]), masks=runs)
            images = Images.of([""], *size, scene_type=scene_type.lower())
            image = Scenes.of(self.classes, images, None, Ragged.from_counts(found, [len(found)]))
            labelling, why = self.label(image), _renumbered(self.explain(image), known) if explain else {}
        result = Relabelled.of(xyxy, names, widen(labelling, known, score), self.classes, why)
        return in_memory.to_supervision(detections, result, class_names, explain) if supervision else result


def _renumbered(explanations: dict[int, Explanation], known: Bools) -> dict[int, Explanation]:
    """From places among the `known` candidates and then the proposed, to those among all and the proposed."""
    places = np.concatenate([np.flatnonzero(known), len(known) + np.arange(len(explanations))]).tolist()
    return {places[place]: replace(one, candidate=places[place]) for place, one in explanations.items()}


def load_model(location: Location) -> Model:
    """Open a model of any released format. Raises `StoreError` if it is damaged or too new.

    Args:
        location: A model file, or a registry, which stands for its current model.
    """
    return read_model(location, Model)
