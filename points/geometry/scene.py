"""From recorded episodes to demonstrations, their contacts and their fitted cameras."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from trackpolicy.datasets.recording import Recording
from trackpolicy.points.cameras import Viewpoint, find_viewpoint, is_fixed, moved
from trackpolicy.points.geometry import CannotWarp
from trackpolicy.points.geometry.calibration import Calibration, calibrate, met_places
from trackpolicy.points.geometry.contacts import Contact, Demonstration, find_contacts
from trackpolicy.points.geometry.hand_tracks import Moves, known_moves, moving_steps, track_moves
from trackpolicy.points.geometry.pinhole import Pinhole
from trackpolicy.points.points import Points

_TRACKED = 12  # episodes, at most
_GRIPPER = "gripper"  # the track set of a source that has a calibration


class Scene(NamedTuple):
    demos: list[Demonstration]
    contacts: list[Contact]
    points: dict[str, range]  # by camera, the numbers of its points among those of all cameras
    cameras: dict[str, Calibration]
    viewpoints: dict[str, Viewpoint | None]

    @property
    def pinholes(self) -> list[Pinhole]:
        """One for each point."""
        return [self.cameras[name].camera for name, own in self.points.items() for _ in own]


class FittedCamera(NamedTuple):
    camera: Pinhole  # in the pixels of the viewpoint
    viewpoint: Viewpoint | None

    def registration(self, frame: np.ndarray) -> np.ndarray:
        return _registration(self.viewpoint, frame)


class _Footage(NamedTuple):
    """Of one camera, as its usual viewpoint would show it."""

    xy: list[np.ndarray]  # (T, N, 2) for each episode
    visible: list[np.ndarray]
    tracks: Moves
    viewpoint: Viewpoint | None


def fit_scene(
    episodes: Sequence[Recording],
    hands: Sequence[np.ndarray],
    axes: Sequence[np.ndarray | None],
    grips: Sequence[np.ndarray],
    tasks: Sequence[str],
    track_sets: dict[str, str],
    edit: Callable[[list[Demonstration]], list[Demonstration]],
) -> Scene:
    """Each episode has the `hand` and `grip` of a demonstration, and each camera a set of points.

    The hand's `axes` (T, 3, 3) help where they are known. `edit` may change the demonstrations
    before they are used. Raises CannotWarp if a camera cannot be fitted.
    """
    footage = {c: _footage(episodes, hands, axes, c, name) for c, name in track_sets.items()}
    sizes, points, widths = {c: episodes[0].frame_size(c) for c in footage}, {}, list[int]()
    for camera, own in footage.items():
        points[camera] = range(len(widths), len(widths) + own.xy[0].shape[1])
        widths += [sizes[camera][1]] * len(points[camera])
    demos = []
    for number, (hand, grip, task) in enumerate(zip(hands, grips, tasks, strict=True)):
        xy = np.hstack([own.xy[number] for own in footage.values()], dtype=float)
        visible = np.hstack([own.visible[number] for own in footage.values()])
        demos.append(Demonstration(hand, grip, xy, visible, np.array(widths), task))
    contacts, cameras = find_contacts(demos := edit(demos)), {}
    for camera, own in footage.items():
        met = [met_places(demos, contacts, point) for point in points[camera]]
        ends = [met_places(demos, contacts, point, at_the_end=True) for point in points[camera]]
        # Where nothing is moved, the point that the hand's last places fit best is taken for it.
        met, ends = ([each for each in some if len(each.leg)] for some in (met, ends))
        fits, reason = [], "none of its points is seen"
        for places in [met] if met else [[each] for each in ends]:
            try:
                fits.append(calibrate(own.tracks, places, sizes[camera]))
            except CannotWarp as error:
                reason = str(error)
        if not fits:
            raise CannotWarp(f"the camera {camera!r} cannot be fitted to the hand: {reason}")
        cameras[camera] = min(fits, key=lambda fit: fit.cost)
    return Scene(demos, contacts, points, cameras, {c: f.viewpoint for c, f in footage.items()})


def fit_camera(
    episodes: Sequence[Recording], hands: Sequence[np.ndarray], camera: str
) -> FittedCamera:
    """From tracks alone, so it takes the hand's position to the middle of the hand's body."""
    every = [*zip(episodes, hands, strict=True)][:: len(episodes) // _TRACKED + 1]
    clips = (e.frames(camera, [0, len(e) // 2, len(e) - 1]) for e, _ in every)
    if 2 * sum(map(is_fixed, clips)) <= len(every):
        raise CannotWarp("it is not fixed")
    viewpoint, tracks = find_viewpoint(episodes, camera), []
    for episode, hand in every:
        motion = _registration(viewpoint, episode.frames(camera, [0])[0])
        tracks.append(_moves(episode, camera, hand, motion))
    fit = calibrate(Moves.joined(tracks), [], episodes[0].frame_size(camera))
    return FittedCamera(fit.camera, viewpoint)


def _registration(viewpoint: Viewpoint | None, frame: np.ndarray) -> np.ndarray:
    """The homography from `frame` to the viewpoint."""
    motion = viewpoint.correction(frame) if viewpoint else None
    return np.eye(3) if motion is None else motion


def _footage(
    episodes: Sequence[Recording],
    hands: Sequence[np.ndarray],
    axes: Sequence[np.ndarray | None],
    camera: str,
    track_set: str,
) -> _Footage:
    viewpoint, xy, visible, tracks = find_viewpoint(episodes, camera), [], [], []
    for number, (episode, hand) in enumerate(zip(episodes, hands, strict=True)):
        motion = _registration(viewpoint, episode.frames(camera, [0])[0])
        points = Points.of(episode.segments(camera, track_set)[0])
        xy.append(moved(points.xy, motion))
        visible.append(points.visible)
        if number % (len(episodes) // _TRACKED + 1) == 0:
            tracks.append(_moves(episode, camera, hand, motion, axes[number]))
    return _Footage(xy, visible, Moves.joined(tracks), viewpoint)


def _moves(
    episode: Recording,
    camera: str,
    hand: np.ndarray,
    motion: np.ndarray,
    axes: np.ndarray | None = None,
) -> Moves:
    """In the pixels of the viewpoint, to which the homography `motion` leads."""
    if _GRIPPER in episode.known_track_sets and (known := episode.segments(camera, _GRIPPER)):
        moves = known_moves(known[0].over_episode(len(episode)), hand)
    else:
        steps = moving_steps(hand)
        moves = track_moves(
            episode.stream(camera, steps), hand[steps], None if axes is None else axes[steps]
        )
    return moves._replace(xy=moved(moves.xy, motion))
