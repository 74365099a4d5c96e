"""A robot's control loop, which does not stop for the policy to think."""

import itertools
import math
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from trackpolicy.common.errors import InputError, describe
from trackpolicy.policy.deploy.limits import Limited, Limits, ObservationWarning
from trackpolicy.policy.remote.client import PolicyError

_PAUSE_SECONDS, _PAUSE_STEPS = 0.5, 3  # after a longer gap between steps, the robot may be anywhere


class _Request(NamedTuple):
    reply: Future[dict[str, Any]]
    tick: int  # of its last observation
    deadline: float  # of time.monotonic


class ControlLoop:
    """Runs a `RemotePolicy`, or a policy from `load_policy`, on one robot.

    limits   the policy's, applied once more after chunks are joined; the caller may tighten them
    limited  where they changed the last action
    reply    the last reply, with the policy's `points`, `faults` and `limited`
    stalls   the steps since `reset` at which no action was left, so that the robot had to wait
    """

    def __init__(self, policy: Any, fps: float | None = None, timeout: float = 2.0) -> None:
        """`fps` is by default the policy's. A reply may take up to `timeout` seconds."""
        if not hasattr(policy, "infer"):  # it imports more than a robot's computer may have
            from trackpolicy.policy.remote.session import Session

            policy = Session(policy)
        self._policy = policy
        self._about = about = self._policy.metadata
        self.fps, self._timeout = fps or about["fps"], timeout
        self.limits = Limits.from_json(about["limits"])
        self.limits.blend = self.limits.blend or about["n_action_steps"] // 2
        self._request: _Request | None = None
        self.reset()

    def reset(self) -> None:
        """Begin a new episode."""
        if self._request:
            self._receive(self._request)
        self._policy.reset()
        # Points are followed through every frame, and otherwise only the last few count.
        kept = None if self._about["follows_points"] else self._about["n_obs_steps"]
        self._unsent: deque[dict[str, np.ndarray]] = deque(maxlen=kept)
        self._planned: list[np.ndarray] = []  # (A,) from this tick on
        self._last: np.ndarray | None = None
        self._request, self._tick, self._asked, self._delay, self.stalls = None, 0, 0, 0, 0
        self.reply: dict[str, Any] = {}
        self._stepped = math.inf  # when the last step ended

    def drop_plan(self) -> None:
        """Go on with the episode, but from the robot's pose and a new plan."""
        if self._request:
            self._receive(self._request)
        self._planned, self._last, self._request = [], None, None

    def step(self, observation: Mapping[str, Any]) -> np.ndarray:
        """From each input without a batch axis, the action (A,) for now. It keeps no time."""
        inputs = self._about["inputs"]
        if missing := [key for key in inputs if key not in observation]:
            raise InputError(f"The observation lacks {missing}. The policy reads {inputs}.")
        if time.monotonic() - self._stepped > max(_PAUSE_SECONDS, _PAUSE_STEPS / (self.fps or 1)):
            self.drop_plan()
        self._unsent.append({key: np.array(observation[key]) for key in inputs})
        if (sent := self._request) and (sent.reply.done() or time.monotonic() > sent.deadline):
            self._take(sent)
        is_due = self._tick - self._asked >= self._about["n_action_steps"]
        if not self._request and (is_due or len(self._planned) <= self._delay + 1):
            self._ask()
        self.stalls += bool(self._tick and not self._planned)
        while not self._planned:
            self._take(self._request or self._ask())
        action = self._planned.pop(0)
        before = action if self._last is None else self._last  # the policy began at the pose
        self.limits.check()
        chunk, limited = self.limits.apply(action[None, None], before[None], {})
        self._last, self.limited = chunk[0, 0], Limited(*(where[0, 0] for where in limited))
        self._tick, self._stepped = self._tick + 1, time.monotonic()
        return chunk[0, 0].copy()

    def run(
        self,
        observe: Callable[[], Mapping[str, Any] | None],
        send: Callable[[np.ndarray], object],
        steps: int | None = None,
    ) -> None:
        """One episode at `fps`, for `steps` or until `observe` gives None."""
        if not self.fps:
            raise InputError("The policy's data stated no rate. Give ControlLoop(policy, fps=...).")
        self.reset()
        due = time.monotonic()
        for _ in itertools.count() if steps is None else range(steps):
            if (observation := observe()) is None:
                return
            send(self.step(observation))
            now = time.monotonic()
            due = due + 1 / self.fps if due + 1 / self.fps > now else now + 1 / self.fps  # no rush
            time.sleep(due - now)

    def _ask(self) -> _Request:
        steps = {key: np.stack([step[key] for step in self._unsent]) for key in self._unsent[0]}
        before = [self._last, *self._planned][: self._about["n_latency_steps"] + 1][-1]
        message, reply = steps | {"previous_action": before}, Future[dict[str, Any]]()

        def work() -> None:
            try:
                reply.set_result(self._policy.infer(message))
            except Exception as error:
                reply.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        self._unsent.clear()
        self._request = _Request(reply, self._tick, time.monotonic() + self._timeout)
        self._asked = self._tick
        return self._request

    def _take(self, request: _Request) -> None:
        """Drop the actions whose ticks have passed, and fade into the rest."""
        known = self.reply.get("faults", {})
        self.reply, self._request = self._receive(request), None
        for key in self.reply["faults"].keys() - known.keys():
            warnings.warn(self.reply["faults"][key], ObservationWarning, stacklevel=3)
        self._delay = self._tick - request.tick
        late = self._delay - self._about["n_latency_steps"]
        early, old = self._planned[: max(0, -late)], self._planned[max(0, -late) :]
        self._planned = early + self.limits.joined(old, self.reply["actions"][max(0, late) :])

    def _receive(self, request: _Request) -> dict[str, Any]:
        """A failed request stays in place, so that the loop gives no further action."""
        try:
            reply = request.reply.result(max(0, request.deadline - time.monotonic()))
            if not np.isfinite(reply["actions"]).all():
                raise InputError("its actions are NaN or infinite")
        except Exception as error:
            slow = isinstance(error, TimeoutError)
            cause = f"no reply within {self._timeout:g} s" if slow else describe(error)
            self._planned, self._request = [], _Request(Future(), request.tick, 0.0)
            self._request.reply.set_exception(error)
            raise PolicyError(f"The policy has failed, so stop the robot: {cause}") from error
        return reply
