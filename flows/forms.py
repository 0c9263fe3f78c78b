"""A command's parameters as the dashboard's form shows them, and the values that come back from it."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import WithJsonSchema

from ctxdask import files
from ctxdask.commands import Parameter
from ctxdask.errors import InputError
from ctxdask.formats.registry import format_names
from ctxdask.model.labeller import SETTINGS
from ctxdask.options import Input, Location, Output

_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number"}
_CHOICES: dict[str, Sequence[str]] = {
    "setting": SETTINGS,
    "settings": SETTINGS,
    "format": format_names("dataset"),
}
"""Those that are not declared, since `--help` would have to import too much to know them."""


def field_type(one: Parameter) -> Any:
    """Parameters travel as JSON, so the objects that Python callers may pass are left out."""
    option, is_path = one.option, isinstance(one.option, Input | Output)
    kind: Any = Location if is_path else one.scalar
    value: dict[str, Any] = {"type": _JSON_TYPES[one.scalar]}
    if choices := option.choices or _CHOICES.get(one.name):
        value["enum"] = list(choices)
    bounds = {"exclusiveMinimum" if one.scalar is float else "minimum": option.least, "maximum": option.most}
    value |= {name: bound for name, bound in bounds.items() if bound is not None}
    # The form has a tab for each alternative.
    tabs = {"one" if one.is_list else "set": value}
    if one.is_list:
        several: Any = list[kind] if one.default is None else tuple[kind, ...]
        kind, tabs = (kind | several, tabs) if one.takes_one_path else (several, {})
        tabs["several"] = {"type": "array", "items": value}
    if one.default is None:
        kind, tabs["not set"] = kind | None, {"type": "null"}
    titled = {"anyOf": [schema | {"title": title} for title, schema in tabs.items()]}
    return Annotated[kind, WithJsonSchema(titled if len(tabs) > 1 else tabs.popitem()[1])]


def entered(one: Parameter, value: Any) -> Any:
    """Without the space around it, such as the line break of Enter. An empty box is one that is not set."""
    if isinstance(value, list | tuple):
        return [each for each in (_stripped(one, each) for each in value) if each != ""] or one.default
    if (value := _stripped(one, value)) == "" and one.required:
        raise InputError(f"`{one.name}` is empty")
    return one.default if value == "" else value


def _stripped(one: Parameter, value: Any) -> Any:
    return value.strip("\r\n" if one.option.metavar == "REGEX" else None) if isinstance(value, str) else value


def located(one: Parameter, value: Any) -> Any:
    """With whole paths, for a run or a reader in another folder."""
    if not isinstance(one.option, Input | Output) or value in (None, "thesis"):
        return value
    several = isinstance(value, list | tuple)
    return [files.absolute(each) for each in value] if several else files.absolute(value)
