"""The settings compared, as one picture."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

COLOURS = {"learned": "#1f63c6", "threshold": "#a86a00"}


def settings_figure(rows: Sequence[Mapping[str, Any]]) -> Figure:
    """From the `results` of `metrics.json`: a row of panels without the scene type, and one with it."""
    variants = sorted({row["scene_type"] for row in rows})
    figure = Figure(figsize=(10, 4.2 * len(variants)), layout="constrained")
    for known, panels in zip(
        variants, figure.subplots(len(variants), 3, sharey="row", squeeze=False), strict=True
    ):
        own = sorted(
            (row for row in rows if row["scene_type"] == known and row["f2"] is not None),
            key=lambda row: row["f2"],
        )
        names = [row["setting"] for row in own]
        for axes, measure in zip(panels, ("f2", "precision", "recall"), strict=True):
            axes.barh(
                names, [row[measure] for row in own], color=[COLOURS.get(name, "#b4bdca") for name in names]
            )
            axes.set_title(measure.capitalize() + (", scene type known" if known else ""), fontsize=10)
            axes.spines[["top", "right"]].set_visible(False)
    return figure
