"""HDF5 files in the layouts that labs use. Step s of episode k carries the number 100 k + s."""

import json

import cv2
import h5py
import numpy as np

from support.frames import painted_frames


def counter(k, steps, width):
    return (100.0 * k + np.arange(steps))[:, None] + np.arange(width) / 100


def frames(k, steps):
    return painted_frames(range(100 * k, 100 * k + steps))


def write_tree(path, tree, **attributes):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.attrs.update(attributes)
        for key, value in tree.items():
            if isinstance(value, list):
                file.create_dataset(key, (len(value),), h5py.vlen_dtype(np.uint8))
                for row, content in enumerate(value):
                    file[key][row] = np.frombuffer(content, np.uint8)
            else:
                file[key] = value
    return path


def jpegs(pictures):
    """Ordinary JPEGs of RGB pictures."""
    return [cv2.imencode(".jpg", picture[..., ::-1])[1].tobytes() for picture in pictures]


def padded(encoded):
    longest = max(map(len, encoded)) + 7
    return np.stack([np.frombuffer(row.ljust(longest, b"\0"), np.uint8) for row in encoded])


def write_robomimic(path, lengths=(4, 6, 5), masks=None):
    tree = {f"mask/{name}": np.array(demos, "S") for name, demos in (masks or {}).items()}
    for k, steps in enumerate(lengths):
        demo = {"actions": counter(k, steps, 7), "states": counter(k, steps, 32)}
        demo |= {"rewards": np.zeros(steps), "dones": np.zeros(steps, int)}
        for group in ("obs", "next_obs"):
            demo[f"{group}/agentview_image"] = frames(k, steps)
            demo[f"{group}/robot0_eef_pos"] = counter(k, steps, 3)
            demo[f"{group}/robot0_gripper_qpos"] = counter(k, steps, 2)
            demo[f"{group}/object"] = counter(k, steps, 10)
        tree |= {f"data/demo_{k}/{key}": value for key, value in demo.items()}
    with h5py.File(write_tree(path, tree), "a") as file:
        env = {"env_name": "Lift", "env_type": 1, "env_kwargs": {"control_freq": 20}}
        file["data"].attrs.update(total=sum(lengths), env_args=json.dumps(env))
        for k, steps in enumerate(lengths):
            file[f"data/demo_{k}"].attrs.update(num_samples=steps, model_file="<mujoco/>" * 999)
    return path


def write_libero(path, lengths=(4, 6), instruction="open the drawer", cosmos=False):
    """LIBERO's own upside-down files, or cosmos-policy's with upright JPEGs and no attributes."""
    tree = {}
    for k, steps in enumerate(lengths):
        widths = {"actions": 7, "states": 40 + k, "robot_states": 9, "obs/joint_states": 7}
        widths |= {"obs/gripper_states": 2, "obs/ee_states": 6, "obs/ee_pos": 3, "obs/ee_ori": 3}
        demo = {key: counter(k, steps, width) for key, width in widths.items()}
        demo |= {"rewards": np.zeros(steps, np.uint8), "dones": np.zeros(steps, np.uint8)}
        for camera in ("obs/agentview_rgb", "obs/eye_in_hand_rgb"):
            upright = frames(k, steps)
            demo |= {f"{camera}_jpeg": jpegs(upright)} if cosmos else {camera: upright[:, ::-1]}
        tree |= {f"data/demo_{k}/{key}": value for key, value in demo.items()}
    with h5py.File(write_tree(path, tree), "a") as file:
        if not cosmos:
            problem = json.dumps({"language_instruction": instruction})
            file["data"].attrs.update(problem_info=problem, macros_image_convention="opengl")
    return path


def write_aloha(path, k=0, steps=6, images="raw"):
    """`images` is "raw", "padded", or the path of a video relative to the file."""
    keys = ("action", "observations/qpos", "observations/qvel")
    tree = {key: counter(k, steps, 14).astype(np.float32) for key in keys}
    for camera in ("cam_high", "cam_left_wrist"):
        if images == "raw":
            tree[f"observations/images/{camera}"] = frames(k, steps)
        elif images == "padded":  # the recorder hands RGB to OpenCV as it is
            encoded = [cv2.imencode(".jpg", frame)[1].tobytes() for frame in frames(k, steps)]
            tree[f"observations/images/{camera}"] = padded(encoded)
            tree["compress_len"] = np.float32([list(map(len, encoded))] * 2)
        else:
            tree[f"observations/video_paths/{camera}"] = images
    return write_tree(path, tree, sim=False, compress=images == "padded")


def write_recording(path, steps, leaves, closed=True):
    """As mbodied's recorder does: datasets that begin with one row and double when full."""
    with h5py.File(path, "w") as file:
        for key, values in leaves.items():
            text = isinstance(values[0], str)
            dtype, shape = (h5py.string_dtype(), ()) if text else (values.dtype, values.shape[1:])
            dataset = file.create_dataset(key, (1, *shape), dtype, maxshape=(None, *shape))
            for row, value in enumerate(values):
                if row == len(dataset):
                    dataset.resize(2 * row, axis=0)
                dataset[row] = value
        if closed:
            file.attrs["size"] = steps
    return path
