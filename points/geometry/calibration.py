"""Fitting a fixed camera to the robot's own motion, with no board and no click on the hand.

The objects that the hand meets say where it is in the picture. Tracks near that place, and the
objects while they are held, say how it moves there. The arm's other parts move differently.
With no objects known, the hand is the cluster of tracks that keeps best to its motion.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from trackpolicy.datasets.images import Size
from trackpolicy.points.geometry import CannotWarp
from trackpolicy.points.geometry.contacts import Contact, Demonstration
from trackpolicy.points.geometry.hand_tracks import Moves
from trackpolicy.points.geometry.pinhole import Pinhole

_GUESSES, _STARTS = 3000, 3
_GUESSED_TRACKS = 500
_TRACK_ERROR_CM, _OBJECT_ERROR_CM = 0.5, 0.7
_NEAR_CM = 8.0  # from the hand's place in the picture, where its tracks are
_GRASP_CM = 5.0  # from that place to a point of the object
_REPEATS = 10  # demonstrations that the lens counts for, where no points tell their number
_FEWEST_LEGS, _EXPLAINED = 3, 0.4
_LEVEL = 0.25  # the sine of the steepest angle at which a camera may look up
_AGREEING = 0.3  # of the tracks near the hand
_SPREAD = 0.08  # of the motion along its main direction, that it needs across it


class Calibration(NamedTuple):
    """The camera takes the hand's position to where it holds things, such as its fingertips."""

    camera: Pinhole  # in centimetres
    residual: float  # pixels: the median error of what moves with the hand
    cost: float


class _Guess(NamedTuple):
    """A camera without perspective."""

    rotation: np.ndarray  # (3, 3)
    scale: float  # pixels to a centimetre
    pixel: np.ndarray  # (2,): of the `middle`
    middle: np.ndarray  # (3,): the hand's mean place


