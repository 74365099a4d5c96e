"""From a fitted scene to the tables that warped replay reads. Lengths are in centimetres."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from trackpolicy.points.geometry import CannotWarp
from trackpolicy.points.geometry.anchors import Anchors, agreed_contacts, find_anchors
from trackpolicy.points.geometry.contacts import Contact, Demonstration, by_task
from trackpolicy.points.geometry.control import Control
from trackpolicy.points.geometry.landmarks import Landmarks
from trackpolicy.points.geometry.pinhole import Pinhole
from trackpolicy.points.geometry.routes import Routes
from trackpolicy.points.geometry.turning import centred

_APPROACH, _APPROACH_CM = 0.5, 15.0  # the hand takes on the object's move over the shorter of these
_CARRY = (0.15, 0.75)  # likewise the goal's, as shares of the way from the contact to the release
_FINAL_CM = 12.0  # the final approach is at least so long
_READY_CM = 1.2  # the hand's leeway where that begins, and where an object is put down
_PATIENT_CM = 6.0  # likewise in a grasp, where a pause would upset the gripper's timing
_HASTE = 3.0  # on the way to the object, for a hand that may start right beside it
_ANYWHERE_CM = 5.0  # the deviation of the hand's first place, beyond which it has no home
_ON_A_PLANE_CM = (30.0, 30.0, 0.1)  # deviations of an anchor's move, before any point is seen
_SEEN_TWICE_CM = 2.0  # the last of them, if two cameras see the anchor
_RESTS_CM, _HELD_CM = 0.8, 3.0  # how far a point may be from its place, or from its place in hand
_SLOW_CM = 4.0  # a demonstration that takes twice the time, as with a fumble, is so much further
_BY_STEP = {
    *("hand", "targets", "momentum", "shares", "leeway", "haste", "actions", "grips"),
    *("places", "resting", "held", "twist", "heading"),
}
_SLOWEST_TURN = 0.01  # radians in a step, for a hand whose demonstrations hardly turned
_RELIABLE = 0.8  # of the demonstrations, in which a point must stay in hand to be watched there


class Commands(NamedTuple):
    """How the robot was driven in K demonstrations."""

    control: Control
    actions: Sequence[np.ndarray]  # (T, A) each
    velocities: list[int]  # these two are dimensions of the action
    grippers: list[int]
    headings: Sequence[np.ndarray] = ()  # (T,) radians each, if the control has a wrist
    symmetries: Sequence[int] = ()  # likewise, those of `Landmarks`


def tabulate(
    demos: Sequence[Demonstration],
    contacts: Sequence[Contact],
    cameras: Sequence[Pinhole],
    commands: Commands,
    workspace: np.ndarray,
) -> tuple[Routes, Landmarks]:
    """Each point has a camera. Raises CannotWarp if a task has no point to tie it to."""
    control, actions = commands.control, commands.actions
    rows = [_commands(own, control) for own in actions]
    headings = commands.headings or [np.zeros(len(own)) for own in actions]
    for numbers in by_task(demos):
        alike, found = [demos[n] for n in numbers], [contacts[n] for n in numbers]
        sides = commands.symmetries[numbers[0]] if commands.symmetries else 0
        middles = [centred(demo, found[0].object, cameras) for demo in alike] if sides else alike
        met = agreed_contacts(middles, found, cameras)
        if not (anchors := find_anchors(middles, met, cameras)).marks.any():
            raise CannotWarp("the hand neither moves a point nor goes to one")
        firsts = np.std([demo.hand[0] for demo in demos if demo.stage == alike[0].stage], axis=0)
        is_free = control.axes == 2 and np.linalg.norm(firsts) >= _ANYWHERE_CM
        stages = 1 + max(d.stage for d in demos if d.instruction == alike[0].instruction)
        tracks = [_tracks(*each, cameras, anchors, sides) for each in zip(alike, met, strict=True)]
        is_reliable = np.mean([each.pop("stays") for each in tracks], axis=0) >= _RELIABLE
        quickest = min(len(demo.hand) for demo in alike)
        for k, (number, demo, contact) in enumerate(zip(numbers, alike, met, strict=True)):
            row, grasps = rows[number], actions[number][:, commands.grippers]
            row |= _route(demo, contact, anchors, grasps, bool(is_free)) | tracks[k]
            row |= _beliefs(anchors, k, cameras)
            row |= {"stage": np.array(demo.stage), "stages": np.array(stages)}
            row |= {"symmetry": np.array(float(sides)), "heading": headings[number][:, None]}
            row["held"] &= is_reliable
            row["misfit"] += (_SLOW_CM * (len(demo.hand) / quickest - 1)) ** 2
    tables = {n: (padded if n in _BY_STEP else np.stack)([r[n] for r in rows]) for n in rows[0]}
    tables |= {
        "workspace": workspace,
        "velocities": np.isin(range(actions[0].shape[1]), commands.velocities),
        "top_speed": _top_speed(demos, commands),
        "top_turn": np.abs(np.hstack([*map(np.diff, headings), _SLOWEST_TURN])).max(),
        "origins": np.array([camera.position for camera in cameras]),
        "slopes": np.zeros((len(cameras), 3)),
        "depths": np.zeros((len(demos), len(cameras))),
        "inverses": np.array([camera.inverse for camera in cameras]),
    }
    tensors = {n: torch.tensor(v.astype("f4") if v.dtype == "f8" else v) for n, v in tables.items()}
    routes, landmarks = ([tensors[n] for n in kind._fields] for kind in (Routes, Landmarks))
    return Routes(*routes), Landmarks(*landmarks)


def padded(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """(K, T, ...), in which each repeats its last step, at least once."""
    steps = np.arange(max(map(len, arrays)) + 1)
    return np.stack([each[steps.clip(max=len(each) - 1)] for each in arrays])


def _top_speed(demos: Sequence[Demonstration], commands: Commands) -> np.ndarray:
    """In the action's units. A target that outran the hand would make it seem blocked."""
    own = [each[:, commands.control.action] for each in commands.actions]
    if commands.control.gain:
        return np.abs(np.concatenate(own)).max()
    paths = own, [demo.hand * commands.control.centimetre for demo in demos]
    steps = (np.vstack([np.diff(path, axis=0) for path in each]) for each in paths)
    return min(np.linalg.norm(each, axis=1).max() for each in steps)


