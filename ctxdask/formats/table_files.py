"""The columns of a CSV file as spreadsheets save it, or of a Parquet file."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np

from ctxdask import files
from ctxdask.arrays import Floats
from ctxdask.errors import InputError
from ctxdask.formats import limits

_LINES_ABOVE_HEADER = 20
_DELIMITERS = ",;\t|"
_NO_VALUE = frozenset({"", "na", "n/a", "nan", "null", "none", "#n/a", "-"})

Cells = Sequence[Any]
IsHeader = Callable[[Sequence[str]], bool]


def read_columns(location: str, is_header: IsHeader) -> tuple[list[str], list[Cells], Sequence[int], str]:
    """The header, each column's cells, the number by which the user knows each row, and the decimal marks."""
    if files.suffix(location) == ".parquet":
        import pyarrow.parquet

        with files.open_file(location) as stream:
            table = pyarrow.parquet.read_table(stream)
        return (
            table.column_names,
            [column.to_pylist() for column in table.columns],
            range(1, len(table) + 1),
            ".",
        )
    text = files.read_text(location)
    try:
        delimiter, above = find_header(text, is_header) or (",", 0)
        with files.without_gc():
            rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(str(error)) from error
    header = rows[above] if rows else []
    limits.check(len(header), limits.FURTHER_COLUMNS, "columns")
    # Files that were joined end to end repeat their header.
    numbers = [
        at + 1 for at in range(above + 1, len(rows)) if "".join(rows[at]).strip() and rows[at] != header
    ]
    body = [rows[number - 1] for number in numbers]
    for number, row in zip(numbers, body, strict=True):
        if len(row) > len(header) and "".join(row[len(header) :]).strip():
            raise InputError(f"row {number} has {len(row)} cells, and the header {len(header)}")
    columns = zip_longest(header, *(row[: len(header)] for row in body), fillvalue="")
    cells: list[Cells] = [[cell.strip() for cell in column[1:]] for column in columns]
    return header, cells, numbers, _decimal_marks(cells, delimiter)


def find_header(text: str, is_header: IsHeader) -> tuple[str, int] | None:
    """The delimiter and the number of rows above the header, such as a title."""
    for delimiter in _DELIMITERS:
        rows = csv.reader(
            io.StringIO(text[: 1 << 16], newline=""), delimiter=delimiter, skipinitialspace=True
        )
        for above, row in enumerate(islice(rows, _LINES_ABOVE_HEADER)):
            if is_header(row):
                return delimiter, above
    return None


def is_empty(cell: Any) -> bool:
    return cell is None or str(cell).lower() in _NO_VALUE


def texts(cells: Cells) -> list[str]:
    """Without the apostrophe that keeps a spreadsheet from running a cell, and with `3.0` as `3`."""
    plain = {cell: re.sub(r"^'(?=\s*[=+\-@])", "", _text(cell)) for cell in set(cells)}
    return list(map(plain.__getitem__, cells))


def _text(cell: Any) -> str:
    text = "" if cell is None else str(cell)
    return text[:-2] if re.fullmatch(r"\d+\.0", text) else text


def _decimal_marks(columns: Sequence[Cells], delimiter: str) -> str:
    """The marks that the table shows to be decimal ones. `1,234` and `1.234` show nothing."""
    cells = "\n".join(chain.from_iterable(columns))
    shown = (
        mark for mark in ".," if re.search(rf"(?m)^-?(?!{_grouped(mark)}$)[\d.,' ]*[{mark}]\d+%?$", cells)
    )
    return "".join(shown) or ("" if delimiter == ";" else ".")


def _grouped(mark: str) -> str:
    return rf"[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+"


def numbers(cells: Cells, name: str, rows: Sequence[int], marks: str) -> Floats:
    """NaN for an empty cell. A point or comma that is not among the decimal `marks` parts thousands."""
    if "." in marks:
        with suppress(ValueError, TypeError):
            return np.array(cells, np.float64)
    values = np.full(len(cells), np.nan)
    for place, cell in enumerate(cells):
        text = re.sub(r"[\s']", "", unicodedata.normalize("NFKC", str(cell))).replace("\u2212", "-")
        fault = f"row {rows[place]} has `{cell!s:.60}` under `{name}`"
        if not marks and re.search("[.,]", text):
            raise InputError(
                f"{fault}, with a decimal mark or one of thousands; save it with commas between cells"
            )
        for mark in set(".,").difference(marks):
            text = text.replace(mark, "") if re.match(rf"-?{_grouped(mark)}(?!\d)", text) else text
        try:
            if not is_empty(text):
                values[place] = float(text.replace(",", ".").removesuffix("%")) / (100 if "%" in text else 1)
        except ValueError:
            raise InputError(f"{fault}, not a number") from None
    return values
