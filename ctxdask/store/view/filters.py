"""Filters such as `score > 0.5 and label in ("car", "bus")`. They are parsed and walked, never run."""

import ast
import operator
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from ctxdask.arrays import Bools
from ctxdask.errors import InputError

LONGEST_FILTER = 10_000

_Maybe = pd.arrays.BooleanArray
"""True, false or missing. As in SQL, a missing value passes neither a condition nor its opposite."""

_COMPARISONS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_ARITHMETIC: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
}
_GRAMMAR = "a filter has columns, numbers, quoted text, + - * /, comparisons, `in`, `and`, `or` and `not`"


def matching(table: pd.DataFrame, text: str) -> Bools:
    """Which rows pass the filter."""
    if len(text) > LONGEST_FILTER:
        raise InputError(f"a filter may have at most {LONGEST_FILTER:,} characters")
    try:
        with np.errstate(all="ignore"):
            passed = _condition(ast.parse(text.strip(), mode="eval").body, table)
        return np.asarray(passed.fillna(False) if isinstance(passed, _Maybe) else passed, np.bool_)
    except InputError:
        raise
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError) as error:
        raise InputError(f"cannot read the filter `{text[:200]}`: {_GRAMMAR}") from error


def one_of(name: str, choices: Iterable[str], what: str) -> str:
    listed = list(choices)
    if name in listed:
        return name
    near = listed if len(listed) <= 20 else get_close_matches(name, listed, cutoff=0.4)
    raise InputError(f"there is no {what} `{name}`" + (f"; try {', '.join(near)}" if near else ""))


def _condition(node: ast.expr, table: pd.DataFrame) -> Any:
    if isinstance(node, ast.BoolOp):
        join = operator.and_ if isinstance(node.op, ast.And) else operator.or_
        result = reduce(join, (_condition(part, table) for part in node.values))
    elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        result = ~_condition(node.operand, table)
    elif isinstance(node, ast.Compare):
        steps = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
        result = reduce(operator.and_, (_compared(*step, table) for step in steps))
    else:
        result = _value(node, table)
        if not isinstance(result, _Maybe) and (result := np.asarray(result)).dtype != np.bool_:
            raise InputError(f"`{ast.unparse(node)}` is not true or false; compare it with something")
    return result if isinstance(result, _Maybe) else np.broadcast_to(result, len(table))


def _compared(left: ast.expr, how: ast.cmpop, right: ast.expr, table: pd.DataFrame) -> Any:
    if isinstance(how, ast.In | ast.NotIn):
        options = right.elts if isinstance(right, ast.Tuple | ast.List | ast.Set) else [right]
        among = reduce(operator.or_, (_compared(left, ast.Eq(), one, table) for one in options), np.False_)
        return among if isinstance(how, ast.In) else ~among
    if type(how) not in _COMPARISONS:
        raise InputError(f"use == and != in place of `is`: {_GRAMMAR}")
    sides = [_value(left, table), _value(right, table)]
    if _is_text(sides[0]) != _is_text(sides[1]):
        raise InputError(
            f"`{ast.unparse(left)}` and `{ast.unparse(right)}` are not both text or both numbers"
        )
    for column, other, node in zip(sides, sides[::-1], (left, right), strict=True):
        if isinstance(getattr(column, "dtype", None), pd.CategoricalDtype):
            if not isinstance(how, ast.Eq | ast.NotEq):
                raise InputError(f"`{ast.unparse(node)}` has no order; use ==, != or `in`")
            if isinstance(other, str):
                one_of(other, column.cat.categories, ast.unparse(node))
    if not any(isinstance(side, str) for side in sides) and _is_text(sides[0]):
        sides = [side.to_numpy(object) for side in sides]
    result = _COMPARISONS[type(how)](*sides)
    return result if isinstance(result, _Maybe) else np.asarray(result, np.bool_)


def _is_text(value: Any) -> bool:
    return isinstance(value, str | pd.Series)


def _value(node: ast.expr, table: pd.DataFrame) -> Any:
    """Text as a string or a Series; anything else as a number or an array."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str | int | float):
        return node.value if isinstance(node.value, str | bool) else float(node.value)
    match node:
        case ast.Name(id=name) if name.lower() in ("true", "false"):
            return name.lower() == "true"
        case ast.Name(id=name) | ast.Subscript(ast.Name(id="data"), ast.Constant(value=str(name))):
            if name not in table.columns:
                columns = ", ".join(table.columns)
                raise InputError(
                    f"there is no column `{name}` (text needs quotes); the columns are {columns}"
                )
            if isinstance(table[name].array, _Maybe):
                return table[name].array
            return table[name].to_numpy() if pd.api.types.is_numeric_dtype(table[name]) else table[name]
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return -_number(node.operand, table)
    if isinstance(node, ast.BinOp) and type(node.op) in _ARITHMETIC:
        return _ARITHMETIC[type(node.op)](_number(node.left, table), _number(node.right, table))
    raise InputError(f"`{ast.unparse(node)[:200]}` is not allowed: {_GRAMMAR}")


def _number(node: ast.expr, table: pd.DataFrame) -> Any:
    value = _value(node, table)
    if _is_text(value):
        raise InputError(f"`{ast.unparse(node)}` is text, not a number")
    return np.asarray(value, np.float64)
