"""Tracks drawn over uint8 RGB frames."""

import math
import unicodedata
from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from trackpolicy.datasets.images import resize, resize_points, size_of
from trackpolicy.datasets.tracks import inside

Color = tuple[int, int, int]

# The first six are Okabe and Ito's, which colour-blind readers can tell apart.
PALETTE: tuple[Color, ...] = (
    (230, 159, 0),
    (86, 180, 233),
    (0, 158, 115),
    (240, 228, 66),
    (204, 121, 167),
    (213, 94, 0),
    (120, 94, 240),
    (170, 170, 170),
)
WHITE: Color = (255, 255, 255)
BLACK: Color = (0, 0, 0)

_SHIFT = 4  # OpenCV takes coordinates in fixed point: sixteenths of a pixel
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_FONT_SCALE = 0.4
_LEGIBLE_HEIGHT = 256
_RING = 5  # radius in pixels


def draw_tracks(
    frame: np.ndarray,
    xy: np.ndarray,
    visible: np.ndarray,
    colors: Color | np.ndarray = PALETTE[0],
    *,
    now: int = -1,
    height: int | None = None,
) -> np.ndarray:
    """A copy of `frame` (H, W, 3) with the tracks `xy` (T, N, 2) where they are `visible` (T, N).

    Trails join all T steps and dots mark step `now`: -1 for a history, 0 for a future. `colors` is
    one RGB colour or one a point (N, 3). The copy has `height`; by default small frames grow.
    """
    canvas = Canvas(frame, height)
    canvas.tracks(xy, visible, colors, now)
    return canvas.image


class Canvas:
    """A resized copy of a frame, drawn on in the pixel coordinates of the original."""

    def __init__(self, frame: np.ndarray, height: int | None = None) -> None:
        self._size = size_of(frame)
        height = height or legible_height(self._size[0])
        width = max(1, round(self._size[1] * height / self._size[0]))
        self.image = np.array(resize(frame, (height, width)), order="C")

    def tracks(
        self, xy: np.ndarray, visible: np.ndarray, colors: Color | np.ndarray, now: int = -1
    ) -> None:
        """Draw trails and dots, as `draw_tracks` does. The first points end up on top."""
        points, shown = self._place(xy, visible)
        colors = np.broadcast_to(colors, (xy.shape[1], 3))
        strokes = np.stack([points[:-1], points[1:]], axis=2)
        drawn = shown[:-1] & shown[1:] & (np.abs(points[1:] - points[:-1]).max(axis=-1) > 2)
        for color in np.unique(colors, axis=0):
            lines = strokes[drawn & (colors == color).all(axis=1)]
            cv2.polylines(self.image, list(lines), False, color.tolist(), 1, cv2.LINE_AA, _SHIFT)

        # Dots shrink in a crowd, so that the picture stays visible under them.
        spacing = math.sqrt(self.image.shape[0] * self.image.shape[1] / max(1, xy.shape[1]))
        radius = min(len(self.image) / 130, spacing / 14)
        centres, fills = points[now, shown[now]].tolist(), colors[shown[now]].tolist()
        outer, inner = (round(size * (1 << _SHIFT)) for size in (radius + 0.7, radius))
        for centre, fill in zip(centres[::-1], fills[::-1], strict=True):
            cv2.circle(self.image, centre, outer, BLACK, cv2.FILLED, cv2.LINE_AA, _SHIFT)
            cv2.circle(self.image, centre, inner, fill, cv2.FILLED, cv2.LINE_AA, _SHIFT)

    def rings(self, xy: np.ndarray, visible: np.ndarray, color: Color = WHITE) -> None:
        """Draw the points `xy` (N, 2) that are `visible` (N,) as rings, numbered from 0."""
        points, shown = self._place(xy, visible)
        for number in np.flatnonzero(shown):
            centre = points[number].tolist()
            for ink, thickness in ((BLACK, 2), (color, 1)):
                cv2.circle(self.image, centre, _RING << _SHIFT, ink, thickness, cv2.LINE_AA, _SHIFT)
            x, y = points[number] >> _SHIFT
            draw_text(self.image, str(number), (int(x) + 6, int(y) - 4), color)

    def _place(self, xy: np.ndarray, visible: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fixed-point positions on the image, and which of them to draw."""
        shown = np.asarray(visible, bool) & inside(xy, self._size)
        size = self.image.shape[0], self.image.shape[1]
        scaled = resize_points(np.where(shown[..., None], xy, 0), self._size, size)
        return np.rint(scaled * (1 << _SHIFT)).astype(np.int32), shown


def legible_height(height: int) -> int:
    """The smallest whole multiple of `height` at which tracks can be made out."""
    return height * math.ceil(_LEGIBLE_HEIGHT / height)


def stacked(images: Sequence[np.ndarray]) -> np.ndarray:
    """One below the other, filled with black to the widest."""
    width = max(each.shape[1] for each in images)
    return np.vstack(
        [np.pad(each, ((0, 0), (0, width - each.shape[1]), (0, 0))) for each in images]
    )


def group_colors(groups: Iterable[str]) -> dict[str, Color]:
    """A colour for each group, in order of first appearance."""
    names = dict.fromkeys(map(str, groups))
    return {name: PALETTE[index % len(PALETTE)] for index, name in enumerate(names)}


def draw_text(image: np.ndarray, text: str, origin: tuple[int, int], color: Color = WHITE) -> None:
    """Write outlined `text` on `image`, with its baseline starting at `origin` (x, y)."""
    text, (x, y) = _ascii(text), origin
    # Thicker strokes would be no outline, since OpenCV 5 sets them in a wider font.
    outline = [((x + dx, y + dy), BLACK) for dx in (-1, 0, 1) for dy in (-1, 0, 1)]
    for place, ink in (*outline, (origin, color)):
        cv2.putText(image, text, place, _FONT, _FONT_SCALE, ink, 1, cv2.LINE_AA)


def text_width(text: str) -> int:
    """The pixels that `draw_text` needs for `text`."""
    return cv2.getTextSize(_ascii(text), _FONT, _FONT_SCALE, 1)[0][0]


def _ascii(text: str) -> str:
    """OpenCV's font has no other letters, so accents are dropped and the rest become `?`."""
    letters = unicodedata.normalize("NFKD", " ".join(text.split()))
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return plain.encode("ascii", "replace").decode()