def _route(
    demo: Demonstration, contact: Contact, anchors: Anchors, grips: np.ndarray, is_free: bool
) -> dict[str, np.ndarray]:
    """`grips` (T, G) are the gripper's commands.

    A hand `is_free` if it starts anywhere in a plane. No side of the object is then the right one
    to come from.
    """
    (met, released), steps = demo.travel[[contact.step, contact.release]], np.arange(len(grips))
    is_far = demo.travel <= max(met - _FINAL_CM, 0)
    # A grasp begins with a gripper that has not yet been told to close.
    is_open = (np.abs(grips - grips[contact.step]) > 0.7 * np.ptp(grips, axis=0)).any(axis=1)
    final = steps[is_far & is_open if (is_far & is_open).any() else is_far][-1]
    leeway = np.full(len(steps), _PATIENT_CM)
    if contact.release < steps[-1]:  # the object is put down
        carrying = slice(contact.step + 1, contact.release + 1)
        leeway[carrying] = (_READY_CM + 0.3 * (released - demo.travel[carrying])).clip(
            0, _PATIENT_CM
        )
    leeway[: final + 1] = _READY_CM + 0.3 * (demo.travel[final] - demo.travel[: final + 1])
    approach = met if is_free else min(_APPROACH * met, _APPROACH_CM, max(demo.travel[final], 1))
    near = (demo.travel / (approach + 1e-6)).clip(0, 1)
    carried = ((demo.travel - met) / (released - met + 1e-6) - _CARRY[0]) / np.ptp(_CARRY)
    carried = carried.clip(0, 1) if anchors.marks[0].any() else near
    is_tied = anchors.follows[:2].all() and not anchors.marks[1].any()
    return {
        "hand": demo.hand,
        "grips": demo.grip,
        "shares": np.column_stack([1 - near, near - carried, carried]),
        "twist": (near - carried * (not is_tied))[:, None],
        "leeway": leeway,
        "haste": np.where((near < 1) & is_free, _HASTE, 1.0),
        "approach": np.array(final),
        "contact": np.array(contact.step),
        "release": np.array(contact.release),
        "last": steps[-1],
    }


