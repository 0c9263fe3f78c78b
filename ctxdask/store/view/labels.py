"""A setting's scores and labels for stored candidates, and how they differ from another setting's."""

import numpy as np

from ctxdask.arrays import Bools, Floats, Ints
from ctxdask.errors import InputError
from ctxdask.store.outcomes import DETECTOR as DETECTOR
from ctxdask.store.outcomes import likeliest
from ctxdask.store.reader import Store

CHANGES = ("rejected", "added", "removed", "kept", "relabelled", "replaced", "unscored")


def choose_setting(store: Store, setting: str | None, usual: str = "learned") -> str:
    if setting is None:
        return usual if usual in store.settings else DETECTOR
    if setting not in (DETECTOR, *store.settings):
        raise InputError(
            f"the store has no setting `{setting}`; it has {', '.join([DETECTOR, *store.settings])}"
        )
    return setting


def default_setting(store: Store, setting: str | None) -> str:
    """`learned` where it ran, and else the first that did."""
    usual = "learned" if "learned" in store.settings else next(iter(store.settings), DETECTOR)
    return choose_setting(store, setting, usual)


def verdict(store: Store, setting: str, candidates: slice, owner: Ints) -> tuple[Floats, Bools]:
    """Each candidate's score and whether it is kept. `owner` gives its detection, counted from 0."""
    if setting != DETECTOR:
        column = store.settings.index(setting)
        return store.read("label_score", candidates)[:, column], store.read("label_kept", candidates)[
            :, column
        ]
    return likeliest(
        store.read("candidate_score", candidates), store.read("candidate_proposed", candidates), owner
    )


def changes(kept: Bools, kept_before: Bools, scored: Bools, owner: Ints) -> Ints:
    """For each candidate, its place in `CHANGES`."""
    change = kept + 2 * kept_before
    labelled, labelled_before = (np.bincount(owner, one)[owner] > 0 for one in (kept, kept_before))
    change[kept & ~kept_before & labelled_before] = CHANGES.index("relabelled")
    change[~kept & kept_before & labelled] = CHANGES.index("replaced")
    change[np.bincount(owner, scored)[owner] == 0] = CHANGES.index("unscored")
    return change
