"""What a run leaves in the dashboard. Artifacts are Markdown, so they hold no text of the user's."""

import re
from collections.abc import Callable
from typing import Any

from prefect.artifacts import create_image_artifact, create_table_artifact

from ctxdask.evaluation.measures import MEASURES
from ctxdask.model.trained import Model


def _table(key: str, description: str, rows: list[dict[str, Any]]) -> None:
    rounded = [
        {name: round(cell, 4) if isinstance(cell, float) else cell for name, cell in row.items()}
        for row in rows
    ]
    create_table_artifact(rounded, key=key, description=description)


def show_crossval(metrics: dict[str, Any]) -> None:
    from ctxdask.report.page import figure_uri
    from ctxdask.report.settings_figure import settings_figure

    rows = [{name: row[name] for name in ("setting", "scene_type", *MEASURES)} for row in metrics["results"]]
    rows.sort(key=lambda row: (row["scene_type"], -(row["f2"] or 0)))
    _table("crossval-metrics", "The settings, by F2.", rows)
    create_image_artifact(
        figure_uri(settings_figure(rows)), key="crossval-settings", description="The settings compared."
    )


def show_model(model: Model) -> None:
    trained, check = model.training, model.learned.check
    row = {"images": trained.images, "annotations": trained.annotations, "candidates": trained.candidates}
    _table("model", str(check or "Trained on annotations alone."), [row])


def show_retrain(entry: dict[str, Any]) -> None:
    rows = [{"model": "new", "version": entry["version"], **entry["held_out"]}]
    if entry["current_held_out"]:
        rows.append({"model": "current", "version": entry["current"], **entry["current_held_out"]})
    verdict = "is promoted" if entry["promoted"] else "is worse, and is not promoted"
    verdict = "would undo a restore, and is not promoted" if entry["restored"] else verdict
    _table("retrain", f"The new model {verdict}.", rows)
    if entry["drift"]:
        # A class's name is the user's, so only its letters and digits are shown.
        moved = [one | {"measure": re.sub(r"[\W_]+", " ", one["measure"])} for one in entry["drift"]]
        _table("drift", "What has moved since the current model was trained, in means for an image.", moved)


BY_COMMAND: dict[str, Callable[[Any], None]] = {
    "crossval": show_crossval,
    "train": show_model,
    "retrain": show_retrain,
    "relabel": lambda tally: _table("relabel", "Detections re-labelled.", [tally]),
}
