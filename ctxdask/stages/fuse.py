"""The fuse stage: checking a dataset's detectors against a model's, and making their outputs one."""

from collections.abc import Sequence
from dataclasses import replace

from ctxdask.correction.fusion.model import Fusion
from ctxdask.correction.fusion.objects import Pool
from ctxdask.correction.fusion.order import Outputs, check_count, check_mirrors
from ctxdask.files import Location
from ctxdask.formats.class_file import ClassFile
from ctxdask.model.trained import Model
from ctxdask.runtime.parts import Parts
from ctxdask.runtime.run import Run
from ctxdask.scenes import Scenes
from ctxdask.stages.fit import Fitted
from ctxdask.stages.ingest import Reader
from ctxdask.stages.sample import sample
from ctxdask.stages.shards import Dataset, Shard


def check_detectors(run: Run, data: Dataset, model: Model) -> Model:
    """The model as it is to label `data`. Refuses another number of detectors, or another order."""
    if model.detector_count is not None:
        check_count(model.detector_count, max(len(data.fused), 1))
    return (
        model.with_fusion(_fusion_for(run, data, model.labeller.fusion, model.class_file))
        if data.fused
        else model
    )


def read_several(reader: Reader, data: Dataset, detections: Sequence[Location], model: Model) -> Dataset:
    """Also with the dataset's classes that the model lacks, whose boxes are to be written as they came."""
    check_count(model.detector_count or len(detections), len(detections))
    data = data.whole or data
    data = replace(data, class_file=data.vocabulary.class_file()).under(data.class_file)
    return reader.with_several(data, detections, model.training.fused_ids)


def for_test(run: Run, fitted: Fitted, tested: Dataset) -> Fitted:
    """The same check for `crossval --test`, which has one fold."""
    tables, parts = fitted.folds[0]
    labellers = [part.load() for part in parts]
    fusion = _fusion_for(run, tested, labellers[0].fusion, tested.class_file)
    fused = (run.parts.hold("labeller", replace(one, fusion=one.fusion or fusion)) for one in labellers)
    return replace(fitted, folds={0: (tables, tuple(fused))})


def _fusion_for(run: Run, data: Dataset, fitted: Fusion | None, classes: ClassFile) -> Fusion:
    shards = run.stage("fuse", sample, run, data, "The detectors are compared")
    return run.stage("fuse", run.map, "check", _check_or_rule, [shards], data.fused, fitted, classes)[0]


def _check_or_rule(
    shards: Sequence[Shard], names: tuple[str, ...], fitted: Fusion | None, classes: ClassFile
) -> Fusion:
    pool = Pool.of(Scenes.join([classes.apply(shard.load()) for shard in shards]))
    check_mirrors(pool, names, len(classes.names))
    if fitted is None:
        return Fusion.rule(pool, names, len(classes.names))
    fitted.outputs.check(Outputs.of(pool, names, len(classes.names)))
    return fitted


def fuse(run: Run, data: Dataset, model: Model, setting: str) -> Dataset:
    """The dataset with the fused objects as its detections."""
    return replace(
        data, shards=tuple(run.map("fuse", _fuse, data.shards, model, setting, run.parts)), fused=()
    )


def _fuse(shard: Shard, model: Model, setting: str, parts: Parts) -> Shard:
    return Shard(parts.put("fused", model.fuse_scenes(shard.load(), setting)), len(shard), shard.class_file)
