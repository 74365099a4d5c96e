"""Training windows on warped demonstrations, with the hand put off its path and led back."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from trackpolicy.datasets.spec.fields import ACTION, Window
from trackpolicy.datasets.windows import WindowDataset
from trackpolicy.points.geometry.control import Control
from trackpolicy.points.geometry.progress import progress_of
from trackpolicy.points.geometry.warping import Paths, Warps, padded

_STRAY, _MISSED = 0.3, 0.12  # shares of the windows before contact, and after it
_NOISE_CM, _STRAY_CM = 1.2, 6.0  # the largest deviations of the hand
_LEFT_BEHIND_CM = 4.0  # from where the object would be, had it been grasped
_ASTRAY_CM, _RETREAT_CM = 3.5, 12.0  # a hand that is so far off approaches anew, from so far
_PATIENT_CM, _HURRY = 2.5, 1.0
_CORRECTED = 0.1  # of the hand's error, in a step
_SAMPLED = 4096
_UNKNOWN, _MISTAKEN = 0.08, 0.04  # shares of the windows, by the progress that they begin with
_STATE_NOISE = 0.03  # of a column's range


class Teacher:
    """It follows a warped demonstration with an ideal arm. A network learns to do as it does."""

    def __init__(
        self,
        windows: WindowDataset,
        paths: Paths,
        control: Control,
        velocities: list[int],
        points: Mapping[str, range],
    ) -> None:
        """`velocities` are dimensions of the action, and `points` gives each input's own."""
        self._windows, self.paths, self.control, self.points = windows, paths, control, points
        actions = [*windows.episode_arrays(ACTION)]
        self._actions, self._velocities = padded(actions), velocities
        commands = np.vstack([each[:, control.action] for each in actions])
        steps = np.vstack([np.diff(each[:, control.action], axis=0) for each in actions])
        # In the action's units, for every axis alike, since warping turns one into another.
        self.top_speed = np.abs(commands if control.gain else steps).max()
        self._progress = padded(progress_of([*map(self._signals, range(len(actions)))]))
        self._spans = {
            key: np.ptp(np.concatenate([*windows.episode_arrays(key)]), axis=0)
            for key in windows.fields.arrays.keys() - points.keys()
        }

    def _signals(self, demo: int) -> np.ndarray:
        """(T, D): what tells the stages of a task apart, wherever its objects lie."""
        steps, control = self.paths.last[demo] + 1, self.control
        hand, actions = self.paths.hand[demo, :steps], self._actions[demo, :steps]
        states = self._windows.episode_array(demo, control.key)
        assert states is not None
        moves = actions[:, control.action] if control.gain else np.gradient(hand, axis=0)
        others = np.delete(actions, control.action, axis=1)[:, -1:]  # a gripper's, as a rule
        way = np.linalg.norm(hand - self.paths.keys[demo, :, None], axis=2).T
        return np.hstack([moves, hand[:, 2:], way, others, states[:, control.hand.stop :][:, -1:]])

    @cached_property
    def sample(self) -> Window:
        """Enough windows for statistics."""
        rng = np.random.default_rng(0)
        window = self._windows.batch(indices := rng.integers(len(self._windows), size=_SAMPLED))
        self(window, indices, rng)
        return window

    def __call__(self, window: Window, indices: np.ndarray, rng: np.random.Generator) -> None:
        """Change in place the `window` that was read at `indices`."""
        windows, paths, control = self._windows, self.paths, self.control
        demos, steps = windows.locate(indices)
        steps = steps.clip(0, paths.last[demos, None])
        seen, size = steps[:, 1 : 1 + windows.n_obs_steps], len(demos)
        now, contact, warps = seen[:, -1], paths.contact[demos], paths.draw(demos, rng)

        is_before, draw = now <= contact, rng.random(size)
        since = paths.travel[demos, now] - paths.travel[demos, contact]
        shows = (since < _LEFT_BEHIND_CM) | paths.has_moved(demos, now, _LEFT_BEHIND_CM)
        missed = ~is_before & shows & (draw < _MISSED * np.where(since < _LEFT_BEHIND_CM, 2, 1))
        stray = _STRAY / 4 if paths.starts_anywhere else _STRAY  # other starts then do that work
        deviation = np.where(missed | (is_before & (draw < stray)), _STRAY_CM, _NOISE_CM)
        errors = rng.normal(size=(size, 3)) * (deviation * rng.random(size))[:, None] * (1, 1, 0.6)
        hands = paths.hands(warps, seen)
        errors = (hands[:, -1] + errors).clip(*paths.workspace) - hands[:, -1]
        hands += errors[:, None]
        is_held = ~is_before & ~missed & (rng.random(size) < 0.6)
        shown = np.where(missed[:, None], (contact // 2)[:, None], seen)
        xy = paths.points(warps, shown, errors, errors * is_held[:, None])

        for key, span in self._spans.items():
            window["obs"][key] += rng.normal(size=(size, 1, *span.shape)) * span * _STATE_NOISE
        window["obs"][control.key][..., control.hand] = (
            hands[..., : control.axes] * control.centimetre
        )
        for key, own in self.points.items():
            window["obs"][key][:] = xy[:, :, own]
            window["visible"][key][:] = paths.visible[demos[:, None], shown][..., own]
        start = np.where(is_before | missed, self._resumed(warps, now, hands[:, -1]), now)
        ahead, later = self.lead(
            warps, start, hands[:, -1], windows.n_latency_steps + windows.horizon
        )
        past = windows.n_obs_steps - 1  # so many of a window's actions come before now
        chunk = np.concatenate([ahead[:, :1].repeat(past + 1, axis=1), ahead], axis=1)
        chunk = chunk[:, windows.n_latency_steps :][:, : 1 + windows.horizon]
        window["previous_action"][:], window["action"][:] = chunk[:, 0], chunk[:, 1:]
        window["action_mask"][:, past:] = True
        steps = np.column_stack([now + rng.uniform(-0.5, 0.5, size), later[:, : windows.horizon]])
        progress = self._progress_at(demos, steps)
        progress[:, 1:] += (progress[:, 0] - self._progress[demos, now])[:, None]
        draw = rng.random(size)
        wrong = progress[:, 0] + rng.choice([-1, 1], size) * rng.uniform(0.12, 0.5, size)
        progress[:, 0] = np.select(
            [draw < _UNKNOWN, draw > 1 - _MISTAKEN], [-1, wrong.clip(0, 1)], progress[:, 0]
        )
        window["progress"] = progress.astype(np.float32)

    def _progress_at(self, demos: np.ndarray, steps: np.ndarray) -> np.ndarray:
        steps = steps.clip(0, self.paths.last[demos, None])
        whole = steps.astype(int)
        before, after = (self._progress[demos[:, None], whole + each] for each in (0, 1))
        return before + (after - before) * (steps - whole)

    def _resumed(self, warps: Warps, now: np.ndarray, hand: np.ndarray) -> np.ndarray:
        """(B,): the steps from which a hand that has not met the object goes on."""
        paths, demos, contact = self.paths, warps.demo, self.paths.contact[warps.demo]
        error = hand - paths.hands(warps, np.minimum(now, contact)[:, None])[:, 0]
        is_astray = (np.linalg.norm(error, axis=1) > _ASTRAY_CM) & paths.has_object[demos]
        latest = paths.travel[demos, contact] - _RETREAT_CM
        anew = ((paths.travel[demos] <= latest[:, None]).sum(axis=1) - 1).clip(0)
        return np.where(is_astray, np.minimum(now, anew), now)

    def lead(
        self, warps: Warps, start: np.ndarray, hand: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Actions (B, count, A) from `hand` (B, 3), and the steps (B, count) that they lead to.

        The task waits while the hand is far off.
        """
        paths, control, demos, stride = self.paths, self.control, warps.demo, self._windows.stride
        step, last, axes = start[:, None] * 1.0, paths.last[demos, None], control.axes
        # A hand that lags is where the commands were some steps ago, and so are its warped path.
        looked_at = np.array([0, stride, control.lag, control.lag + stride])
        unit, met = (
            control.centimetre / (control.gain or 1),
            paths.travel[demos, paths.contact[demos]],
        )
        error, chunk, steps = hand - paths.hands(warps, step)[:, 0], [], []
        for _ in range(count):
            whole = step[:, 0].round().astype(int)
            action, remaining = self._actions[demos, whole], met - paths.travel[demos, whole]
            allowed = np.where(remaining >= 0, _PATIENT_CM + 0.3 * remaining, 2.5 * _PATIENT_CM)
            pace = np.exp(-np.square(np.square(error).sum(axis=1) / np.square(allowed)))[:, None]
            recorded, warped = paths.both_hands(warps, np.minimum(step + looked_at, last))
            offsets = warped - recorded
            drift, back = offsets[:, 3] - offsets[:, 2], -_CORRECTED * stride * error
            own = (
                action[:, control.action] / unit
                if control.gain
                else (recorded[:, 1] - recorded[:, 0])[:, :axes]
            )
            speed = (
                np.abs(pace * (own + drift[:, :axes]) + back[:, :axes]).max(axis=1) * unit / stride
            )
            slower = np.minimum(1, _HURRY * self.top_speed / (speed + 1e-12))[:, None]
            pace, back = pace * slower, back * slower
            if control.gain:
                action[:, self._velocities] *= pace
                action[:, control.action] = (pace * (own + drift[:, :axes]) + back[:, :axes]) * unit
            else:
                lead = action[:, control.action] - recorded[:, 0, :axes] * unit
                target = warped[:, 0] + pace * drift + error + back
                action[:, control.action] = target[:, :axes] * unit + pace * lead
            step, error = np.minimum(step + pace * stride, last), error + back
            chunk.append(action)
            steps.append(step[:, 0])
        return np.stack(chunk, axis=1), np.stack(steps, axis=1)
