"""A small DROID: a camera that looks straight down at a gripper, in both calibration forms."""

import json
from dataclasses import dataclass, field

import cv2
import numpy as np
import simplejpeg
from scipy.spatial.transform import Rotation

from support.rlds import features, jpeg, schema, tensor, write_rlds

SIZE = (72, 128)
EXTERIOR, OTHER, WRIST = "exterior_image_1_left", "exterior_image_2_left", "wrist_image_left"
SERIALS = ("10000000", "9000000")  # sorted as text, not as numbers
CAMERA = [0.5, 0.0, 1.0, np.pi, 0.0, 0.0]  # its pose in the base frame
FOCAL = 1000  # pixels, at 1280x720

SCHEMA = schema(
    {
        "observation": {
            **{name: features.Image(encoding_format="jpeg") for name in (EXTERIOR, OTHER, WRIST)},
            "cartesian_position": tensor(6, dtype=np.float64),
            "joint_position": tensor(7, dtype=np.float64),
            "gripper_position": tensor(1, dtype=np.float64),
        },
        "action": tensor(7, dtype=np.float64),
        "language_instruction": features.Text(),
        "language_instruction_2": features.Text(),
    },
    episode_metadata={"file_path": features.Text()},
)


def poses(xs):
    """The gripper lies flat, a metre below the camera: x = 0.5 is the centre, and 1 cm is 1 px."""
    return np.array([[x, 0, 0, 0, np.pi / 2, 0] for x in xs])


@dataclass
class Take:
    clock: str = "13:41:33"
    lab: str = "Lab9"
    outcome: str = "success"
    day: int = 4
    xs: list = field(default_factory=lambda: [0.3 + 0.02 * t for t in range(12)])
    camera: list = field(default_factory=lambda: CAMERA)
    serials: tuple = SERIALS
    user: str = "0a1b2c3d"
    filmed: bool = False  # show a patch that moves with the gripper, instead of frame numbers

    @property
    def path(self):
        folder = f"Thu_May_{self.day:_>2}_{self.clock}_2023"
        return f"{self.lab}/{self.outcome}/2023-05-{self.day:02}/{folder}"

    @property
    def id(self):
        hour, minute, second = self.clock.replace("_", ":").split(":")
        return f"{self.lab}+{self.user}+2023-05-{self.day:02}-{hour}h-{minute}m-{second}s"

    def record(self):
        steps = [
            {
                "observation": {
                    EXTERIOR: _picture(pose[0]) if self.filmed else jpeg(t, SIZE),
                    OTHER: jpeg(100 + t, SIZE),
                    WRIST: jpeg(200 + t, SIZE),
                    "cartesian_position": pose,
                    "joint_position": [t] * 7,
                    "gripper_position": [0],
                },
                "action": [*(pose + 0.05), 1],
                "language_instruction": "",
                "language_instruction_2": "wipe the table",
            }
            for t, pose in enumerate(poses(self.xs))
        ]
        path = f"gs://bucket/r2d2-data-full/{self.path}/trajectory.h5"
        return {"steps": steps, "episode_metadata": {"file_path": path}}

    def cameras_json(self):
        to_base = np.eye(4)
        to_base[:3, :3] = Rotation.from_euler("xyz", self.camera[3:]).as_matrix()
        to_base[:3, 3] = self.camera[:3]
        matrix = np.linalg.inv(to_base).tolist()
        intrinsics = [[FOCAL / 2, 0, 319.5], [0, FOCAL / 2, 179.5], [0, 0, 1]]
        first, second = self.serials
        return {
            "uuid": self.id,
            "scene_path": f"gs://bucket/droid_raw/1.0.1/{self.path}/",
            "optimization_summary": {"final_loss": 0.05},
            second: {"vggt_extrinsics": matrix, "measured_intrinsics": intrinsics},
            first: {"optimized_extrinsics": matrix, "measured_intrinsics": intrinsics},
        }


def _picture(x):
    noise = np.random.default_rng(0).integers(0, 256, (2, 18, 32, 3), np.uint8)
    frame, gripper = (cv2.resize(one, SIZE[::-1], interpolation=cv2.INTER_CUBIC) for one in noise)
    left = round(64 + 100 * (x - 0.5)) - 6
    frame[26:46, left : left + 28] = gripper[:20, :28]
    return simplejpeg.encode_jpeg(frame, 95)


def write_droid(folder, takes):
    return write_rlds(folder, SCHEMA, train=[[take.record() for take in takes]])


def write_per_episode(folder, takes, uncalibrated=()):
    folder.mkdir(exist_ok=True)
    for take in takes:
        (folder / f"{take.id}_cameras.json").write_text(json.dumps(take.cameras_json()))
    return folder


def write_official(folder, takes, uncalibrated=()):
    lens = {"cameraMatrix": [FOCAL, 639.5, FOCAL, 359.5], "width": 1280, "height": 720}
    everyone = [*takes, *uncalibrated]
    tables = {
        "cam2base_extrinsics": {
            t.id: {"relative_path": t.path, t.serials[0]: t.camera, "metric_type": "IoU"}
            for t in takes
        },
        "intrinsics": {t.id: dict.fromkeys(t.serials, lens) for t in takes},
        "camera_serials": {
            t.id: {"ext1_cam_serial": t.serials[0], "ext2_cam_serial": t.serials[1]}
            for t in everyone
        },
        "episode_id_to_path": {t.id: t.path for t in everyone},
    }
    folder.mkdir(exist_ok=True)
    for name, table in tables.items():
        (folder / f"{name}.json").write_text(json.dumps(table))
    return folder
