"""What a cross-validation found, as `metrics.json` and the report give it."""

from dataclasses import asdict, dataclass
from typing import Any

from ctxdask.evaluation.measures import MEASURES, Interval, Measures, Scores


@dataclass(frozen=True, eq=False)
class Result:
    setting: str
    scene_type: bool
    """The scene type was assumed known."""
    measures: Measures | None = None
    """None if the setting is not available."""
    by_fold: dict[int, Scores] | None = None
    proved_optimal: float | None = None
    """The share of images."""
    worst_gap: float | None = None
    gain: dict[str, Interval] | None = None
    """Of `learned` over `threshold`, with 95% intervals."""

    def as_row(self) -> dict[str, Any]:
        row: dict[str, Any] = {"setting": self.setting, "scene_type": self.scene_type}
        if self.measures is None:
            return row | dict.fromkeys(MEASURES)
        return (
            row
            | asdict(self.measures.overall)
            | {"proved_optimal": self.proved_optimal, "worst_gap": self.worst_gap}
            | ({"gain": {name: asdict(gain) for name, gain in self.gain.items()}} if self.gain else {})
            | {"by_class": {name: asdict(scores) for name, scores in self.measures.by_class.items()}}
            | {"by_fold": [{"fold": fold} | asdict(scores) for fold, scores in (self.by_fold or {}).items()]}
        )
