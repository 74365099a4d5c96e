"""A robot's control loop, which does not stop for the policy to think.

An action is sent only if it was planned from fresh observations of this episode, and after any
failure none is sent until the next episode.
"""

import itertools
import math
import time
import warnings
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.policy.deploy.limits import Limited, Limits, ObservationWarning
from trackpolicy.policy.deploy.schedule import Schedule
from trackpolicy.policy.remote.client import PolicyError
from trackpolicy.policy.remote.observations import Step, checked_action, checked_step
from trackpolicy.policy.remote.recorder import Recorder
from trackpolicy.policy.remote.requests import Request

_PAUSE_SECONDS, _PAUSE_STEPS = 0.5, 3  # after a longer gap between steps, the robot may be anywhere
_WAITS = 0.5  # of a step, for a reply that has just been asked for
_TOO_FAST, _TIMED_STEPS = 1.5, 20
_ENDINGS = ("done", "stuck")


class ControlLoop:
    """Runs a `RemotePolicy`, or a policy from `load_policy`, on one robot.

    limits   the policy's, applied after chunks are joined; the caller may tighten them
    limited  where they changed the last action
    reply    the last reply, with the policy's `points`, `faults`, `progress`, `done` and `stuck`
    stalls   the steps since `reset` at which no action was left, so that the robot had to wait
    """

    def __init__(
        self,
        policy: Any,
        fps: float | None = None,
        timeout: float = 2.0,
        *,
        record: str | PathLike[str] | None = None,
        columns: Mapping[str, Sequence[str]] | None = None,
        realtime: bool = True,
    ) -> None:
        """`fps` is by default the policy's. A reply may take up to `timeout` seconds.

        `record` is a folder for the episodes, and `columns` names the numbers of their arrays.
        With no policy, it records a person's demonstrations. A simulator is not `realtime`: the
        loop then keeps no clock, and waits for each reply.
        """
        if policy is not None and not hasattr(policy, "infer"):
            from trackpolicy.policy.remote.session import Session  # it imports PyTorch

            policy = Session(policy)
        self._policy, self._timeout, self._realtime = policy, timeout, realtime
        self._about = about = policy.metadata if policy else {"fps": None, "inputs": {}}
        self.fps = fps or about["fps"]
        if policy:
            self.limits = Limits.from_json(about["limits"])
        elif not (record and self.fps):
            raise InputError("With no policy, give ControlLoop(None, fps=..., record=FOLDER).")
        header = {
            "fps": self.fps,
            "columns": about.get("columns", {}) | {k: [*v] for k, v in (columns or {}).items()},
            "points": about.get("points", {}),
            "has_policy": policy is not None,
        }
        self._recorder = Recorder(record, header) if record else None
        self._request: Request | None = None
        self._tick = 0
        self.reset()

    def reset(self) -> None:
        """Begin a new episode, also after a failure."""
        self._end("reset")
        self._failure: str | None = "it could not be reset"
        if self._request:
            self._request.wait(self._timeout)
        if self._policy:
            self._policy.reset()
            self._schedule = Schedule(self._about.get("ensembling"), self.limits.rotations)
        # Points are followed through every frame, and otherwise only the last few count.
        kept = None if self._about.get("follows_points") else self._about.get("n_obs_steps", 1)
        self._unsent: deque[Step] = deque(maxlen=kept)
        self._times: deque[float] = deque(maxlen=_TIMED_STEPS)  # at which the last steps ended
        self._last: np.ndarray | None = None
        self._request = self._failure = None
        self._tick = self._asked = self._delay = self.stalls = 0
        self._trusted = 0  # the first tick whose plans may be used
        self._is_interrupted = False  # whether the robot did something else than the last plan
        self.reply: dict[str, Any] = {}

    def finish(self, success: bool | None = None) -> None:
        """End the episode's recording, with its outcome. It may follow `run`."""
        self._end("finished")
        if self._recorder and success is not None:
            self._recorder.end(success=bool(success))

    def drop_plan(self) -> None:
        """Go on with the episode, but from the robot's pose and a new plan."""
        self._interrupt()
        self._last = None

    def step(self, observation: Mapping[str, Any], human_action: Any = None) -> np.ndarray:
        """From each input without a batch axis, the action (A,) for now. It keeps no time.

        A `human_action` is given out as it is, and marked in the recording.
        """
        if self._failure:
            raise PolicyError(f"The policy has failed, so stop the robot: {self._failure}")
        if human_action is None and not self._policy:
            raise InputError("There is no policy, so each step needs a human_action.")
        seen = checked_step(observation, self._about, keeps_all=bool(self._recorder))
        if human_action is not None:
            human_action = checked_action(human_action, self._about)
        try:
            action = self._act(seen, human_action) if self._policy else human_action
        except BaseException as error:  # even an interrupt leaves the plan in doubt
            self._failure = str(error) or type(error).__name__
            if isinstance(error, InputError):
                raise PolicyError(f"The policy has failed, so stop the robot: {error}") from error
            raise
        if self._recorder:
            self._recorder.add(self._record(seen, action, human_action is not None))
        self._last, self._tick = action, self._tick + 1
        self._times.append(time.monotonic())
        return action.copy()

    def run(
        self,
        observe: Callable[[], Mapping[str, Any] | None],
        send: Callable[[np.ndarray], object],
        steps: int | None = None,
        *,
        stop: Callable[[], object] | None = None,
        human: Callable[[], Any] | None = None,
        until: Collection[str] = (),
    ) -> str:
        """One episode at `fps`, for `steps` or until `observe` gives None. Returns why it ended.

        `stop` is called first, however it ends. `human` gives an action to take over with, or
        None. `until` may list "done" and "stuck".
        """
        ended = "failure"
        try:
            self._require_runnable(until)
            self.reset()
            ended = self._run(observe, send, steps, human or (lambda: None), until)
            return ended
        except BaseException as error:
            ended = f"failure: {error!r}"
            raise
        finally:
            try:
                if stop:
                    stop()
            finally:
                self._end(ended)

    def _require_runnable(self, until: Collection[str]) -> None:
        if self._realtime and not self.fps:
            raise InputError("The policy's data stated no rate. Give ControlLoop(policy, fps=...).")
        if isinstance(until, str) or {*until} - {*_ENDINGS}:
            raise InputError(f"until={until!r} must be a list of some of {[*_ENDINGS]}.")
        if until and not self._about.get("has_progress"):
            raise InputError("Only a policy from warped demonstrations knows when it is done.")
        if self._realtime and self._policy:
            self._check_rate(self.fps)

    def _run(
        self,
        observe: Callable[[], Mapping[str, Any] | None],
        send: Callable[[np.ndarray], object],
        steps: int | None,
        human: Callable[[], Any],
        until: Collection[str],
    ) -> str:
        due = time.monotonic()
        for _ in itertools.count() if steps is None else range(steps):
            if (observation := observe()) is None:
                return "no observation"
            send(self.step(observation, action := human()))
            for ending in (each for each in until if action is None and self.reply[each]):
                return ending
            if self._realtime:
                now, period = time.monotonic(), 1 / self.fps
                due = due + period if due + period > now else now + period  # no rush
                time.sleep(due - now)
        return "steps"

    def _act(self, seen: Step, human_action: np.ndarray | None) -> np.ndarray:
        if self._realtime and self._times:
            gap, span = time.monotonic() - self._times[-1], self._times[-1] - self._times[0]
            if gap > max(_PAUSE_SECONDS, _PAUSE_STEPS / (self.fps or 1)):
                self.drop_plan()
            if len(self._times) == _TIMED_STEPS and human_action is None:
                self._check_rate((_TIMED_STEPS - 1) / max(span, 1e-9))
        self._unsent.append({key: seen[key] for key in self._about["inputs"]})
        if self._request and self._request.wait(0):
            self._take(self._request)
        every = 1 if self._about.get("ensembling") is not None else self._about["n_action_steps"]
        is_due = self._tick - self._asked >= every
        if human_action is not None:  # the policy goes on watching, but none of its plans counts
            self._interrupt(after=1)
            if not self._request and is_due:
                self._ask().wait(0 if self._realtime else math.inf)
            self.limited = Limited(*np.zeros((2, len(human_action)), bool))
            return human_action
        if not self._request and (is_due or len(self._schedule) <= self._delay + bool(self._delay)):
            patience = _WAITS / self.fps if self._realtime and self.fps else math.inf
            if (request := self._ask()).wait(patience):
                self._take(request)
        self.stalls += bool(self._last is not None and not self._schedule)
        while not self._schedule:
            self._take(self._request or self._ask())
        action = self._schedule.pop()
        before = action if self._last is None else self._last  # the policy began at the pose
        self.limits.check()
        chunk, limited = self.limits.apply(action[None, None], before[None], {})
        self.limited = Limited(*(where[0, 0] for where in limited))
        return chunk[0, 0]

    def _check_rate(self, rate: float) -> None:
        own, rule = self._about["fps"] or self.fps, self.limits.observations
        if own and rate > _TOO_FAST * own and rule != "ignore":
            message = (
                f"It is stepped {rate:.0f} times a second, but learned from {own:g}, so the robot "
                "would move too fast. Step it at its own rate, or in a simulator give "
                "ControlLoop(policy, realtime=False)."
            )
            if rule == "error":
                raise InputError(message)
            self._times.clear()
            warnings.warn(message, ObservationWarning, stacklevel=4)

    def _interrupt(self, after: int = 0) -> None:
        if self._policy:
            self._schedule.clear()
        self._trusted, self._is_interrupted = self._tick + after, bool(self._tick or after)

    def _ask(self) -> Request:
        before = [self._last, *self._schedule.newest][: self._about["n_latency_steps"] + 1][-1]
        more = {"previous_action": before, "interrupted": self._is_interrupted}
        self._request = Request(self._policy, [*self._unsent], more, self._tick, self._timeout)
        self._unsent.clear()
        self._asked, self._is_interrupted = self._tick, self._trusted > self._tick
        return self._request

    def _take(self, request: Request) -> None:
        """Drop the actions whose ticks have passed, and fade into the rest."""
        known = self.reply.get("faults", {})
        self.reply, self._request = request.result(), None
        for key in self.reply["faults"].keys() - known.keys():
            warnings.warn(self.reply["faults"][key], ObservationWarning, stacklevel=4)
        if request.tick < self._trusted:
            return
        self._delay = self._tick - request.tick
        chunk = [*self.reply.get("planned", self.reply["actions"])]
        if self._last is None:  # only the policy can limit the way from the robot's pose
            chunk[0] = self.reply["actions"][0]
        late = self._delay - self._about["n_latency_steps"]
        blend = self.limits.blend or (late > 0) * self._about["n_action_steps"] // 2
        self._schedule.add(chunk, replace(self.limits, blend=blend), late)

    def _record(self, seen: Step, action: np.ndarray, is_human: bool) -> dict[str, Any]:
        points = {
            camera: np.array([[*p["xy"], p["confidence"], p["visible"]] for p in own.values()])
            for camera, own in self.reply.get("points", {}).items()
        }
        marks = {"intervention": is_human, "points": points, "faults": self.reply.get("faults", {})}
        return {"time": time.time(), "observation": seen, "action": action, **marks}

    def _end(self, why: str) -> None:
        if self._recorder and self._recorder.is_recording:
            self._recorder.end(ended=why)
