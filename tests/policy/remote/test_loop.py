import threading
import time
from unittest.mock import Mock

import numpy as np
import pytest
from websockets.sync.server import serve

from support.arms import arm_run, arm_store, observations, serving, stacked
from trackpolicy.common.errors import InputError
from trackpolicy.common.messages import pack
from trackpolicy.policy import load_policy
from trackpolicy.policy.deploy.limits import Limits, LimitSettings
from trackpolicy.policy.remote import ControlLoop, PolicyError, RemotePolicy
from trackpolicy.policy.remote.session import Session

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
            loop._times.clear()  # its ticks take no real time
            if loop._request and tick >= loop._request.tick + self.delay:
                loop._request.wait(1)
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
        for loop in (ControlLoop(each, realtime=False) for each in (policy, remote)):
            actions = np.array([loop.step(step) for step in steps])
            np.testing.assert_allclose(actions[:4], first[:4], atol=1e-5)
            assert np.abs(np.diff(actions[:, 0])).max() <= 0.2


def test_after_a_pause_the_loop_goes_on_from_where_the_arm_has_been_put(arm_run, arm_store):
    loop, steps = ControlLoop(policy := load_policy(arm_run / "policy")), observations(arm_store[0])
    elsewhere = max(steps, key=lambda step: abs(step["state"][2] - steps[0]["state"][2]))
    loop.step(steps[0])
    assert abs(loop.step(steps[0])[0] - elsewhere["state"][2]) > 0.5

    time.sleep(0.6)
    lift = loop.step(elsewhere)[0]

    reach = policy.limits.max_step[0] + policy.limits.envelope.lead[0]
    assert abs(lift - elsewhere["state"][2]) < reach + 1e-5 < 0.5


@pytest.mark.parametrize("size", [1, 2**25])
def test_a_server_that_stalls_cannot_hold_the_client_even_while_it_sends(size):
    def stall(connection):
        connection.recv_flow_control.acquire()  # it then reads no more
        connection.send(pack({}))
        over.wait()
        connection.recv_flow_control.release()

    over = threading.Event()
    with serve(stall, "127.0.0.1", 0, max_size=None, close_timeout=0.1) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            with RemotePolicy(
                f"ws://127.0.0.1:{server.socket.getsockname()[1]}", timeout=1
            ) as remote:
                for _ in range(2):
                    with pytest.raises(PolicyError, match="No reply"):
                        remote.infer({"frame": np.zeros(size, np.uint8)})
        finally:
            over.set()


def test_an_interrupted_call_never_leaves_its_reply_to_the_next(arm_run, arm_store, monkeypatch):
    step = observations(arm_store[0])[0]
    with serving(load_policy(arm_run / "policy")) as url, RemotePolicy(url) as remote:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(remote._link._connection, "recv", Mock(side_effect=KeyboardInterrupt))
            remote.infer(step)
        with pytest.raises(PolicyError, match="No reply"):
            remote.infer(step)


def test_a_served_policy_draws_the_noise_of_act(trained):
    policy = load_policy(trained("policy=flow", "data.n_obs_steps=1") / "policy")
    policy.limits = Limits.of(LimitSettings(enabled=False), None, 2, 2)
    step, session = {key: v[:, 0] for key, v in policy.example().items()}, Session(policy)

    served = [session.infer({k: v[0] for k, v in step.items()})["actions"][:2] for _ in range(3)]

    np.testing.assert_array_equal(
        np.vstack(served), np.vstack([policy.act(step) for _ in range(6)])
    )


@pytest.mark.parametrize(("ensembling", "blend"), [(None, 2), (None, 0), (0.1, 0)])
def test_act_and_the_loop_give_the_same_actions_here_and_through_a_server(
    arm_run, arm_store, ensembling, blend
):
    policy, steps = load_policy(arm_run / "policy"), observations(arm_store[0])[:14]
    policy.ensembling, policy.limits.blend = ensembling, blend
    policy.reset()
    acted = np.vstack([policy.act({key: v[None] for key, v in step.items()}) for step in steps])

    with serving(policy) as url, RemotePolicy(url) as remote:
        for loop in (ControlLoop(each, realtime=False) for each in (policy, remote)):
            np.testing.assert_allclose([*map(loop.step, steps)], acted, atol=1e-6)


def test_a_policy_that_is_stepped_too_fast_is_stopped(arm_run, arm_store):
    policy, sent, stop = load_policy(arm_run / "policy"), [], Mock()
    loop, steps = ControlLoop(policy), observations(arm_store[0])

    with pytest.raises(PolicyError, match="but learned from 10"):
        sent.extend(map(loop.step, steps))
    assert len(sent) == 20
    with pytest.raises(InputError, match="stepped 30 times a second"):
        ControlLoop(policy, fps=30).run(lambda: steps[0], sent.append, stop=stop)
    assert len(sent) == 20 and stop.call_count == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [({"front": None}, "'front' is None"), ({"front": np.zeros((9, 9, 3), "u1")}, r"not \(24, 32")],
)
def test_a_bad_observation_is_named_and_loses_nothing(arm_run, arm_store, change, message):
    loop, step = ControlLoop(load_policy(arm_run / "policy")), observations(arm_store[0])[0]
    first = loop.step(step)
    loop.reset()

    with pytest.raises(InputError, match=message):
        loop.step(step | change)

    assert np.array_equal(loop.step(step), first)


def test_the_loop_takes_a_prompt_as_the_server_does():
    clock = Clock(0)
    clock.metadata["inputs"]["instruction"], clock.infer = [], Mock(wraps=clock.infer)

    ControlLoop(clock).step({"tick": 0, "prompt": "wave"})

    assert clock.infer.call_args.args[0]["instruction"].tolist() == ["wave"]


def test_steps_that_outgrow_one_message_go_in_several(arm_run, arm_store):
    policy, steps = load_policy(arm_run / "policy"), observations(arm_store[0])[:12]
    expected = [*map(ControlLoop(policy, realtime=False).step, steps)]

    with serving(policy, max_megabytes=0.008) as url, RemotePolicy(url) as remote:
        np.testing.assert_array_equal(
            [*map(ControlLoop(remote, realtime=False).step, steps)], expected
        )
    with (
        serving(policy, max_megabytes=0.002) as url,
        RemotePolicy(url) as remote,
        pytest.raises(PolicyError, match="Raise its --max-megabytes"),
    ):
        ControlLoop(remote).step(steps[0])


def test_a_person_takes_over_at_once_and_hands_back_without_a_jump(arm_run, arm_store):
    policy, steps = load_policy(arm_run / "policy"), observations(arm_store[0])
    loop, theirs = ControlLoop(policy, realtime=False), arm_store[0].array("action")

    acted = [
        loop.step(step, theirs[t] if 3 <= t < 17 else None) for t, step in enumerate(steps[:18])
    ]

    assert np.array_equal(acted[3:17], theirs[3:17])
    assert (np.abs(acted[17] - theirs[16])[:3] <= policy.limits.max_step[:3] + 1e-6).all()
    with pytest.raises(InputError, match="Give 6 finite numbers"):
        loop.step(steps[18], [np.nan] * 6)
