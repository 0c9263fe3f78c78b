"""Every kind of evidence, and the feature matrix that some of them make."""

from collections import ChainMap
from collections.abc import Sequence
from functools import cache

import numpy as np

from ctxdask.arrays import Floats
from ctxdask.correction.features import co_occurrence, detector, duplicates, edges, priors, proposal, spatial
from ctxdask.correction.features.evidence import Evidence, Inputs

EVIDENCE = {
    kind.name: kind
    for kind in (
        detector.DETECTOR,
        proposal.PROPOSAL,
        priors.PRIORS,
        duplicates.DUPLICATES,
        co_occurrence.CO_OCCURRENCE,
        spatial.SPATIAL,
    )
}
"""A new scorer is fitted on all of these. A saved one goes on using those that it names."""
KINDS = ChainMap(EVIDENCE, {"edges": edges.EDGES})
"""With those that only the refiner reads."""


@cache
def columns(kinds: tuple[str, ...]) -> dict[str, int]:
    """The place of each column, by its name: `kind/column`."""
    names = (f"{kind}/{column}" for kind in kinds for column in KINDS[kind].columns)
    return {name: place for place, name in enumerate(names)}


def columns_of(kind: str, kinds: tuple[str, ...]) -> list[int]:
    """The places of one kind's columns; none if it is not among `kinds`."""
    return [place for name, place in columns(kinds).items() if name.startswith(f"{kind}/")]


def describe(inputs: Inputs, kinds: Sequence[str]) -> Floats:
    """The (candidates, columns) features of these kinds of evidence."""
    if not len(inputs.log_odds):
        return np.empty((0, len(columns(tuple(kinds)))), np.float32)
    for kind in kinds:
        if kind not in inputs.computed:
            inputs.computed[kind] = _block(inputs, KINDS[kind])
    return np.concatenate([inputs.computed[kind] for kind in kinds], axis=1)


def _block(inputs: Inputs, kind: Evidence) -> Floats:
    arrays = [
        (np.frombuffer(array) if array.dtype.names else array).reshape(len(array), -1)
        for array in kind.compute(inputs)
    ]
    block: Floats = np.concatenate(arrays, axis=1, dtype=np.float32)
    if block.shape[1] != len(kind.columns):
        raise ValueError(f"`{kind.name}` gave {block.shape[1]} columns, and names {len(kind.columns)}")
    return block
