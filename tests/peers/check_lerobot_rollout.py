"""Let the real `lerobot-rollout` drive a mock robot from our server, through the plug-in.

python tests/peers/check_lerobot_rollout.py LEROBOT_PYTHON
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

JOINTS = ["shoulder.pos", "elbow.pos", "gripper.pos"]
START = {"gripper.pos": 0.5, "elbow.pos": 20.0, "shoulder.pos": 1.0}  # in another order
FRAME = np.random.default_rng(0).integers(256, size=(24, 32, 3), dtype=np.uint8)
CAMERA, STATE = "observation.images.front", "observation.state"


def check(lerobot_python, folder):
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from support.arms import fit_arm, serving
    from support.stores import camera, ingest
    from trackpolicy.datasets.sources.base import SourceEpisode
    from trackpolicy.policy import load_policy

    poses = (np.sin(np.arange(61)[:, None] / 9 + [0, 1, 2]) + np.array([1, 20, 0])).astype("f4")
    episode = SourceEpisode(
        60,
        {CAMERA: camera(np.stack([FRAME] * 60))},
        {STATE: poses[:-1], "action": poses[1:]},
        {STATE: JOINTS, "action": JOINTS},
        fps=20,
    )
    store = ingest([episode], folder / "store").path
    policy = load_policy(fit_arm(store, folder / "run") / "policy")
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(folder / "home")}
    with serving(policy) as url:
        for words in (["-m", "lerobot_policy_trackpolicy", "p", "--url", url], [__file__, "--in"]):
            subprocess.run([lerobot_python, *words], cwd=folder, env=offline, check=True)
        other = [lerobot_python, __file__, "--in", "wrist.pos"]
        refused = subprocess.run(other, cwd=folder, env=offline, capture_output=True, text=True)
    assert refused.returncode and "'wrist.pos', 'shoulder.pos'], but the policy" in refused.stderr

    sent = np.array([[a[j] for j in JOINTS] for a in json.loads((folder / "sent").read_text())])
    start = np.float32([START[joint] for joint in JOINTS])
    chunk = policy.predict({CAMERA: FRAME[None, None], STATE: start[None, None]})[0]
    steps = policy.n_action_steps
    np.testing.assert_allclose(sent[:steps], chunk[:steps], atol=1e-5)
    assert len(sent) > len(chunk), "no second chunk was used"
    assert (np.abs(np.diff([start, *sent], axis=0)) <= policy.limits.max_step + 1e-5).all()
    print(f"lerobot-rollout sent {len(sent)} actions, the first {steps} as `predict` gives them")


def roll_out():
    from dataclasses import dataclass

    from lerobot.robots import Robot, RobotConfig
    from lerobot.scripts.lerobot_rollout import main

    global Mock
    sent, pose = [], dict(START)

    @RobotConfig.register_subclass("mock")
    @dataclass
    class MockConfig(RobotConfig):
        pass

    class Mock(Robot):
        config_class, name, is_calibrated, is_connected = MockConfig, "mock", True, False
        action_features = dict.fromkeys(START, float)
        observation_features = action_features | {"front": FRAME.shape}
        cameras = {"front": None}  # noqa: RUF012

        def __init__(self, config):
            super().__init__(config)
            self.config = config

        def connect(self, calibrate=True):
            self.is_connected = True

        def disconnect(self):
            self.is_connected = False

        calibrate = configure = connect

        def get_observation(self):
            return pose | {"front": FRAME}

        def send_action(self, action):
            pose.update(action)
            sent.append({joint: float(value) for joint, value in action.items()})
            return action

    sys.argv[1:] = ["--policy.path=p", "--robot.type=mock", "--fps=20", "--duration=3"]
    sys.argv += ["--play_sounds=false", "--return_to_initial_position=false", "--device=cpu"]
    main()
    Path("sent").write_text(json.dumps(sent))


if __name__ == "__main__":
    if sys.argv[1] == "--in":
        START = {(sys.argv[2:] or [k])[0] if "elbow" in k else k: v for k, v in START.items()}
        roll_out()
    else:
        with tempfile.TemporaryDirectory() as scratch:
            check(Path(sys.argv[1]).absolute(), Path(scratch))
