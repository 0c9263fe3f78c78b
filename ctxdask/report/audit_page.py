"""`audit.html`: the findings to review, with their pictures. Its script shows them and records decisions."""

import base64
import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from markupsafe import Markup

from ctxdask.arrays import Floats
from ctxdask.audit.findings import Copies, Findings, Ranked
from ctxdask.formats import polygons
from ctxdask.formats.class_file import ClassFile
from ctxdask.formats.decisions import ACCEPTED, REJECTED, UNDECIDED, image_key
from ctxdask.report.close_up import Frame
from ctxdask.report.page import picture_uri, render
from ctxdask.scenes import Scenes

MOST_FINDINGS = 2_000
LONG_SHOT = 0.2
"""Findings from this suspicion up to one half fill any room that is left, and are shown only on request."""
MISSED_LONG_SHOT = 0.02
"""Lower, since a class that annotators often overlook looks as if it were meant to be left out."""
MOST_NEIGHBOURS = 80
MOST_PIXELS, LONGEST_SIDE, COPY_SIDE = 400_000_000, 960, 400
"""Of all the pictures together, which as JPEG is some 60 MB, of each, and of one that is only compared."""


class Finding(msgspec.Struct, omit_defaults=True):
    kind: str
    image: str
    likely: bool
    suspicion: float | None = None
    reason: str = ""
    place: int | None = None
    """Of the annotation. `draw` makes it the place in the dataset's file, where no class is left out."""
    twin: int | str | None = None
    """The place of the annotation that it repeats, or the name of the image."""
    label: str | None = None
    box: list[float] | None = None
    window: list[float] | None = None
    """What the zoomed view shows."""
    crop: str | None = None
    """That window's own picture, where the scene's is too coarse."""


def choose(found: Findings, copies: Copies, classes: Sequence[str]) -> list[Finding]:
    """The kinds share the limit evenly, as far as each has findings. The rankings must be in order."""

    def each(kind: str, rows: Ranked, reason: Any, **columns: Any) -> Iterator[Finding]:
        suspicion = rows.probability[:MOST_FINDINGS]
        for row in np.flatnonzero(
            suspicion >= (MISSED_LONG_SHOT if kind == "missed" else LONG_SHOT)
        ).tolist():
            own = {name: column[row].tolist() for name, column in columns.items()}
            own |= {"label": classes[own["label"]]} if "label" in own else {}
            likely = bool(rows.log_odds[row] > 0)
            yield Finding(kind, rows.image[row], likely, round(float(suspicion[row]), 3), reason(row), **own)

    issues, boxes, duplicates, missed = found.issues, found.boxes, found.duplicates, found.missed
    kinds = [
        each("class", issues, issues.reason.item, place=issues.place, label=issues.suggested),
        each("box", boxes, boxes.reason.item, place=boxes.place, box=boxes.suggested),
        each(
            "duplicate",
            duplicates,
            lambda row: f"the two boxes overlap by an IoU of {duplicates.iou[row]:.2f}",
            place=duplicates.place,
            twin=duplicates.original_place,
        ),
        each(
            "missed",
            missed,
            lambda row: f"the detector's score is {missed.score[row]:.2f}",
            label=missed.label,
            box=missed.xyxy,
        ),
        (
            Finding("copy", copies.image[row], likely, reason=copies.reason[row], twin=copies.original[row])
            for row, likely in enumerate(copies.probable[:MOST_FINDINGS].tolist())
        ),
    ]
    ranked = [(rank, one) for kind in kinds for rank, one in enumerate(kind)]
    order = np.lexsort(([rank for rank, _ in ranked], [not one.likely for _, one in ranked]))
    return [ranked[row][1] for row in np.sort(order[:MOST_FINDINGS])]


Drawn = tuple[dict[str, dict[str, Any]], dict[int, Finding]]
"""Images by name, and the findings on them by number."""


def draw(written: Scenes, class_file: ClassFile, findings: Sequence[Finding]) -> Drawn:
    """The part of the page that these images give. They must have the dataset's own class names."""
    by_image: dict[Any, list[int]] = defaultdict(list)
    for number, one in enumerate(findings):
        by_image[one.image].append(number)
    names = {*by_image, *(one.twin for one in findings if one.kind == "copy")}
    side = min(LONGEST_SIDE, math.sqrt(MOST_PIXELS * 4 / 3 / max(len(names) + len(findings), 1)))
    classes = [class_file.find(name) for name in written.classes]
    images, drawn = {}, dict[int, Finding]()
    for row, name in enumerate(written.images.name.tolist()):
        if name in names:
            images[name], own = _draw_image(
                written, row, classes, [findings[at] for at in by_image[name]], side
            )
            drawn.update(zip(by_image[name], own, strict=True))
    return images, drawn


