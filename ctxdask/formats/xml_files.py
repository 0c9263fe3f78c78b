"""What the two XML formats share."""

import math
from typing import Any

from lxml import etree

from ctxdask import files
from ctxdask.errors import InputError

Element = Any

_PARSER = etree.XMLParser(
    resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True, collect_ids=False
)


def parse(location: str) -> Element:
    root = etree.fromstring(files.read(location).lstrip(b" \t\r\n"), _PARSER)
    if root.getroottree().docinfo.doctype and next(root.iter(etree.Entity), None) is not None:
        raise InputError("it uses XML entities, which are never expanded; write their text in place")
    if root.tag[0] == "{":
        for element in root.iter(etree.Element):
            element.tag = etree.QName(element).localname
    if root.tag.lower() != "annotation":
        raise InputError(f"expected an <annotation> of LabelMe or Pascal VOC, and found <{root.tag}>")
    return root


def texts(element: Element | None) -> dict[str, str]:
    """The text of each child, by its tag. Empty children are left out."""
    if element is None:
        return {}
    return {child.tag: text for child in element if (text := (child.text or "").strip())}


def number(fields: dict[str, str], tag: str, default: float | None = None) -> float:
    try:
        return float(fields[tag])
    except KeyError:
        if default is None:
            raise InputError(f"<{tag}> is missing or empty") from None
        return default
    except ValueError:
        raise InputError(f"<{tag}> holds {fields[tag]!r}, which is not a number") from None


def corners(fields: dict[str, str]) -> tuple[float, float, float, float]:
    return number(fields, "xmin"), number(fields, "ymin"), number(fields, "xmax"), number(fields, "ymax")


def flag(fields: dict[str, str], tag: str) -> bool:
    return fields.get(tag, "0").lower() in ("1", "1.0", "true", "yes")


def score(fields: dict[str, str]) -> float:
    return number(fields, "score" if "score" in fields else "confidence", math.nan)
