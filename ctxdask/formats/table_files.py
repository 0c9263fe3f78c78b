"""The columns of a CSV file as spreadsheets save it, or of a Parquet file."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from itertools import islice, zip_longest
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


def read_columns(location: str, is_header: IsHeader) -> tuple[list[str], list[Cells], Sequence[int]]:
    """The header, each column's cells, and the number by which the user knows each row."""
    if files.suffix(location) == ".parquet":
        import pyarrow.parquet

        with files.open_file(location) as stream:
            table = pyarrow.parquet.read_table(stream)
        return table.column_names, [column.to_pylist() for column in table.columns], range(1, len(table) + 1)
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
    return header, [[cell.strip() for cell in column[1:]] for column in columns], numbers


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


def numbers(cells: Cells, name: str, rows: Sequence[int]) -> Floats:
    """NaN for an empty cell. Commas are decimal marks, unless they could as well be marks of thousands."""
    try:
        return np.array(cells, np.float64)
    except (ValueError, TypeError):
        plain = [re.sub(r"[\s']", "", str(cell)).replace("\u2212", "-") for cell in cells]
    with_comma = [cell for cell in plain if "," in cell]
    grouped = all(re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", cell) for cell in with_comma)
    if with_comma and grouped and not any("." in cell for cell in plain):
        raise InputError(
            f"`{with_comma[0]}` under `{name}` could have a decimal comma or a mark of thousands; "
            "save the table with decimal points"
        )
    values = np.full(len(plain), np.nan)
    for place, cell in enumerate(plain):
        number = (
            cell.replace(",", "")
            if grouped
            else cell.replace(".", "").replace(",", ".")
            if "," in cell
            else cell
        )
        try:
            if not is_empty(cell):
                values[place] = float(number.removesuffix("%")) / (100 if cell.endswith("%") else 1)
        except ValueError:
            raise InputError(f"row {rows[place]} has `{cells[place]}` under `{name}`, not a number") from None
    return values
