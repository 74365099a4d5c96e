"""A policy's points, found in the frames that it is given."""

from collections.abc import Callable, Mapping

import numpy as np

from trackpolicy.datasets.drawing import PALETTE, Canvas, draw_text
from trackpolicy.datasets.images import FrameTransform, resize_points
from trackpolicy.datasets.points.finder import Points
from trackpolicy.datasets.points.models import PointModel


class LivePoints:
    """Follows each camera's points through a batch of B episodes."""

    def __init__(
        self, models: Mapping[str, PointModel], transforms: Mapping[str, FrameTransform]
    ) -> None:
        """Both go by camera. `transforms` turn its frames into stored ones."""
        self._models, self._transforms = models, transforms
        self._finders: dict[str, list[Callable[[np.ndarray], Points]]] = {}
        self._frames: dict[str, list[np.ndarray]] = {}
        self._found: dict[str, Points] = {}

    def __call__(self, step: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """From each camera's next frames (B, H, W, 3), its points (B, N, 2)."""
        for camera, model in self._models.items():
            frames = self._frames[camera] = [*map(self._transforms[camera], step[camera])]
            finders = self._finders.setdefault(camera, [model.finder() for _ in frames])
            self._found[camera] = Points.stack(
                find(f) for find, f in zip(finders, frames, strict=True)
            )
        return {camera: found.xy for camera, found in self._found.items()}

    def visible(self) -> np.ndarray:
        """bool (B, N), of all cameras."""
        return np.hstack([found.visible for found in self._found.values()])

    def by_name(self) -> dict[str, dict[str, Points]]:
        return {
            camera: {
                name: Points(*(values[:, number].copy() for values in found))
                for number, name in enumerate(self._models[camera].names)
            }
            for camera, found in self._found.items()
        }

    def picture(self, row: int, height: int = 384) -> np.ndarray:
        """One episode's cameras side by side. A lost point is named as lost."""
        panels = []
        for camera, points in self.by_name().items():
            frame = self._frames[camera][row]
            canvas = Canvas(frame, height)
            for number, (name, (xy, _, visible)) in enumerate(points.items()):
                colour = PALETTE[number % len(PALETTE)]
                canvas.tracks(xy[row, None, None], visible[row, None, None], colour)
                x, y = resize_points(xy[row], frame.shape[:2], canvas.image.shape[:2]).astype(int)
                draw_text(
                    canvas.image, name + " (lost)" * (not visible[row]), (x + 6, y - 4), colour
                )
            panels.append(canvas.image)
        return np.hstack(panels)
