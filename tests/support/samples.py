"""A tiny source for each task that the manual names."""

import numpy as np

from support import bags, buffers, droid, hdf5, lerobot, rlds
from support.clips import write_clip
from support.frames import painted_frames
from support.spots import handling
from trackpolicy.datasets.video import write_video

TAKES = [droid.Take(f"1{hour}:00:00", filmed=True) for hour in range(3)]


def write_pusht(path):
    import zarr

    buffers.write_buffer(path, images=painted_frames(16, (96, 96)))
    keypoints = np.random.default_rng(0).uniform(100, 400, (16, 9, 2)).astype(np.float32)
    zarr.open_group(path)["data"].create_array("keypoint", data=keypoints)
    return path


def write_bridge(folder):
    seen = {"image_0": rlds.features.Image(encoding_format="jpeg"), "state": rlds.tensor(7)}
    told = {"action": rlds.tensor(7), "language_instruction": rlds.features.Text()}
    steps = [
        {
            "observation": {"image_0": rlds.jpeg(t), "state": [t] * 7},
            "action": [t] * 7,
            "language_instruction": "wipe the table",
        }
        for t in range(6)
    ]
    return rlds.write_rlds(
        folder, rlds.schema({"observation": seen, **told}), train=[[{"steps": steps}]]
    )


def write_clips(folder):
    write_clip(folder / "take.mp4", range(12))
    return folder


def write_bags(folder):
    frames = [(t / 10, "/top", bags.image(frame)) for t, frame in enumerate(painted_frames(8))]
    arm = [(t / 50, "/joint_states", bags.joints(a=t, b=t * t)) for t in range(40)]
    return bags.write_bag(folder / "take.mcap", frames + arm).parent


def write_takes(folder, is_filmed=False):
    """A hand that a camera can be fitted to: demonstrations, or else plain videos."""
    folder.mkdir()
    for seed in range(3):
        episode = handling(seed + 3 * is_filmed, length=31)[0]
        frames = [*episode.cameras["top"].frames()]
        if is_filmed:
            write_video(folder / f"{seed}.mp4", frames, 10)
        else:
            np.savez(folder / f"{seed}.npz", top=frames, fps=10, **episode.arrays)
    return folder


WRITERS = {
    "bags": write_bags,
    "takes": write_takes,
    "takes filmed": lambda path: write_takes(path, is_filmed=True),
    "bridge": write_bridge,
    "calibration": lambda path: droid.write_per_episode(path, TAKES),
    "clips": write_clips,
    "droid": lambda path: droid.write_droid(path, TAKES),
    "lerobot": lambda path: lerobot.write_v3(path, [4] * 18),
    "libero": lambda path: hdf5.write_libero(path.with_suffix(".hdf5")),
    "pusht": write_pusht,
    "real_pusht": lambda path: buffers.write_recording(path, [3, 3], cameras=range(4)),
    "robomimic": lambda path: hdf5.write_robomimic(path.with_suffix(".hdf5"), (6, 6, 6, 6)),
}
