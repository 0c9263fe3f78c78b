"""What the two XML formats share."""

import math
import posixpath
from collections.abc import Callable
from typing import Any

from lxml import etree

from ctxdask import files
from ctxdask.errors import InputError
from ctxdask.formats.writing import ExportBatch, ExportJob, decimal, require_pixels

Element = Any
CORNERS = ("xmin", "ymin", "xmax", "ymax")

_PARSER = etree.XMLParser(
    resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True, collect_ids=False
)


def parse(location: str, tag: str = "annotation") -> Element:
    root = etree.fromstring(files.read(location).lstrip(b" \t\r\n"), _PARSER)
    if root.getroottree().docinfo.doctype and next(root.iter(etree.Entity), None) is not None:
        raise InputError("it uses XML entities, which are never expanded; write their text in place")
    if root.tag[0] == "{":
        for element in root.iter(etree.Element):
            element.tag = etree.QName(element).localname
    if root.tag.lower() != tag:
        raise InputError(f"expected an <{tag}> at its root, and found <{root.tag}>")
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


def telling_tag(location: str) -> str | None:
    """The tag that tells VOC from LabelMe; None for a file without objects, or a damaged one."""
    try:
        with files.naming(location):
            root = parse(location)
    except InputError:
        return None
    tags = ("bndbox", "pt", "segm", "imagesize", "size")
    return next((tag for tag in tags if root.find(f".//{tag}") is not None), None)


def write_images(
    job: ExportJob, photographs: str, fill: Callable[[Element, ExportJob, ExportBatch, int, str], None]
) -> list[tuple[str, str]]:
    """Returns each image's path and split."""
    written = []
    (job.folder / "Annotations").mkdir()
    for batch in job.batches():
        require_pixels(batch)
        for image, name in enumerate(batch.images.name.tolist()):
            path = job.path_for(name)
            file_name = job.photograph_name(batch.images, image, path, photographs)
            root = etree.Element("annotation")
            with files.naming(f"image {name}"):
                add(root, folder=posixpath.dirname(path), filename=file_name)
                fill(root, job, batch, image, path)
            job.write(f"Annotations/{path}.xml", etree.tostring(root, encoding="utf-8", pretty_print=True))
            written.append((path, batch.images.split[image]))
    return written


def add(parent: Element, **texts: object) -> None:
    """A child for each value but None."""
    for tag, text in texts.items():
        if text is not None:
            etree.SubElement(parent, tag).text = decimal(text) if isinstance(text, float) else str(text)


def nest(parent: Element, tag: str, **texts: object) -> Element:
    child = etree.SubElement(parent, tag)
    add(child, **texts)
    return child


def score_text(batch: ExportBatch, row: int) -> str | None:
    return None if batch.scores is None else str(batch.scores[row])
