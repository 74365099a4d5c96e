"""Training windows on warped demonstrations, with the hand put off its path and led back."""

from functools import cached_property
from itertools import islice

import numpy as np
import torch

from trackpolicy.datasets.spec.fields import Window
from trackpolicy.datasets.windows import WindowDataset
from trackpolicy.pipeline.warping import Warping
from trackpolicy.points.geometry.placing import Placing
from trackpolicy.points.geometry.progress import progress_of
from trackpolicy.points.geometry.routes import Course, Warps, between
from trackpolicy.points.geometry.tables import padded

_STRAY, _MISSED = 0.3, 0.12  # shares of the windows before contact, and after it
_NOISE_CM, _STRAY_CM = 1.2, 6.0  # the largest deviations of the hand
_ASTRAY_CM = 3.5  # a hand that is so far off approaches anew
_IDLE_CM = (8.0, 8.0, 0.0)  # deviations of the points that the task does not concern
_SAMPLED = 4096
_UNKNOWN, _MISTAKEN = 0.08, 0.04  # shares of the windows, by the progress that they begin with
_STATE_NOISE = 0.03  # of a column's range


class Teacher:
    """It labels made-up states with what warped replay would do. A network learns to do so too."""

    def __init__(self, windows: WindowDataset, warping: Warping, points: list[str]) -> None:
        """`points` are the inputs that hold them, in the order of the cameras."""
        self._windows, self._warping, demos = windows, warping, warping.scene.demos
        self._points = dict(zip(points, warping.scene.points.values(), strict=True))
        progress = padded(progress_of([*map(self._signals, range(len(demos)))]))
        self._progress = torch.from_numpy(progress).float()[..., None]
        # For each recorded step, that of its demonstration, which may lack a policy's failures.
        recorded = (each.steps for each in warping.origins)
        self._steps = padded([np.searchsorted(own, range(own[-1] + 1)) for own in recorded])
        self._visible = padded([demo.visible for demo in demos])
        steps = np.arange(self._visible.shape[1])[:, None]
        self._last_seen = np.maximum.accumulate(np.where(self._visible, steps, -1), axis=1)
        self._spans = {
            key: np.ptp(np.concatenate([*windows.episode_arrays(key)]), axis=0)
            for key in windows.fields.arrays.keys() - {*points}
        }

    def _signals(self, demo: int) -> np.ndarray:
        """(T, D): what tells the stages of a task apart, wherever its objects lie."""
        routes, control = self._warping.routes, self._warping.control
        hand, actions, grips = (
            table[demo, : routes.last[demo] + 1].numpy()
            for table in (routes.hand, routes.actions, routes.grips)
        )
        moves = actions[:, control.action] if control.gain else np.gradient(hand, axis=0)
        others = np.delete(actions, control.action, axis=1)[:, -1:]  # a gripper's, as a rule
        keys = hand[[routes.contact[demo], routes.release[demo]], None]
        return np.hstack([moves, hand[:, 2:], np.linalg.norm(hand - keys, axis=2).T, others, grips])

    @cached_property
    def sample(self) -> Window:
        """Enough windows for statistics."""
        rng = np.random.default_rng(0)
        window = self._windows.batch(indices := rng.integers(len(self._windows), size=_SAMPLED))
        self(window, indices, rng)
        return window

    def __call__(self, window: Window, indices: np.ndarray, rng: np.random.Generator) -> None:
        """Change in place the `window` that was read at `indices`."""
        windows, routes, control = self._windows, self._warping.routes, self._warping.control
        demos, steps = windows.locate(indices)
        contact, approach = (each.numpy()[demos] for each in (routes.contact, routes.approach))
        recorded = steps[:, 1 : 1 + windows.n_obs_steps].clip(0, self._steps.shape[1] - 1)
        seen = self._steps[demos[:, None], recorded]
        now, size, warps = seen[:, -1], len(demos), self._warping.draw(demos, rng)

        is_before, draw = now <= contact, rng.random(size)
        is_watched = self._warping.landmarks.held.numpy()[demos, now].any(axis=1)
        missed = is_watched & (draw < _MISSED)
        deviation = np.where(missed | (is_before & (draw < _STRAY)), _STRAY_CM, _NOISE_CM)
        errors = rng.normal(size=(size, 3)) * (deviation * rng.random(size))[:, None] * (1, 1, 0.6)
        hands = routes.hands(warps, torch.from_numpy(seen).float()).numpy()
        errors = (hands[:, -1] + errors).clip(*routes.workspace.numpy()) - hands[:, -1]
        hands = hands + errors[:, None]

        for key, span in self._spans.items():
            window["obs"][key] += rng.normal(size=(size, 1, *span.shape)) * span * _STATE_NOISE
        own = hands[..., : control.axes] * control.centimetre
        window["obs"][control.key][..., control.hand] = own
        is_held = ~is_before & ~missed & (rng.random(size) < 0.6)
        shown = np.where(missed[:, None], (contact // 2)[:, None], seen)
        self._show_points(window, warps, shown, errors * is_held[:, None], rng)

        has_object = self._warping.landmarks.marks.numpy()[demos, 0].any(axis=1)
        is_astray = missed | (
            is_before & has_object & (np.linalg.norm(errors, axis=1) > _ASTRAY_CM)
        )
        start = torch.from_numpy(np.where(is_astray, np.minimum(now, approach), now)).float()
        error = torch.from_numpy(hands[:, -1]).float() - routes.hands(warps, start[:, None])[:, 0]
        lead = routes.lead(control, warps, Course(start, error, 0 * error, 0 * start), start >= 0)
        actions, courses = zip(
            *islice(lead, windows.n_latency_steps + windows.horizon), strict=True
        )
        past = windows.n_obs_steps - 1  # so many of a window's actions come before now
        chunk = np.stack([*[actions[0]] * (past + 1), *actions][windows.n_latency_steps :], axis=1)
        window["previous_action"][:], window["action"][:] = (
            chunk[:, 0],
            chunk[:, 1:][:, : windows.horizon],
        )
        window["action_mask"][:, past:] = True
        later = [course.step.numpy() for course in courses[: windows.horizon]]
        self._tell_progress(window, warps, now, later, rng)

    def _show_points(
        self,
        window: Window,
        warps: Warps,
        steps: np.ndarray,
        slips: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        """As they are at `steps` (B, S), with the object `slips` (B, 3) from its place."""
        warping, demos, cameras = self._warping, warps.demo.numpy(), self._warping.scene.pinholes
        is_object, is_goal = warping.landmarks.marks.numpy()[demos].swapaxes(0, 1)[..., None]
        idle = rng.normal(size=(*is_goal.shape[:2], 3)) * _IDLE_CM
        moves = np.where(is_object, slips[:, None], ~is_goal * idle)
        for key, own in self._points.items():
            window["visible"][key][:] = self._visible[demos[:, None], steps][..., own]
            for column, point in enumerate(own):
                # A finder leaves a hidden point where it last saw it.
                since = self._last_seen[demos[:, None], steps, point]
                at = torch.from_numpy(since.clip(0))
                places = Placing(warping.routes, warping.landmarks).places(warps, at).numpy()
                xy = cameras[point].project(places[:, :, point] + moves[:, [point]])
                window["obs"][key][:, :, column][since >= 0] = xy[since >= 0]

    def _tell_progress(
        self,
        window: Window,
        warps: Warps,
        now: np.ndarray,
        later: list[np.ndarray],
        rng: np.random.Generator,
    ) -> None:
        """The memory that a network begins with is sometimes missing, or wrong."""
        size, last = len(now), self._warping.routes.last.numpy()[warps.demo, None]
        steps = np.column_stack([now, now + rng.uniform(-0.5, 0.5, size), *later]).clip(0, last)
        progress = between(self._progress, warps.demo, torch.from_numpy(steps).float()).numpy()
        exact, felt, ahead = progress[:, :1, 0], progress[:, 1:2, 0], progress[:, 2:, 0]
        wrong = felt + rng.choice([-1, 1], felt.shape) * rng.uniform(0.12, 0.5, felt.shape)
        draw = rng.random(felt.shape)
        memory = np.select([draw < _UNKNOWN, draw > 1 - _MISTAKEN], [-1, wrong.clip(0, 1)], felt)
        window["memory"], window["progress"] = memory.astype(np.float32), ahead + felt - exact
