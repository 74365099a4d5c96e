"""Augmentation as two matrices a clip: one for positions and one for colours.

The position matrix moves pixels, tracks and image keypoints alike, so they cannot drift apart.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import numpy as np
import simplejpeg

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.images import Size, decode_jpeg
from trackpolicy.datasets.spec.fields import Window
from trackpolicy.datasets.spec.normalization import Affine
from trackpolicy.datasets.tracks import inside

LUMA = np.array([0.299, 0.587, 0.114])
_GREY_AXIS_CROSS = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / np.sqrt(3)


@dataclass
class Augmentation:
    """Each range is drawn uniformly, once for each clip and camera."""

    crop_area: float = 1.0  # share of the frame that is kept and resized back
    rotation: float = 0.0  # ± degrees
    shift: float = 0.0  # ± share of each side
    brightness: float = 0.0  # multiplied by 1 ± this
    contrast: float = 0.0  # multiplied by 1 ± this
    saturation: float = 0.0  # multiplied by 1 ± this
    hue: float = 0.0  # ± turns
    jpeg_quality: int | None = None  # a round trip through JPEG, at evaluation too
    point_dropout: float = 0.0  # chance that a tracked point is left out
    point_jitter: float = 0.0  # deviation, in pixels, of an offset to each track and image keypoint

    def __post_init__(self) -> None:
        shares = (self.shift, self.brightness, self.contrast, self.saturation, self.point_dropout)
        if not (0 < self.crop_area <= 1 and all(0 <= share <= 1 for share in (*shares, self.hue))):
            raise InputError(f"Augmentation's shares and factors must lie within 0 to 1: {self}.")
        if self.jpeg_quality not in (None, *range(1, 101)):
            raise InputError(f"augment.jpeg_quality is {self.jpeg_quality}. Use 1 to 100, or null.")

    @property
    def moves(self) -> bool:
        return self.crop_area < 1 or self.rotation != 0 or self.shift != 0

    @property
    def recolours(self) -> bool:
        return any((self.brightness, self.contrast, self.saturation, self.hue))

    def __call__(
        self,
        window: Window,
        cameras: Mapping[str, Size],
        points: Mapping[str, tuple[str, Affine]],
        rng: np.random.Generator | None,
        on_device: bool = False,
    ) -> tuple[dict[str, np.ndarray], dict[str, dict[str, np.ndarray]]]:
        """Augment `window` in place. Without `rng`, give evaluation's view: the centre crop.

        `points` has the image points among `obs`: by key, the camera and the map to its pixels.
        Their camera may have no frames here. Returns which stay in view, and the matrices that
        `on_device` leaves for `augment_on_device`.
        """
        in_view, pending, count = {}, {}, len(next(iter(window["obs"].values())))
        for camera, size in cameras.items():
            moves = self.crop_area < 1 or (rng is not None and self.moves)
            positions = self.positions(count, size, rng) if moves else None
            if camera in window["obs"]:
                pending[camera] = self._frames(window["obs"][camera], positions, rng, on_device)
            if tracks := window.get("tracks", {}).get(camera):
                self._move_tracks(tracks, positions, size, rng)
            for key, (owner, to_pixels) in points.items():
                if owner == camera and key in window["obs"]:
                    xy = self._moved(to_pixels.apply(window["obs"][key]), positions, rng)
                    window["obs"][key] = to_pixels.invert(xy).astype(np.float32)
                    in_view[key] = inside(xy, size)
        return in_view, pending if on_device else {}

    def _frames(
        self,
        clips: np.ndarray,
        positions: np.ndarray | None,
        rng: np.random.Generator | None,
        on_device: bool,
    ) -> dict[str, np.ndarray]:
        """Change `clips` (B, T, H, W, 3) in place, unless `on_device`. Returns the matrices."""
        if self.jpeg_quality:
            for frame in clips.reshape(-1, *clips.shape[2:]):
                decode_jpeg(simplejpeg.encode_jpeg(frame, self.jpeg_quality, "RGB", "420"), frame)
        colours = self.colours(clips[:, 0], rng) if rng and self.recolours else None
        if not on_device:
            augment_clips(clips, positions, colours)
        matrices = {"positions": positions, "colours": colours}
        return {name: m.astype(np.float32) for name, m in matrices.items() if m is not None}

    def positions(self, clips: int, size: Size, rng: np.random.Generator | None) -> np.ndarray:
        """(B, 2, 3) matrices from old to new pixel coordinates."""
        draws = rng.uniform(-1, 1, (clips, 5)) if rng else np.zeros((clips, 5))
        sides = np.array(size[::-1])
        kept = np.sqrt(self.crop_area)
        centre = (sides - 1) / 2
        looked_at = centre + draws[:, :2] * sides * (1 - kept) / 2
        linear = _rotations(np.radians(self.rotation) * draws[:, 2]) / kept
        lands_at = centre + draws[:, 3:] * sides * self.shift
        return np.concatenate([linear, lands_at[..., None] - linear @ looked_at[..., None]], axis=2)

    def colours(self, frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(B, 3, 4) matrices on RGB in 0..255. Contrast turns about the mean grey of `frames`."""
        draws = rng.uniform(-1, 1, (4, len(frames)))
        ranges = np.array([self.brightness, self.contrast, self.saturation])
        brightness, contrast, saturation = 1 + ranges[:, None] * draws[:3]
        angle = (2 * np.pi * self.hue * draws[3])[:, None, None]
        # Hue is a turn about the grey axis, which a matrix can do and HSV's hexagon nearly is.
        turn = (
            np.eye(3) * np.cos(angle) + _GREY_AXIS_CROSS * np.sin(angle) + (1 - np.cos(angle)) / 3
        )
        saturate = LUMA + (np.eye(3) - LUMA) * saturation[:, None, None]
        linear = turn @ saturate * (brightness * contrast)[:, None, None]
        grey = np.array([cv2.mean(frame[::4])[:3] for frame in frames]) @ LUMA
        offset = np.repeat((brightness * (1 - contrast) * grey)[:, None, None], 3, axis=1)
        return np.concatenate([linear, offset], axis=2)

    def _move_tracks(
        self,
        tracks: dict[str, np.ndarray],
        positions: np.ndarray | None,
        size: Size,
        rng: np.random.Generator | None,
    ) -> None:
        if positions is None and not (rng and (self.point_jitter or self.point_dropout)):
            return
        tracks["xy"] = self._moved(tracks["xy"], positions, rng).astype(np.float32)
        visible = tracks["visible"] & inside(tracks["xy"], size)
        kept = visible[:, :1]  # a point must be in view now to be asked about
        if rng and self.point_dropout:
            kept = kept & (rng.random(kept.shape) >= self.point_dropout)
        tracks["visible"], tracks["tracked"] = visible & kept, tracks["tracked"] & kept

    def _moved(
        self, xy: np.ndarray, positions: np.ndarray | None, rng: np.random.Generator | None
    ) -> np.ndarray:
        """`xy` is (B, T, ..., 2). Jitter is the same at all T steps, so motion stays true."""
        if positions is not None:
            flat = xy.reshape(len(xy), -1, 2) @ positions[..., :2].swapaxes(1, 2)
            xy = (flat + positions[:, None, :, 2]).reshape(xy.shape)
        if rng and self.point_jitter:
            xy = xy + rng.normal(0, self.point_jitter, xy[:, :1].shape)
        return xy


def augment_clips(
    clips: np.ndarray, positions: np.ndarray | None, colours: np.ndarray | None
) -> None:
    """Apply each clip's matrices in place to uint8 (B, T, H, W, 3). Uncovered corners are black."""
    if positions is None and colours is None:
        return
    height, width = clips.shape[2:4]
    for number, clip in enumerate(clips):
        repeats = [step > 0 and _equal(clip[step], clip[step - 1]) for step in range(len(clip))]
        for step, frame in enumerate(clip):
            if repeats[step]:
                frame[:] = clip[step - 1]
                continue
            source = frame.copy() if colours is None else cv2.transform(frame, colours[number])
            if positions is None:
                frame[:] = source
            else:
                cv2.warpAffine(source, positions[number], (width, height), frame, cv2.INTER_LINEAR)


def _equal(first: np.ndarray, second: np.ndarray) -> bool:
    middle = len(first) // 2  # one row usually settles it
    return np.array_equal(first[middle], second[middle]) and np.array_equal(first, second)


def _rotations(radians: np.ndarray) -> np.ndarray:
    cos, sin = np.cos(radians), np.sin(radians)
    return np.stack([cos, -sin, sin, cos], axis=-1).reshape(-1, 2, 2)
