"""Tables as CSV, JSON or Parquet, written a piece at a time."""

import csv
import re
from collections.abc import Callable, Iterable
from itertools import chain
from typing import IO

import numpy as np
import pandas as pd

from ctxdask.formats.coco_rows import json_list

_FORMULA = re.compile(r"^(?=[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula. After an apostrophe, it stays text."""
    return _FORMULA.sub("'", cell)


def _rounded(piece: pd.DataFrame) -> pd.DataFrame:
    """To seven digits, so that a float32 of 0.1 is not written as 0.10000000149."""
    narrow = piece.select_dtypes("float32").astype(float)
    scale = 10 ** (6 - np.floor(np.log10(narrow.abs().clip(1e-15, 1e6))))
    rounded = piece.copy(deep=False)
    rounded[narrow.columns] = (narrow * scale).round() / scale
    return rounded


def write_csv(pieces: Iterable[pd.DataFrame], stream: IO[bytes]) -> None:
    for number, piece in enumerate(map(_rounded, pieces)):
        for name in piece.select_dtypes(exclude=["number", "bool"]).columns:
            cells = piece[name].astype(object)
            unsafe = {
                cell: as_text(cell)
                for cell in cells.unique()
                if isinstance(cell, str) and _FORMULA.match(cell)
            }
            piece[name] = cells.mask(cells.isin(unsafe), cells.map(unsafe)) if unsafe else cells
        text = piece.rename(columns=as_text).to_csv(
            header=number == 0, index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"
        )
        stream.write(text.encode())


def write_json(pieces: Iterable[pd.DataFrame], stream: IO[bytes]) -> None:
    stream.writelines(json_list(row for piece in pieces for row in _rounded(piece).to_dict("records")))
    stream.write(b"\n")


def write_parquet(pieces: Iterable[pd.DataFrame], stream: IO[bytes]) -> None:
    import pyarrow.parquet

    tables = (pyarrow.Table.from_pandas(piece, preserve_index=False) for piece in pieces)
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(stream, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


TABLE_WRITERS: dict[str, Callable[[Iterable[pd.DataFrame], IO[bytes]], None]] = {
    "csv": write_csv,
    "json": write_json,
    "parquet": write_parquet,
}
