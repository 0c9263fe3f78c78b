"""Reads a table from a store, and returns it or writes it to a file."""

import sys
from collections.abc import Iterator
from typing import Any, Unpack

import pandas as pd

from ctxdask import files
from ctxdask.errors import InputError
from ctxdask.files import Location
from ctxdask.store.view.filters import matching, one_of
from ctxdask.store.view.view import TABLES, Names, StoreView, TableOptions, joined, open_store

STATISTICS = ("co-occurrence", "histogram", "map")


def query(
    store: Location,
    table: str = "annotations",
    *,
    label: Names = None,
    reference: Names = None,
    feature: str | None = None,
    out: Location | None = None,
    format: str | None = None,
    **choice: Unpack[TableOptions],
) -> pd.DataFrame | None:
    view = open_store(store)
    if feature is not None and table != "histogram":
        raise InputError(f"`feature` does not apply to {table}")
    if one_of(table, (*TABLES, *STATISTICS), "table") in TABLES:
        pieces = view.stream(table, label, reference, **choice)
    else:
        pieces = _statistic(view, table, _listed(view, label), _listed(view, reference), feature, choice)
    if out is None:
        return joined(pieces)

    from ctxdask.formats.spreadsheets import TABLE_WRITERS

    write = TABLE_WRITERS[one_of(format or "csv", TABLE_WRITERS, "output format")]
    if out == "-":
        write(pieces, sys.stdout.buffer)
    else:
        with files.publishing(out) as stream:
            write(pieces, stream)
    return None


def _listed(view: StoreView, names: Names) -> list[str]:
    return [
        one_of(name, view.classes, "class") for name in ([names] if isinstance(names, str) else names or ())
    ]


def _statistic(
    view: StoreView,
    table: str,
    labels: list[str],
    references: list[str],
    feature: str | None,
    choice: TableOptions,
) -> Iterator[pd.DataFrame]:
    """One of the view's arrays in long form, without its zeros."""
    allowed = {"where", "limit", "scene_type"} if table == "map" else {"where", "limit"}
    if refused := sorted({key for key, value in choice.items() if value is not None} - allowed):
        raise InputError(f"`{refused[0]}` does not apply to {table}")
    array: Any
    if table == "map":
        if len(labels) != 1 or references:
            raise InputError("a map is of one class: give it with --class")
        array = view.map(labels[0], scene_type=choice.get("scene_type"))
    else:
        if table == "histogram" and not (labels or references):
            raise InputError("a histogram needs a --class, a --reference, or both")
        array = view.co_occurrence() if table == "co-occurrence" else view.histograms(feature or "O")
        array = array.sel(object=labels or slice(None), reference=references or slice(None))
    rows = array.to_series().reset_index()
    rows = rows[rows[array.name] > 0]
    if table == "co-occurrence":
        rows = rows.sort_values(array.name, ascending=False, kind="stable")
    if where := choice.get("where"):
        rows = rows[matching(rows, where)]
    yield rows.iloc[: choice.get("limit")]
