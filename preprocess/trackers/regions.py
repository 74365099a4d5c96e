"""The motion of the region around a point, for places that have no texture of their own.

Edges tell only the motion across them, and corners all of it. Each point takes the affine motion
that best fits those of its own colour, near and far. So a point on a bare arm is led by the arm's
joints more than by the table beside it.
"""

import cv2
import numpy as np

_AREA = 180 * 320  # larger frames are shrunk to this, and lengths below are in its pixels
_SHORTEST = 16  # side that the dense flow accepts
_SAMPLES = 64 * 64  # at most about so many places in a frame have a say
_CHANGED = 3  # levels; pixels that change less say nothing about what moves
_FAINT = 3.0  # levels a pixel; all gradients well above it count alike
_EDGE = 0.25  # gradients along an edge, up to this share of those across it, are taken for noise
_REACH = 4.0  # pixels
_LIKENESS = 30.0  # the difference of appearance at which a place has half the say
_STIFFNESS = np.diag([1e-4, 0.05, 0.05] * 2)  # restraint on a shift and on its slopes, for x and y


class RegionFlow:
    """From one uint8 RGB frame (H, W, 3) to the next."""

    def __init__(self, before: np.ndarray, now: np.ndarray) -> None:
        size = np.array(before.shape[1::-1])
        width, height = np.maximum(_SHORTEST, size * min(1, (_AREA / size.prod()) ** 0.5))
        small = int(width), int(height)
        before, now = (cv2.resize(f, small, interpolation=cv2.INTER_AREA) for f in (before, now))
        self._scale = small / size
        first, second = (cv2.GaussianBlur(_appearance(f), (0, 0), 0.6) for f in (before, now))

        changed = _changed(before, now)
        stride = max(2, round((changed.size / _SAMPLES) ** 0.5))
        y, x = stride * np.array(np.nonzero(changed[::stride, ::stride]))
        self._xy, self._looks = np.column_stack([x, y]).astype("f4"), first[y, x]

        sums = _gradient_sums(first, second, _dense_flow(before, now), changed)
        tensors, pulls = _trusted(sums[y, x].astype(float))
        basis = np.column_stack([np.ones(len(x)), x, y])
        self._normals = np.einsum("mij,ma,mb->miajb", tensors, basis, basis).reshape(-1, 36)
        self._pulls = (pulls * basis[:, None]).reshape(-1, 6)

    def at(self, xy: np.ndarray, colors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The shift in pixels, and the zoom and turn, as complex64 (N,), of points (N, 2).

        `colors` (N, 3) are the points' own, in RGB levels.
        """
        xy = ((xy + 0.5) * self._scale - 0.5).astype("f4")
        far = 1 + _squared_distances(xy, self._xy) / (2 * _REACH**2)
        unlike = 1 + _squared_distances(_appearance(colors), self._looks) / _LIKENESS**2
        weights = (1 / (far * far * unlike)).astype(float)

        # The equations are summed about the frame's origin, and solved about each point.
        axis = np.tile(np.eye(3) / _REACH, (len(xy), 1, 1))
        axis[:, 0, 0], axis[:, 1:, 0] = 1, -xy / _REACH
        centred = np.kron(np.eye(2), axis)
        normal = centred @ (weights @ self._normals).reshape(-1, 6, 6) @ centred.mT
        normal += _STIFFNESS * (normal[:, :1, :1] + normal[:, 3:4, 3:4]) + 1e-6 * np.eye(6)
        pull = centred @ (weights @ self._pulls)[..., None]
        u, ux, uy, v, vx, vy = np.linalg.solve(normal, pull)[..., 0].T
        shift = u / self._scale[0] + 1j * v / self._scale[1]
        warp = 1 + (ux + vy + 1j * (vx - uy)) / (2 * _REACH)
        return shift.astype(np.complex64), warp.astype(np.complex64)


def _appearance(colors: np.ndarray) -> np.ndarray:
    """RGB (..., 3) as (..., 4): mostly hue, since shading does not move with a surface."""
    rgb = colors.astype(np.float32)
    grey = rgb @ np.full((3, 1), 1 / 3, np.float32)
    return np.concatenate([200 * rgb / (3 * grey + 30), grey / 5], axis=-1)


def _changed(before: np.ndarray, now: np.ndarray) -> np.ndarray:
    """bool (H, W), without the border, where gradients are wrong."""
    differs = (cv2.absdiff(before, now).max(axis=2) > _CHANGED).astype(np.uint8)
    return np.pad(cv2.dilate(differs, np.ones((3, 3)))[2:-2, 2:-2] > 0, 2)


def _dense_flow(before: np.ndarray, now: np.ndarray) -> np.ndarray:
    """float32 (H, W, 2) in pixels: a first guess, which catches fast motion."""
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    search.setFinestScale(0)
    first, second = (cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in (before, now))
    return cv2.GaussianBlur(search.calc(first, second, None), (0, 0), 1.5)  # type: ignore[call-overload]


def _gradient_sums(
    before: np.ndarray, now: np.ndarray, flow: np.ndarray, changed: np.ndarray
) -> np.ndarray:
    """(H, W, 5): Lucas-Kanade's sums xx, xy, yy, xt and yt around each pixel, about `flow`."""
    y, x = np.indices(changed.shape, np.float32)
    u, v = flow[..., :1], flow[..., 1:]
    back = cv2.remap(now, x + u[..., 0], y + v[..., 0], cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)
    middle = (before + back) / 2
    dx, dy = (cv2.Sobel(middle, -1, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
    dt = dx * u + dy * v - (back - before)
    channels = np.ones(4, np.float32)  # a product sums them several times faster than `sum`
    weight = changed / ((dx * dx + dy * dy) @ channels + _FAINT**2)
    pairs = (dx, dx), (dx, dy), (dy, dy), (dx, dt), (dy, dt)
    return cv2.GaussianBlur(np.dstack([(a * b) @ channels * weight for a, b in pairs]), (0, 0), 2)


def _trusted(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Equations (M, 2, 2) and (M, 2, 1) for each place's motion, silent along an edge."""
    tensors = sums[:, [[0, 1], [1, 2]]]
    strengths, axes = np.linalg.eigh(tensors)
    along, across = strengths.T
    trust = np.column_stack([(along - _EDGE * across).clip(0) / (along + 1e-9), np.ones(len(sums))])
    kept = (axes * trust[:, None]) @ axes.mT
    return kept @ tensors, kept @ sums[:, 3:, None]


def _squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return ((a * a).sum(axis=1)[:, None] - 2 * a @ b.T + (b * b).sum(axis=1)).clip(0)
