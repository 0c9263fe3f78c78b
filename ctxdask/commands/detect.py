from typing import Annotated, Unpack

from ctxdask.commands import Job, command, wrote
from ctxdask.errors import InputError
from ctxdask.options import DatasetIn, DetectionPairs, DetectOptions, Guided, Input, Location, StoreOut


@command(wrote("store"), flow=True)
def detect(
    job: Job,
    dataset: DatasetIn,
    store: StoreOut,
    *,
    model: Annotated[Location | None, Input("Run the detectors that this model holds.", "MODEL")] = None,
    guided: Guided = None,
    detection_pairs: DetectionPairs = False,
    **options: Unpack[DetectOptions],
) -> None:
    """Run detectors on photographs, into a store.

    Given the same store again, it looks only at new and changed images.
    """
    from ctxdask.formats.class_file import ClassFile
    from ctxdask.model.trained import load_model
    from ctxdask.stages import choose_detectors, count, inputs, same_dataset

    detectors, fit_on = options["detectors"], options["fit_on"]
    choose_detectors.check_choice(None, detectors, fit_on)
    choice: choose_detectors.DetectorChoice = detectors or "classic"
    theirs, class_ids = None, {}
    if model is not None:
        if detectors is not None or fit_on:
            raise InputError("a model's detectors are fitted already; drop --detectors and --fit-on")
        loaded = load_model(model)
        choice = choose_detectors.detectors_of(loaded, model, guided)
        theirs, class_ids = loaded.class_file, loaded.class_ids
    elif guided is not None:
        raise InputError("--guided needs --model, whose maps say where to look")
    elif detectors is not None and not isinstance(detectors, str):
        theirs = ClassFile.of(detectors.classes)
    with job.open() as reader:
        source = inputs.read(reader, dataset, options, work="photographs", whole=True)
        same_dataset.check_store_is_of(reader.run, store, source)
        if fit_on and not source.classes:
            first = inputs.read(reader, fit_on[0], {}, whole=True)
            theirs, class_ids = first.class_file, first.class_ids
        source = (source if options["classes"] or theirs is None else source.under(theirs)).or_ids(class_ids)
        data = choose_detectors.run_detectors(reader, source, choice, fit_on, must_score=False).dataset
        count.count_and_store(reader.run, "detect", store, data, detection_pairs)