def _commands(actions: np.ndarray, control: Control) -> dict[str, np.ndarray]:
    from scipy.signal import lfilter  # it takes a second, which every run would pay

    own = actions[:, control.action].astype(float) / control.centimetre
    own = np.pad(own * (control.gain or 1), ((0, 0), (0, 3 - control.axes)))
    return {
        "actions": actions,
        "targets": own.cumsum(axis=0) - own if control.gain else own,
        "momentum": lfilter([0, control.inertia], [1, -control.inertia], own, axis=0),
    }


def _tracks(
    demo: Demonstration, contact: Contact, cameras: Sequence[Pinhole], anchors: Anchors, sides: int
) -> dict[str, np.ndarray]:
    """Each point is as far from its camera as the hand that meets it, or as high if it turns."""
    steps, (is_object, is_goal) = np.arange(len(demo.hand)), anchors.marks
    hand = demo.hand[steps.clip(contact.step, contact.release)]
    rests, places, aways, slips = [], [], [], []
    for point, camera in enumerate(cameras):
        near = demo.hand[contact.release if is_goal[point] else contact.step]
        xy = demo.rest[point]
        rest = camera.on_plane(xy, near[2]) if sides and is_object[point] else camera.lift(xy, near)
        rests.append(rest := np.nan_to_num(rest, nan=near))
        carried = rest + is_object[point] * (hand - hand[0])
        seen = camera.lift(demo.xy[:, point], carried)
        places.append(np.where(demo.visible[:, point, None], seen, carried))
        aways.append(np.linalg.norm(camera.lift(demo.xy[:, point], rest) - rest, axis=1))
        slips.append(np.linalg.norm(seen - carried, axis=1))
    is_touched = is_object & (steps > contact.step)[:, None]
    in_hand = demo.visible & is_touched & (steps <= contact.release)[:, None]
    held = in_hand & (np.transpose(slips) < _HELD_CM)
    return {
        "rest": np.array(rests),
        "places": np.stack(places, 1),
        "resting": demo.visible & ~is_touched & (np.transpose(aways) < _RESTS_CM),
        "held": held,
        "stays": ~(in_hand & (np.transpose(slips) > 1.5 * _HELD_CM)).any(axis=0),
        "marks": anchors.marks & np.isfinite(demo.rest[:, 0]),
    }


def _beliefs(anchors: Anchors, demo: int, cameras: Sequence[Pinhole]) -> dict[str, np.ndarray]:
    """Of one demonstration's anchors: how they may have moved, before any point is seen."""
    usual, covariances = np.zeros((2, 3)), []
    for anchor, keys in enumerate(anchors.keys.swapaxes(0, 1)):
        deviations = np.array(_ON_A_PLANE_CM)
        if (
            len({id(cameras[point]) for point in np.flatnonzero(anchors.marks[anchor]).tolist()})
            > 1
        ):
            deviations[2] = _SEEN_TWICE_CM
        covariances.append(np.diag(np.square(deviations)))
        if anchors.in_the_air[anchor]:
            covariances[-1] = np.diag(keys.var(axis=0, ddof=1) + 1)
            usual[anchor] = keys.mean(axis=0) - keys[demo]
    return {
        "follows": anchors.follows * ~anchors.in_the_air[1],
        "usual": usual,
        "certainty": np.linalg.inv(covariances),
        "misfit": anchors.misfit[demo],
    }
