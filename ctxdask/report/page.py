"""Pages of one file each, with no requests. Templates escape all text."""

import base64
import io
from collections.abc import Iterable
from functools import cache
from typing import Any

import jinja2
from PIL import Image

from ctxdask.arrays import Pixels
from ctxdask.report import wording


def _span_of(gains: Iterable[wording.Gains]) -> dict[str, float]:
    """One scale that holds zero, and every interval of AP."""
    ends = [
        own[name][end]
        for own in gains
        for name in ("ap", "coco_ap")
        if name in own
        for end in ("low", "high")
    ]
    return {"low": min([0, *ends]), "high": max([0.001, *ends])}


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("ctxdask.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"wording": wording, "span_of": _span_of}
    templates.filters["thousands"] = "{:,}".format
    return templates


def render(template: str, **values: Any) -> bytes:
    return _templates().get_template(template).render(**values).encode()


def picture_uri(picture: Pixels, format: str = "jpeg", longest_side: int = 560, quality: int = 82) -> str:
    image = Image.fromarray(picture)
    image.thumbnail((longest_side, longest_side))
    image.save(content := io.BytesIO(), format, quality=quality, optimize=True)
    return f"data:image/{format};base64,{base64.b64encode(content.getvalue()).decode()}"