def _draw_image(
    written: Scenes, row: int, classes: Sequence[str | None], findings: Sequence[Finding], side: float
) -> tuple[dict[str, Any], list[Finding]]:
    frame, objects = Frame.of(written, row), written.annotations.at(row)
    audited = [place for place, label in enumerate(objects.label) if classes[label] is not None]
    whole, shown, suspects, drawn = np.r_[0, 0, frame.size], set(range(MOST_NEIGHBOURS)), set(), []

    def listed(values: Floats) -> Any:
        return values.round(6 if frame.size.max() == 1 else 2).tolist()

    for one in map(msgspec.structs.replace, findings):
        drawn.append(one)
        if one.kind == "copy":
            continue
        one.place, one.twin = (audited[at] if isinstance(at, int) else None for at in (one.place, one.twin))
        places = [at for at in (one.place, one.twin) if at is not None]
        if one.box:
            # The frame of an image of unknown size is only the extent of its annotations.
            bounded = written.images.sized[row] or frame.size.max() == 1
            one.box = listed(np.clip(one.box, 0, np.tile(frame.size, 2) if bounded else None))
        focus = np.array([*objects.xyxy[places], *filter(None, [one.box])])
        window = frame.window(focus)
        one.window = listed(window)
        if frame.photograph and max(frame.photograph.size) > 1.2 * side and (window != whole).any():
            one.crop = _picture(frame, window, side)
        suspects.update(places)
        shown.update(np.abs(objects.xyxy - focus[0]).sum(axis=1).argsort()[:MOST_NEIGHBOURS].tolist())

    def about(place: int) -> dict[str, Any]:
        own, label = written.classes[objects.label[place]], classes[objects.label[place]]
        found = {"label": label or own, "box": listed(objects.xyxy[place])}
        if place in suspects:
            rings = list(map(listed, polygons.rings_of(objects.outlines.at(place))))
            found |= {"id": objects.id[place], "own": own, "rings": rings}
        return found

    image = {
        "key": image_key(written, row),
        "split": written.images.split[row],
        "size": frame.size.tolist(),
        "count": len(objects),
        "photograph": _picture(
            frame, whole, side if any(one.window for one in drawn) else min(side, COPY_SIDE)
        ),
        "objects": {place: about(place) for place in sorted(shown | suspects) if place < len(objects)},
    }
    return image, drawn


def _picture(frame: Frame, window: Floats, side: float) -> str | None:
    pixels = frame.pixels(window, side, most_zoom=1)
    return None if pixels is None else picture_uri(pixels, longest_side=LONGEST_SIDE, quality=68)


def audit_page(
    dataset: str,
    drawn: Sequence[Drawn],
    classes: Mapping[str, str],
    annotations: int,
    totals: Mapping[str, int],
) -> bytes:
    """`classes` gives what the dataset's files call each class, and `totals` the likely findings by kind."""
    images = {name: image for own, _ in drawn for name, image in own.items()}
    numbered = {number: one for _, own in drawn for number, one in own.items()}
    findings = [numbered[number] for number in sorted(numbered)]
    identity = [
        (one.kind, images[one.image]["key"], one.place, one.twin, one.label, one.box) for one in findings
    ]
    content = {
        "id": hashlib.sha256(msgspec.json.encode(identity)).hexdigest()[:16],
        "classes": list(classes.items()),
        "images": sorted(images.items()),
        "findings": findings,
    }
    script = render("audit.js", accepted=ACCEPTED, rejected=REJECTED, undecided=UNDECIDED)
    return render(
        "audit.html",
        dataset=dataset,
        annotations=annotations,
        totals=totals,
        shown=sum(one.likely for one in findings),
        # In JSON, `<` can only be inside a string. Escaped, no text can end the element.
        content=Markup(msgspec.json.encode(content).replace(b"<", b"\\u003c").decode()),
        script=Markup(script.decode()),
        script_hash=base64.b64encode(hashlib.sha256(script).digest()).decode(),
    )
