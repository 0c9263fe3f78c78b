"""Probability maps drawn with contours, and the efficacy of searching by them."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from ctxdask.arrays import Floats, Pixels
from ctxdask.maps.holdout import LINEAR, MapExample
from ctxdask.maps.probability import ProbabilityMap

CONTOUR_MASSES = (0.9, 0.75, 0.5, 0.25)
_COLOURS = {
    LINEAR: "#667284",
    "object": "#a86a00",
    "scene": "#0a7f5c",
    "scene+area": "#7a4fb5",
    "conditional": "#1f63c6",
}
_CONTOURS = "Contours hold 25%, 50%, 75% and 90% of a map."


def figure_png(figure: Figure) -> bytes:
    figure.savefig(content := io.BytesIO(), format="png", dpi=120)
    return content.getvalue()


def draw_map(axes: Axes, found: ProbabilityMap, picture: Pixels | None = None) -> None:
    """In the unit square, with y downwards. Contours enclose `CONTOUR_MASSES` of the probability."""
    if picture is None:
        axes.imshow(found.probability, extent=(0, 1, 1, 0), cmap="Blues", vmin=0, alpha=0.8)
    else:
        axes.imshow(picture, extent=(0, 1, 1, 0), alpha=0.6)
    along = np.linspace(0, 1, len(found.probability))
    levels = np.unique([found.level(mass) for mass in CONTOUR_MASSES])
    axes.contour(along, along, found.probability, levels, colors="#123c7a", linewidths=1)
    axes.set(xlim=(0, 1), ylim=(1, 0), xticks=[], yticks=[])


def _plain(name: str) -> str:
    """Matplotlib would read text between dollar signs as a formula."""
    return (name if len(name) <= 32 else f"...{name[-29:]}").replace("$", r"\$")


def examples_figure(
    examples: Sequence[MapExample], pictures: Sequence[Pixels | None], target: str, source: str | None
) -> Figure:
    """A row for each held-out image, and a column for each kind of map."""
    rows, columns = len(examples), len(examples[0].maps)
    figure = Figure(figsize=(max(2.4 * columns, 5.5), 2.6 * rows + 0.5), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False).tolist()
    for row, example, picture in zip(grid, examples, pictures, strict=True):
        for axes, (name, found) in zip(row, example.maps.items(), strict=True):
            draw_map(axes, found, picture)
            for x, y, width, height in example.sources:
                corner = (x - width / 2, y - height / 2)
                axes.add_patch(Rectangle(corner, width, height, fill=False, color="#a86a00", linewidth=1.5))
            axes.plot(*example.targets[:, :2].T, "*", color="#c93a1d", markersize=12, markeredgecolor="white")
            if row is grid[0]:
                axes.set_title(name, fontsize=11)
        row[0].set_ylabel(_plain(example.name), fontsize=8)
    known = "the other objects" if source is None else _plain(source)
    figure.supxlabel(f"Stars: {_plain(target)}. Boxes: {known}.\n{_CONTOURS}", fontsize=9)
    return figure


def efficacy_figure(
    efforts: Mapping[str, Floats], object_map: ProbabilityMap, centres: Floats, target: str
) -> Figure:
    """The training centres on their object map, beside the targets found against the frame searched."""
    figure = Figure(figsize=(9.5, 4.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    draw_map(left, object_map)
    left.plot(*centres[:1000].T, ".", color="#c93a1d", markersize=2.5)
    left.set_title(f"Training centres of {_plain(target)}, and the object map", fontsize=10)
    left.set_xlabel(_CONTOURS, fontsize=9)
    found = np.linspace(0, 1, 201)
    for name, effort in efforts.items():
        style = "--" if name == LINEAR else "-"
        right.plot(100 * np.quantile(effort, found), 100 * found, style, color=_COLOURS[name], label=name)
    right.set(xlim=(0, 100), ylim=(0, 101), xlabel="Image searched (%)", ylabel="Held-out targets found (%)")
    right.grid(color="#dfe3e9")
    right.legend(loc="lower right")
    return figure
