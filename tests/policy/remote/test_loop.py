import threading
import time

import numpy as np
import pytest

from support.arms import arm_run, arm_store, observations, serving, stacked
from trackpolicy.policy import load_policy
from trackpolicy.policy.deploy.limits import Limits, LimitSettings
from trackpolicy.policy.remote import ControlLoop, PolicyError, RemotePolicy

__all__ = ["arm_run", "arm_store"]


class Clock:
    """Plans each tick's own number beside the plan's. Replies take `delay` ticks."""

    def __init__(self, delay, latency=0):
        self.delay, self.tick, self.seen, self.fails = delay, 0, [], None
        self.moved = threading.Condition()
        self.metadata = {
            "inputs": {"tick": []},
            "fps": 50,
            "n_obs_steps": 1,
            "n_action_steps": 4,
            "n_latency_steps": latency,
            "follows_points": True,
            "limits": Limits.of(LimitSettings(), None, 2, 4).to_json(),
        }

    def reset(self):
        pass

    def infer(self, message):
        self.seen += message["tick"].tolist()
        now = self.seen[-1]
        with self.moved:
            self.moved.wait_for(lambda: not now or self.tick >= now + self.delay, 1)
        if self.fails:
            raise self.fails
        ticks = now + self.metadata["n_latency_steps"] + np.arange(10.0)
        return {"actions": np.column_stack([ticks, np.full(10, now)]), "faults": {}}

    def drive(self, loop, ticks):
        actions = []
        for tick in ticks:
            with self.moved:
                self.tick = tick
                self.moved.notify_all()
            if loop._request and tick >= loop._request.tick + self.delay:
                loop._request.reply.exception()
            actions.append(loop.step({"tick": tick}))
        return np.array(actions)


@pytest.mark.parametrize("delay", [1, 2, 4])
def test_each_action_runs_at_its_own_tick_and_the_loop_never_waits(delay):
    clock = Clock(delay)
    actions = clock.drive(loop := ControlLoop(clock), range(30))

    np.testing.assert_allclose(actions[:, 0], np.arange(30))
    np.testing.assert_allclose(actions[3 + delay :, 1][:4], [0, 4 / 3, 8 / 3, 4])
    assert loop.stalls == 0 and clock.seen[:25] == list(range(25))


def test_a_chunk_for_later_waits_for_its_tick():
    clock = Clock(delay=1, latency=3)
    actions = clock.drive(ControlLoop(clock), range(30))

    np.testing.assert_allclose(actions[12:, 0], np.arange(12, 30))


def test_the_loop_stops_for_good_when_a_reply_fails():
    clock = Clock(delay=1)
    clock.drive(loop := ControlLoop(clock), range(3))
    clock.fails = OSError("cable")

    with pytest.raises(PolicyError, match="cable"):
        clock.drive(loop, range(3, 6))
    clock.fails = None
    with pytest.raises(PolicyError, match="cable"):
        loop.step({"tick": 6})


def test_the_loop_stops_when_no_reply_comes():
    clock = Clock(delay=1000)
    with pytest.raises(PolicyError, match=r"no reply within 0\.3 s"):
        clock.drive(ControlLoop(clock, timeout=0.3), range(11))


def test_run_is_never_faster_than_the_policys_rate():
    ticks, sent = iter(range(11)), []
    ControlLoop(Clock(0)).run(
        lambda: {"tick": next(ticks)}, lambda _: sent.append(time.monotonic()), 11
    )

    assert len(sent) == 11 and sent[-1] - sent[0] > 9 / 50


def test_a_local_and_a_served_policy_run_alike_and_within_their_limits(arm_run, arm_store):
    policy, steps = load_policy(arm_run / "policy"), observations(arm_store[0])
    first = policy.predict({key: v[None] for key, v in stacked(steps[:1] * 2).items()})[0]

    with serving(policy) as url, RemotePolicy(url) as remote:
        for loop in (ControlLoop(policy), ControlLoop(remote)):
            actions = np.array([loop.step(step) for step in steps])
            np.testing.assert_allclose(actions[:4], first[:4], atol=1e-5)
            assert np.abs(np.diff(actions[:, 0])).max() <= 0.2
