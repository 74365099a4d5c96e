"""Sound little recordings to plant faults in: a dot that follows smooth random actions."""

import cv2
import h5py
import numpy as np

FPS = 10
CAMERA, STATE = "observations/images/top", "observations/qpos"


def take(seed, steps=40):
    """The datasets of one HDF5 file. The action is four positions and a gripper."""
    rng = np.random.default_rng(seed)
    times = np.arange(steps + 1)[:, None] / FPS
    waves = np.sin(times * rng.uniform(1, 2, 4) + rng.uniform(0, 6, 4))
    pose = waves * rng.uniform(0.6, 0.9, 4) + rng.normal(0, 0.002, waves.shape)
    pose = np.hstack([pose, times > rng.uniform(0.3, 0.7) * times[-1]]).astype(np.float32)
    return {
        "action": pose[1:].copy(),
        STATE: pose[:-1].copy(),
        CAMERA: film(pose[:-1]),
        "timestamp": times[:-1, 0] + rng.normal(0, 0.002, steps),
        "instruction": "move the dot",
    }


def film(poses, size=(32, 48)):
    table = np.random.default_rng(0).integers(40, 160, (4, 6, 3), np.uint8)
    frames = np.stack([cv2.resize(table, size[::-1])] * len(poses))
    for frame, pose in zip(frames, poses, strict=True):
        centre = 16 * (pose[:2] * 0.45 + 0.5) * size[::-1]
        cv2.circle(frame, centre.astype(int).tolist(), 64, (255, 240, 0), -1, cv2.LINE_AA, 4)
    return frames


def write_takes(folder, takes):
    """`takes` maps file names to datasets; a list becomes e0.h5, e1.h5 and so on."""
    if isinstance(takes, list):
        takes = {f"e{number}.h5": one for number, one in enumerate(takes)}
    for name, datasets in takes.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with h5py.File(folder / name, "w") as file:
            file.attrs["fps"] = FPS
            for key, values in datasets.items():
                if isinstance(values, str):
                    file.attrs[key] = values
                else:
                    file[key] = values
    return folder
