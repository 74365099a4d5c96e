"""Points that come with the data as labels, and that a detector learns to give in use."""

import math
from typing import Any

from torch import Tensor

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.spec.batch import Batch
from trackpolicy.datasets.spec.data_spec import DataSpec
from trackpolicy.policy.building import build_module
from trackpolicy.policy.features.base import Feature, with_obs
from trackpolicy.policy.normalizer import Normalizer, to_pixels


class DetectedPoints(Feature):
    def __init__(self, spec: DataSpec, key: str, detector: dict[str, Any] | None) -> None:
        super().__init__()
        if not detector:
            raise InputError(f"policy.detect=[{key}] needs a policy.detector.")
        if (
            key not in spec.point_maps(0)
            or spec.image_points[key].camera not in spec.fields.cameras
        ):
            raise InputError(
                f"To detect {key!r}, say which of the input cameras shows it, with "
                f"+data.image_points.{key}.camera=NAME."
            )
        self.key, self.camera = key, spec.image_points[key].camera
        self.shape = spec.fields.arrays[key]
        self.normalizer = Normalizer(spec, self.camera)
        self.to_pixels = to_pixels(spec, key)
        size, points = spec.fields.cameras[self.camera], math.prod(self.shape) // 2
        self.detector = build_module(detector, size, points)

    def observe(self, batch: Batch) -> Batch:
        """Adds the points (B, T, *shape), in the array's own units."""
        frames = batch.obs[self.camera]
        pixels = self.detector(self.normalizer.planes(frames, batch.embodiment))
        return self._with_points(batch, pixels.view(*frames.shape[:2], *self.shape))

    def supervise(self, batch: Batch) -> tuple[Batch, dict[str, Tensor]]:
        """The labels as the detector might have found them, and its error in pixels."""
        labels = self.to_pixels(batch.obs[self.key], batch.embodiment)
        some = slice(None, None, max(1, len(batch) // self.detector.frames_per_step))
        frames = self.normalizer.planes(batch.obs[self.camera][some, -1:], batch.embodiment[some])
        present = batch.present[self.key] & batch.present[self.camera]
        visible = batch.visible[self.key][some, -1].view(len(frames), -1) & present[some, None]
        error = self.detector.error_px(frames, labels[some, -1].view(len(frames), -1, 2), visible)
        return self._with_points(batch, self.detector.add_noise(labels)), {f"{self.key}_px": error}

    def _with_points(self, batch: Batch, pixels: Tensor) -> Batch:
        return with_obs(batch, {self.key: self.to_pixels.invert(pixels, batch.embodiment)})
