"""`audit.html`: the most doubtful labels, and the likeliest missed objects, each in its scene."""

import posixpath
from dataclasses import dataclass
from functools import cache

import numpy as np

from ctxdask.audit.findings import Issues, Missed, Ranked
from ctxdask.report.drawing import Canvas, Mark, Tone, backdrop
from ctxdask.report.page import render
from ctxdask.scenes import Scenes

MOST_ISSUES = 60
MOST_MISSED = 24
MOST_MARKS = 16
MOST_ON_A_PHOTOGRAPH = 4


@dataclass(frozen=True)
class Card:
    image: str
    label: str
    probability: float
    canvas: Canvas
    marks: list[Mark]


def audit_page(
    dataset: str,
    scenes: Scenes,
    issues: Issues,
    missed: Missed,
    annotations: int,
    suspects: int,
    all_missed: int | None,
) -> bytes:
    """`scenes` holds the images that `issues` and `missed` name."""
    images, names = scenes.images, scenes.classes
    row_of = {name: row for row, name in enumerate(images.name.tolist())}

    @cache
    def canvas_of(row: int) -> Canvas:
        return Canvas.of(images.width[row], images.height[row], backdrop(images.photograph[row]))

    def card(found: Ranked, index: int, tone: Tone) -> Card:
        row, xyxy, label = row_of[found.image[index]], found.xyxy[index], names[found.label[index]]
        canvas, others = canvas_of(row), scenes.annotations.at(row)
        nearest = np.argsort(np.abs(others.xyxy - xyxy).sum(axis=1), kind="stable")
        if found is issues:
            nearest = nearest[nearest != found.place[index]]
        # With no photograph, the other boxes are all that a reader has to go by.
        shown = nearest[: MOST_ON_A_PHOTOGRAPH if canvas.photograph else MOST_MARKS]
        marks = [canvas.mark(others.xyxy[one], names[others.label[one]]) for one in shown[::-1]]
        marks.append(canvas.mark(xyxy, tone=tone))
        return Card(found.image[index], label, float(found.probability[index]), canvas, marks)

    return render(
        "audit.html",
        dataset=posixpath.basename(dataset),
        annotations=annotations,
        suspects=suspects,
        all_missed=all_missed,
        issues=[
            (card(issues, index, "bad"), issues.annotation_id[index], names[other], issues.reason[index])
            for index, other in enumerate(issues.suggested)
        ],
        missed=[(card(missed, index, "note"), score) for index, score in enumerate(missed.score)],
    )
