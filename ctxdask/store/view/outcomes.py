"""The columns that say whether a detection is correct, and whether an annotation was found."""

from typing import Any

import numpy as np
import pandas as pd

from ctxdask.arrays import Ints
from ctxdask.evaluation.errors import CORRECT, ERRORS, IGNORED, is_error
from ctxdask.store import outcomes
from ctxdask.store.columns import Columns
from ctxdask.store.reader import Store
from ctxdask.store.view import labels

ERROR_NAMES = ("none", *ERRORS)


def read(store: Store, images: slice, rows: slice, setting: str, names: tuple[str, ...]) -> Columns:
    """Some `outcome_*` variables at these images' `rows`, worked out if the store lacks the setting's."""
    if setting in store.judged:
        return {name: store.read(name, rows)[:, store.judged.index(setting)] for name in names}
    scenes = store.scenes(images.start, images.stop)
    if setting == outcomes.DETECTOR:
        verdict = outcomes.detector_verdict(scenes)
    else:
        candidates = store.lists("detection_candidate", store.lists("image_detection", images)[1])[1]
        score, kept = labels.verdict(store, setting, candidates, scenes.detections.rows.candidates.owner)
        verdict = outcomes.Verdict(
            score, kept, store.data(candidates, setting), store.read("image_fold", images) >= 0
        )
    found = outcomes.outcome_columns(scenes, [verdict])
    return {name: found[name][:, 0] for name in names}


def correct_and_error(outcome: Ints) -> tuple[Any, Any]:
    """What is ignored or unscored is neither correct nor wrong, so neither filter lists it."""
    error = pd.Categorical.from_codes(outcome * is_error(outcome), pd.Index(ERROR_NAMES, dtype="str"))
    return pd.arrays.BooleanArray(np.equal(outcome, CORRECT), outcome >= IGNORED), error
