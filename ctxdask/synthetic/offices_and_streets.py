"""Synthetic offices and streets for the demo and the tests, with decoys that fool a detector."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from PIL import Image, ImageDraw

from ctxdask.arrays import Floats, Pixels

WIDTH, HEIGHT = 192, 144
OVERSAMPLING = 2

Colour = tuple[int, int, int]
Box = tuple[float, float, float, float]


@dataclass
class Drawing:
    """A picture in the making, with the objects marked on it."""

    rng: np.random.Generator
    scene_type: str
    objects: list[tuple[str, Floats]] = field(default_factory=list)
    """Class name and polygon."""
    relations: list[tuple[int, int, str]] = field(default_factory=list)
    """Subject, object and the name of their relation."""
    canvas: Image.Image = field(
        default_factory=lambda: Image.new("RGB", (WIDTH * OVERSAMPLING, HEIGHT * OVERSAMPLING))
    )

    def vary(self, *colours: Colour) -> Colour:
        red, green, blue = np.clip(
            colours[self.rng.integers(len(colours))] + self.rng.normal(0, 7, 3), 0, 255
        )
        return int(red), int(green), int(blue)

    def paint(self, polygon: Floats, *colours: Colour) -> None:
        ImageDraw.Draw(self.canvas).polygon(
            (polygon * OVERSAMPLING).ravel().tolist(), fill=self.vary(*colours)
        )

    def add(self, name: str, polygon: Floats, *colours: Colour, on: int | None = None) -> int:
        self.paint(polygon, *colours)
        return self.mark(name, polygon, on)

    def mark(self, name: str, polygon: Floats, on: int | None) -> int:
        self.objects.append((name, np.round(polygon, 1)))
        if on is not None:
            self.relations.append((len(self.objects) - 1, on, "on"))
        return len(self.objects) - 1

    def pixels(self) -> Pixels:
        picture = np.asarray(self.canvas.reduce(OVERSAMPLING)) * self.rng.uniform(0.85, 1.05)
        picture += self.rng.normal(0, 4, (HEIGHT, WIDTH, 1))
        return np.asarray(np.clip(picture, 0, 255), np.uint8)


def _fit(shape: Floats | list[tuple[float, float]], box: Box) -> Floats:
    """A shape of the unit square, stretched over a box."""
    left, top, right, bottom = box
    return np.asarray(np.asarray(shape, float) * (right - left, bottom - top) + (left, top))


def box_of(polygon: Floats) -> Floats:
    return np.concatenate([polygon.min(axis=0), polygon.max(axis=0)])


def _inside(box: Box, part: Box) -> Box:
    (left, top), (right, bottom) = _fit([part[:2], part[2:]], box)
    return left, top, right, bottom


def rectangle(box: Box, taper: float = 0) -> Floats:
    return _fit([(taper, 0), (1 - taper, 0), (1, 1), (0, 1)], box)


def _oval(box: Box, radii: Floats | float = 1) -> Floats:
    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    return _fit(np.stack([np.cos(angles) * radii, np.sin(angles) * radii], axis=1) / 2 + 0.5, box)


def _standing(x: float, ground: float, width: float, height: float) -> Box:
    return x - width / 2, ground - height, x + width / 2, ground


CAR = [
    (0, 0.85),
    (0, 0.45),
    (0.2, 0.4),
    (0.3, 0),
    (0.7, 0),
    (0.82, 0.4),
    (1, 0.5),
    (1, 0.85),
    (0.8, 1),
    (0.2, 1),
]
HALF_PERSON = [(0.7, 0), (0.7, 0.18), (1, 0.24), (1, 0.58), (0.85, 1)]
PERSON = HALF_PERSON + [(1 - x, y) for x, y in reversed(HALF_PERSON)]

SIZES = {
    "screen": (38, 29),
    "keyboard": (42, 14),
    "mouse": (14, 17),
    "mug": (13, 16),
    "car": (50, 22),
    "person": (16, 42),
}


def _thing(drawing: Drawing, name: str, x: float, ground: float, scale: float) -> Floats:
    """Paint one of `SIZES`, and return its outline."""
    box = _standing(x, ground, SIZES[name][0] * scale, SIZES[name][1] * scale)

    def part(shape: Callable[[Box], Floats], where: Box, *colours: Colour) -> None:
        drawing.paint(shape(_inside(box, where)), *colours)

    match name:
        case "screen":
            drawing.paint(outline := rectangle(box), (30, 30, 36))
            part(rectangle, (0.08, 0.1, 0.92, 0.88), (70, 120, 190), (200, 210, 220), (40, 60, 80))
        case "keyboard":
            drawing.paint(outline := rectangle(box, 0.06), (40, 40, 45))
            for row, column in np.ndindex(3, 8):
                left, top = 0.1 + column * 0.102, 0.14 + row * 0.26
                part(rectangle, (left, top, left + 0.07, top + 0.17), (170, 170, 175))
        case "mouse":
            drawing.paint(outline := _oval(box), (235, 235, 235), (90, 90, 95))
            part(rectangle, (0.45, 0.05, 0.55, 0.45), (50, 50, 50))
        case "mug":
            part(_oval, (-0.3, 0.25, 0.3, 0.8), (60, 40, 40))
            drawing.paint(outline := rectangle(box), (200, 50, 45), (240, 200, 60), (50, 90, 180))
            part(_oval, (0.05, 0, 0.95, 0.3), (55, 35, 25))
        case "car":
            drawing.paint(outline := _fit(CAR, box), (190, 40, 40), (40, 70, 160), (225, 225, 225))
            part(partial(rectangle, taper=0.15), (0.26, 0.08, 0.75, 0.4), (45, 60, 75))
            for wheel in (0.12, 0.68):
                part(_oval, (wheel, 0.58, wheel + 0.2, 1), (20, 20, 20))
        case _:
            drawing.paint(outline := _fit(PERSON, box), (40, 45, 70))
            part(rectangle, (0, 0.22, 1, 0.56), (220, 170, 50), (200, 70, 110), (60, 160, 170))
            part(_oval, (0.24, 0, 0.76, 0.21), (225, 180, 150), (130, 90, 65))
    return outline


def _posters(drawing: Drawing, count: int) -> None:
    """Pictures of things, hung high and never marked. Only their place tells them from the real ones."""
    rng = drawing.rng
    for x in rng.permutation([34, 96, 158])[:count] + rng.uniform(-4, 4, count):
        name, scale = str(rng.choice(list(SIZES))), rng.uniform(0.8, 1.0)
        width, height = np.multiply(SIZES[name], scale) + 16
        bottom = height + rng.uniform(-4, 2)
        backing = (165, 120, 75) if name in ("keyboard", "mouse", "mug") else (95, 95, 100)
        if name != "screen":
            drawing.paint(rectangle(_standing(x, bottom, width, height)), backing)
        _thing(drawing, name, x, bottom - 8, scale)


def _office(drawing: Drawing) -> None:
    rng = drawing.rng
    skirting, scale = rng.uniform(102, 118), rng.uniform(0.85, 1.15)
    drawing.add("wall", rectangle((0, 0, WIDTH, skirting)), (214, 205, 186), (190, 200, 205), (225, 222, 215))
    floor = drawing.add("floor", rectangle((0, skirting, WIDTH, HEIGHT)), (110, 105, 105), (95, 80, 100))
    _posters(drawing, int(rng.integers(1, 4)))
    middle, back = rng.uniform(78, 114), skirting - rng.uniform(14, 20)
    top = (middle - 68 * scale, back, middle + 68 * scale, back + 32 * scale)
    for leg in (0.02, 0.95):
        drawing.paint(rectangle(_inside(top, (leg, 1, leg + 0.03, 1.6))), (70, 50, 35))
    desk = drawing.add("desk", rectangle(top, 0.08), (165, 120, 75), (185, 150, 105), on=floor)

    def put(name: str, x: float, ground: float) -> int:
        return drawing.mark(name, _thing(drawing, name, x, ground, scale), on=desk)

    x = middle + rng.uniform(-12, 6) * scale
    drawing.paint(rectangle(_standing(x, back + 6, 8 * scale, 6)), (45, 45, 50))
    screen = put("screen", x, back + 1)
    if rng.random() < 0.9:
        keyboard = put("keyboard", x + rng.normal(0, 2), back + 26 * scale)
        drawing.relations.append((screen, keyboard, "behind"))
        if rng.random() < 0.8:
            mouse = put("mouse", x + rng.uniform(32, 38) * scale, back + 26 * scale)
            drawing.relations.append((mouse, keyboard, "beside"))
    if rng.random() < 0.7:
        put("mug", x - rng.uniform(32, 40) * scale, back + rng.uniform(12, 24) * scale)


def _street(drawing: Drawing) -> None:
    rng = drawing.rng
    horizon = rng.uniform(72, 88)
    kerb = horizon + rng.uniform(14, 22)
    sky = drawing.add("sky", rectangle((0, 0, WIDTH, horizon)), (140, 185, 235), (170, 200, 235))
    grass = drawing.add("grass", rectangle((0, horizon, WIDTH, kerb)), (105, 160, 70))
    road = drawing.add("road", rectangle((0, kerb, WIDTH, HEIGHT)), (105, 105, 110), (85, 85, 90))
    drawing.relations += [(sky, grass, "above"), (sky, road, "above")]
    plots = rng.permutation([32, 96, 160]) + rng.uniform(-6, 6, 3)
    for x in plots[: rng.integers(1, 3)]:
        box = _standing(x, horizon + 3, rng.uniform(40, 56), rng.uniform(36, 54))
        drawing.add("building", rectangle(box), (175, 110, 90), (205, 195, 175), (160, 155, 150), on=grass)
        for row, column in np.ndindex(3, 3):
            left, top = 0.12 + column * 0.29, 0.1 + row * 0.28
            drawing.paint(rectangle(_inside(box, (left, top, left + 0.18, top + 0.16))), (50, 65, 85))
    drawing.paint(rectangle(_standing(plots[2], horizon + 6, 4, 20)), (80, 55, 35))
    crown = _standing(plots[2], horizon - 6, rng.uniform(30, 44), rng.uniform(34, 44))
    drawing.add("tree", _oval(crown, rng.uniform(0.82, 1, 16)), (50, 110, 50), (70, 125, 50), on=grass)
    _posters(drawing, int(rng.integers(0, 3)))
    for x in rng.permutation([34, 96, 158]) + rng.uniform(-5, 5, 3):
        if name := str(rng.choice(["car", "person", ""], p=[0.5, 0.35, 0.15])):
            outline = _thing(drawing, name, x, rng.uniform(kerb + 20, HEIGHT - 3), rng.uniform(0.85, 1.15))
            drawing.mark(name, outline, on=road)


def draw_scene(number: int, seed: int = 0) -> Drawing:
    """Offices and streets by turns. A scene depends only on its number and the seed."""
    drawing = Drawing(np.random.default_rng([seed, number]), "outdoor" if number % 2 else "indoor")
    (_street if number % 2 else _office)(drawing)
    return drawing


def imitate_detector(drawing: Drawing, classes: list[str]) -> list[tuple[str, Floats, float]]:
    """Class, box and score of what a weak detector finds: most objects, duplicates and false alarms."""
    rng = drawing.rng
    found: list[tuple[str, Floats, float]] = []
    for name, polygon in drawing.objects:
        box = box_of(polygon)
        size = np.tile(box[2:] - box[:2], 2)
        if rng.random() < 0.95:
            found.append((name, box + rng.normal(0, 0.04, 4) * size, rng.beta(3, 2)))
        if rng.random() < 0.3:
            found.append(
                (
                    str(rng.choice([name, rng.choice(classes)])),
                    box + rng.normal(0, 0.1, 4) * size,
                    rng.beta(2, 4),
                )
            )
    for _ in range(rng.integers(2, 6)):
        corner = rng.uniform(0, (WIDTH - 40, HEIGHT - 30))
        found.append(
            (
                str(rng.choice(classes)),
                np.concatenate([corner, corner + rng.uniform(10, (40, 30))]),
                rng.beta(2, 3),
            )
        )
    return found
