"""A wall of numbered lockers that all look the same, seen in part: only the layout tells their classes."""

import numpy as np

from ctxdask.arrays import Floats
from ctxdask.synthetic.offices_and_streets import HEIGHT, WIDTH, Drawing, box_of, rectangle

ROWS, COLUMNS = 3, 8
CLASSES = [str(number + 1) for number in range(ROWS * COLUMNS)]


def draw_lockers(number: int, seed: int = 0) -> Drawing:
    """Five to eight columns of the wall, from any of them. Some doors are off, which leaves gaps."""
    rng = np.random.default_rng([seed, number, 1])
    drawing, columns = Drawing(rng, ""), int(rng.integers(5, COLUMNS + 1))
    first, width = int(rng.integers(COLUMNS - columns + 1)), rng.uniform(0.8, 0.95) * WIDTH / columns
    height, tilt = rng.uniform(32, 40), rng.uniform(-0.06, 0.06)
    left, top = rng.uniform(0, WIDTH - columns * width), rng.uniform(8, HEIGHT - ROWS * height - 8)
    drawing.paint(rectangle((0, 0, WIDTH, HEIGHT)), (214, 205, 186), (190, 200, 205))
    paint = drawing.vary((70, 110, 160), (150, 160, 165), (80, 135, 115))
    for row, column in np.ndindex(ROWS, columns):
        x, y = left + column * width, top + row * height + (column - columns / 2) * width * tilt
        door = rectangle((x + 1, y + 1, x + width - 1, y + height - 1))
        if rng.random() < 0.08:
            drawing.paint(door, (45, 42, 40))
            continue
        drawing.add(CLASSES[row * COLUMNS + first + column], door + rng.normal(0, 0.3, (4, 2)), paint)
        drawing.paint(
            rectangle((x + 0.3 * width, y + 0.6 * height, x + 0.7 * width, y + 0.72 * height)),
            (225, 225, 215),
        )
    return drawing


def misread(drawing: Drawing) -> list[tuple[str, Floats, float]]:
    """Class, box and score from a detector that finds the doors, and misreads one number in eight.

    In one image of five it also numbers a whole row one off.
    """
    rng = drawing.rng
    found: list[tuple[str, Floats, float]] = []
    shifted_row, shift = rng.integers(5 * ROWS), rng.choice([-1, 1])
    for name, polygon in drawing.objects:
        box = box_of(polygon)
        label = CLASSES.index(name)
        label += shift * (label // COLUMNS == shifted_row)
        label += rng.choice([0, -1, 1, -10, 10], p=[0.875, 0.05, 0.05, 0.0125, 0.0125])
        if rng.random() < 0.98:
            jitter = rng.normal(0, 0.03, 4) * np.tile(box[2:] - box[:2], 2)
            found.append((CLASSES[label % len(CLASSES)], box + jitter, rng.beta(6, 2)))
    return found