def met_places(
    demos: Sequence[Demonstration],
    contacts: Sequence[Contact],
    point: int,
    at_the_end: bool = False,
) -> Moves:
    """A point from where the hand meets it, to itself and to a few places that it is taken to."""
    legs = []
    for demo, contact in zip(demos, contacts, strict=True):
        if (at_the_end or point in contact.object) and np.isfinite(demo.rest[point, 0]):
            steps = np.arange(contact.step, contact.release + 1)[: 0 if at_the_end else None]
            steps = steps[demo.visible[steps, point]]
            steps = steps[:: -(len(steps) // 6 + 1)]
            xy = np.vstack([demo.rest[point], demo.xy[steps, point]])
            hand = demo.hand[[contact.release if at_the_end else contact.step, *steps]]
            pairs = np.column_stack([np.zeros(len(xy), int), np.arange(len(xy))])
            legs.append(Moves.of(xy[pairs], hand[pairs]))
    return Moves.joined(legs)


def calibrate(tracks: Moves, met: Sequence[Moves], size: Size) -> Calibration:
    """`tracks` are of all that moves, and `met` has the `met_places` of any points.

    Raises CannotWarp, with the reason, if the motion does not determine the camera.
    """
    if len(np.unique(tracks.leg)) < _FEWEST_LEGS:
        raise CannotWarp("too little moves in its picture while the hand does")
    guesses, is_planar = _guesses(tracks, Moves.joined(met)), not tracks.hand[..., 2].any()
    fit = _Fit(tracks, met, size, guesses[0].scale)
    # Without perspective, a camera below the table would give the mirror image of one above it.
    views = [
        guess._replace(rotation=guess.rotation * np.array([[1], [1], [ahead]]))
        for guess in guesses
        for ahead in (1, -1)
        if (ahead > 0 if is_planar else ahead * guess.rotation[2, 2] < _LEVEL)
    ]
    # An object that tilts or slips in the hand can favour a camera that the tracks rule out.
    refusals = []
    for camera, cost in sorted((fit.solve(*view) for view in views), key=lambda pair: pair[1]):
        try:
            return Calibration(camera, _residual(camera, fit, tracks, met), cost)
        except CannotWarp as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _residual(camera: Pinhole, fit: "_Fit", tracks: Moves, met: Sequence[Moves]) -> float:
    """In pixels. Raises CannotWarp unless enough of the motion bears the camera out."""
    near = Moves(*(each[fit.nearness(camera) > 0.3] for each in tracks))
    moves = Moves.joined([near, *met])
    errors, steps = (
        np.linalg.norm(_errors(camera, moves), axis=1),
        np.diff(moves.hand, axis=1)[:, 0],
    )
    lengths = np.linalg.norm(steps, axis=1)
    fits = (errors < fit.scale * (_TRACK_ERROR_CM + 0.1 * lengths)) & (lengths > 2)
    explained = len(np.unique(near.leg[fits[: len(near.leg)]])) / len(np.unique(tracks.leg))
    if explained < _EXPLAINED:
        raise CannotWarp(f"what it shows follows the hand along only {explained:.0%} of its path")
    if fits[: len(near.leg)].mean() < _AGREEING:
        raise CannotWarp("most of what moves near the hand does not follow it")
    places = Moves.joined(met or [near]).hand[:, 0]
    directions = np.vstack([steps[fits], places - places.mean(axis=0)])
    if (spread := np.linalg.svd(directions, compute_uv=False))[1] < _SPREAD * spread[0]:
        raise CannotWarp("the hand moves along one line only")
    return float(np.median(errors[fits]))


def _guesses(tracks: Moves, met: Moves) -> list[_Guess]:
    """The best few."""
    tracks = Moves(*(each[:: len(each) // _GUESSED_TRACKS + 1] for each in tracks))
    met = Moves(*(each[:: len(each) // 50 + 1] for each in met))
    middle = (met if len(met.leg) else tracks).hand[:, 1].mean(axis=0)
    rotations = Rotation.random(_GUESSES, random_state=0).as_matrix().astype("f4")
    shifts, moves = (np.diff(each, axis=1)[:, 0].astype("f4") for each in tracks[:2])

    def seen(places: np.ndarray) -> np.ndarray:
        return places.astype("f4") @ rotations[:, :2].mT

    def closeness(pixels: np.ndarray, predicted: np.ndarray, within: np.ndarray) -> np.ndarray:
        x, y = np.moveaxis(pixels.astype("f4") - predicted, -1, 0)
        return 1 / (1 + np.square((x * x + y * y) / np.square(within, dtype="f4")))

    lengths, reach = (np.linalg.norm(each, axis=1) for each in (moves, met.hand[:, 1] - middle))
    in_leg = (tracks.leg[:, None] == np.unique(tracks.leg)).astype("f4")
    scales = np.median(np.linalg.norm(shifts, axis=1) / lengths) * np.geomspace(0.7, 2.4, 7)
    predicted = seen(moves), seen(tracks.hand[:, 0] - middle), seen(met.hand[:, 1] - middle)
    votes, pixels = np.zeros((len(scales), _GUESSES)), np.zeros((len(scales), _GUESSES, 1, 2))
    near = np.array(1.5 * _NEAR_CM)
    for row, pixel, scale in zip(votes, pixels, scales, strict=True):
        fits = closeness(shifts / scale, predicted[0], 0.25 * lengths)
        if len(met.leg):
            pixel[:] = met.xy[:, 1].mean(axis=0)
            met_at = (met.xy[:, 1] - pixel[0]) / scale
            row += closeness(met_at, predicted[2], 1 + 0.25 * reach).mean(axis=1)
        else:
            implied, weights = tracks.xy[:, 0].astype("f4") - scale * predicted[1], fits[:, None]
            pixel[:] = weights @ implied / weights.sum(axis=2, keepdims=True)
        fits *= closeness((tracks.xy[:, 0] - pixel) / scale, predicted[1], near)
        row += np.tanh(fits @ in_leg).mean(axis=1)  # a leg has one vote, however many its tracks
    is_planar = not tracks.hand[..., 2].any()
    votes *= np.where(is_planar | (rotations[:, 2, 2] < _LEVEL), 1, 0.95)  # few frames are mirrored
    guesses = []
    for _ in range(_STARTS):
        level, best = np.unravel_index(votes.argmax(), votes.shape)
        guesses.append(_Guess(rotations[best], scales[level], pixels[level, best, 0], middle))
        votes[:, np.einsum("nij,ij->n", rotations, rotations[best]) > 2.7] = 0
    return guesses


def _errors(camera: Pinhole, moves: Moves) -> np.ndarray:
    """(M, 2) pixels, if each thing were as far away as the hand and went as it did."""
    offsets = camera.lift(moves.xy[:, 0], moves.hand[:, 0]) - moves.hand[:, 0]
    after = moves.hand[:, 1] + np.einsum("mij,mj->mi", moves.turn, offsets)
    return camera.project(after) - moves.xy[:, 1]


def _robust(errors: np.ndarray) -> np.ndarray:
    """Their squares add up to Cauchy's loss."""
    squares = np.square(errors).sum(axis=1, keepdims=True) + 1e-12
    return errors * np.sqrt(np.log1p(squares) / squares)


class _Fit:
    """The unknowns are a rotation, the pixel and the scale of the hand's mean place, the focal
    length, the pixels' aspect, and the offset from the hand to each point that it meets."""

    def __init__(self, tracks: Moves, met: Sequence[Moves], size: Size, scale: float) -> None:
        """`scale` is about the pixels to a centimetre."""
        self._tracks, self._met, self._width, self.scale = tracks, met, size[1], scale
        self._centre = (np.array(size[::-1]) - 1) / 2
        self._repeats = len(np.unique(Moves.joined(met).leg)) / len(met) if met else _REPEATS

    def solve(
        self, rotation: np.ndarray, scale: float, pixel: np.ndarray, middle: np.ndarray
    ) -> tuple[Pinhole, float]:
        if self._met:  # a guess has seen only some of them
            xy, hand, *_ = Moves.joined(self._met)
            pixel, middle = xy[:, 1].mean(axis=0), hand[:, 1].mean(axis=0)
        self._middle = middle
        self._mirror = np.array([[np.sign(np.linalg.det(rotation))], [1], [1]])
        rotation = self._mirror * rotation
        turn, rest = Rotation.from_matrix(rotation).as_rotvec(), np.zeros(2 + 3 * len(self._met))
        x = np.hstack([turn, pixel - self._centre, np.log(scale), rest])
        # A guess has the view's direction, from which the camera's own axis is turned.
        ray = np.append((pixel - self._centre) / self._width, 1) * self._mirror[:, 0]
        x[:3] = (
            Rotation.align_vectors([ray], [[0, 0, 1]])[0] * Rotation.from_rotvec(turn)
        ).as_rotvec()
        for _ in range(3):
            weights = self.nearness(self.unpacked(x)[0])
            near = Moves(*(each[weights > 0.1] for each in self._tracks))
            known = (near, np.sqrt(weights[weights > 0.1, None]) / 2)
            x = least_squares(self._residuals, x, args=known, max_nfev=12, x_scale="jac").x
        camera = self.unpacked(x)[0]
        misses = np.square(_errors(camera, self._tracks) / self.scale / _TRACK_ERROR_CM).sum(axis=1)
        support = (self.nearness(camera) / (1 + misses)).sum() / 4
        nothing = Moves.joined([]), np.zeros((0, 1))
        return camera, float(np.square(self._residuals(x, *nothing)).sum() - 2 * support)

    def nearness(self, camera: Pinhole) -> np.ndarray:
        gaps = camera.project(self._tracks.hand[:, 0]) - self._tracks.xy[:, 0]
        return 1 / (1 + (np.linalg.norm(gaps, axis=1) / self.scale / _NEAR_CM) ** 6)

    def unpacked(self, x: np.ndarray) -> tuple[Pinhole, np.ndarray]:
        rotation = self._mirror * Rotation.from_rotvec(x[:3]).as_matrix()
        scale = np.exp(x[5].clip(-9, 9))
        focal = self._width * np.exp((x[6] + np.array([x[7], -x[7]])).clip(-3, 5))
        local = np.append(x[3:5] / focal, 1) * focal.mean() / scale
        camera = Pinhole(rotation, self._middle - local @ rotation, focal, self._centre)
        return camera, x[8:].reshape(-1, 3)

    def _residuals(self, x: np.ndarray, tracks: Moves, weights: np.ndarray) -> np.ndarray:
        camera, grasps = self.unpacked(x)
        parts = [weights * _robust(_errors(camera, tracks) / self.scale / _TRACK_ERROR_CM)]
        for met, offset in zip(self._met, grasps, strict=True):
            is_first = (met.hand[:, 0] == met.hand[:, 1]).all(axis=1, keepdims=True)
            gaps = camera.project(met.hand[:, 1] + offset) - met.xy[:, 1]
            errors = np.where(is_first, gaps, _errors(camera, met._replace(hand=met.hand + offset)))
            parts.append(np.where(is_first, 2, 1) * _robust(errors / self.scale / _OBJECT_ERROR_CM))
        if not self._met:
            gaps = camera.project(tracks.hand[:, 0]) - tracks.xy[:, 0]
            parts.append(weights * _robust(gaps / self.scale / _NEAR_CM))
        # Demonstrations repeat each other's errors, so more of them must not outvote the lens.
        lens = x[6:8] / (0.15, 0.03) * self._repeats**0.5
        priors = lens, grasps / _GRASP_CM, grasps.sum(axis=0) / max(len(grasps), 1)
        return np.hstack([*map(np.ravel, (*parts, *priors))])
