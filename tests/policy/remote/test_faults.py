"""The loop as a state machine, against a real server that is slow, cut off and started again."""

import socket
import threading
import time
from contextlib import suppress
from unittest.mock import Mock, patch

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

from trackpolicy.policy.deploy.limits import Limits, LimitSettings
from trackpolicy.policy.remote import ControlLoop, PolicyError, RemotePolicy
from trackpolicy.policy.remote.server import open_server

TIMEOUT, PAUSE, CHUNK = 0.25, 0.1, 6


class Echo:
    """Each action has the episode and the tick that it was planned from, and its own tick."""

    def __init__(self, world):
        self.world, self.episodes = world, set()
        limits = Limits.of(LimitSettings(), None, 3, 1).to_json()
        self.metadata = {
            "inputs": {"at": [2]},
            "fps": 100,
            "limits": limits,
            "follows_points": True,
        }
        self.metadata |= {"n_obs_steps": 1, "n_action_steps": 1, "n_latency_steps": 0}

    def reset(self):
        self.episodes = set()

    def infer(self, message):
        time.sleep(self.world.delay)
        self.episodes |= {*message["at"][:, 0]}
        episode, tick = message["at"][-1]
        episode = episode if len(self.episodes) == 1 else -1  # one has leaked into another
        return {
            "actions": np.array([[episode, tick, tick + n] for n in range(CHUNK)], float),
            "faults": {},
        }


class Robot(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.delay, self.port, self.server, self.episode = 0, 0, None, 0
        self.short_pauses = patch("trackpolicy.policy.remote.loop._PAUSE_SECONDS", PAUSE)
        self.short_pauses.start()
        self.start_server()
        self.remote = RemotePolicy(f"ws://127.0.0.1:{self.port}", timeout=TIMEOUT)
        self.loop = ControlLoop(self.remote, timeout=TIMEOUT)
        self.begin_episode()

    def start_server(self):
        self.server = open_server(lambda: Echo(self), port=self.port)
        self.port = self.server.socket.getsockname()[1]
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def teardown(self):
        self.remote.close()
        self.server.shutdown()
        self.short_pauses.stop()

    @rule()
    def begin_episode(self):
        self.episode, self.tick, self.fresh_from, self.has_failed = self.episode + 1, 0, 0, False
        self.delay = 0
        self.loop.reset()
        assert self.step() or self.was_slow

    @rule(count=st.integers(1, 8))
    def drive(self, count):
        for _ in range(count):
            self.step()

    def step(self):
        start = time.monotonic()
        try:
            episode, planned_at, due = self.loop.step({"at": [self.episode, self.tick]})
        except PolicyError:
            self.has_failed, self.was_slow = True, time.monotonic() - start >= TIMEOUT
            return False
        assert not self.has_failed and (episode, due) == (self.episode, self.tick)
        assert max(self.fresh_from, self.tick - CHUNK + 1) <= planned_at <= self.tick
        self.tick += 1
        return True

    @rule(seconds=st.sampled_from([0, 0.02, 1.3 * TIMEOUT]))
    def slow_down(self, seconds):
        self.delay = seconds

    @rule()
    def pause(self):
        time.sleep(1.2 * PAUSE)
        self.fresh_from = self.tick

    @rule()
    def take_over(self):
        with suppress(PolicyError):
            self.loop.step({"at": [self.episode, self.tick]}, human_action=[0, 0, 0])
            self.fresh_from = self.tick = self.tick + 1

    @rule()
    def interrupt(self):
        with (
            patch.object(self.loop, "_ask", side_effect=KeyboardInterrupt),
            patch.object(self.loop, "_take", side_effect=KeyboardInterrupt),
        ):
            try:
                self.step()
            except KeyboardInterrupt:
                self.has_failed = True

    @rule()
    def kill_and_start_again(self):
        with suppress(OSError):
            self.remote._link._connection.socket.shutdown(socket.SHUT_RDWR)
        self.server.shutdown()
        self.start_server()
        assert not all(self.step() for _ in range(2 * CHUNK))


TestRobot = Robot.TestCase
TestRobot.settings = settings(max_examples=8, stateful_step_count=12)


@pytest.mark.parametrize("failing", ["observe", "send", "server"])
def test_any_failure_reaches_the_robots_stop_before_anything_else(failing):
    robot, world = Mock(), Mock(delay=0)

    def observe():
        if robot.send.call_count == 3:
            world.delay = 4 * TIMEOUT
            if failing != "server":
                getattr(robot, failing).side_effect = KeyboardInterrupt
        robot.observe()
        return {"at": [0, robot.send.call_count]}

    with open_server(lambda: Echo(world), port=0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with RemotePolicy(f"ws://127.0.0.1:{server.socket.getsockname()[1]}") as remote:
            with pytest.raises(PolicyError if failing == "server" else KeyboardInterrupt):
                ControlLoop(remote, timeout=TIMEOUT).run(observe, robot.send, stop=robot.stop)
            assert robot.method_calls[-1][0] == "stop" and robot.send.call_count <= 3 + CHUNK
