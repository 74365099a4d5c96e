"""Found points in a store, where they are a track set."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trackpolicy.common.hashing import stable_hash
from trackpolicy.datasets.recording import Recording
from trackpolicy.datasets.tracks import Segment
from trackpolicy.migrations import older_point_set_name
from trackpolicy.points.clicks import Clicks
from trackpolicy.points.finder import Finder
from trackpolicy.points.learning import finder_name
from trackpolicy.points.model import PointModel, models_digest

_VERSION = 1  # raise it when the same clicks give other points


def point_set_name(store: Path, choice: list[Clicks] | list[str], finder: Finder) -> str:
    """From the clicks, or from the cameras on which points are chosen automatically."""
    identity = choice, finder_name(finder), finder.settings()
    if (older := older_point_set_name(*identity)) and models_path(store, older).exists():
        return older
    return f"points-{stable_hash(_VERSION, *identity)[:8]}"


def models_path(store: Path, name: str) -> Path:
    return store / "points" / f"{name}.npz"


def is_point_set(settings: dict[str, Any]) -> bool:
    """From those that a track set records. Its points are then inputs, and no targets."""
    return "looks" in settings


@dataclass(frozen=True)
class EpisodeFinder:
    """What preparation runs on each episode."""

    models: dict[str, PointModel]  # by the store's name for each camera
    device: str | None = None

    def settings(self) -> dict[str, Any]:
        names = {camera: model.names for camera, model in self.models.items()}
        return {"points": names, "version": _VERSION, "looks": models_digest(self.models)}

    def __call__(self, episode: Recording) -> tuple[dict[str, list[Segment]], dict[str, float]]:
        segments, metrics = {}, {}
        for camera in (camera for camera in self.models if camera in episode.cameras):
            points = self.models[camera].find(episode, camera, self.device)
            segments[camera] = [points.as_segment()]
            for name, point in points.items():
                metrics[f"{camera}/{name}/visible_share"] = float(point.visible.mean())
                metrics[f"{camera}/{name}/confidence"] = float(point.confidence.mean())
        return segments, metrics
