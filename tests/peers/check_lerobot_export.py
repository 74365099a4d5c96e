"""Load our LeRobot exports with LeRobot itself, which needs an environment of its own.

    python tests/peers/check_lerobot_export.py LEROBOT_PYTHON [STORE_OR_SOURCE ...]

Run it with trackpolicy's Python. It exports a generated store and any data given, and then runs
itself again under LEROBOT_PYTHON to compare every step with what was exported.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

VIDEO_ERROR = 3  # the most that a frame's pixels may be off on average, out of 255


def export_and_check(lerobot_python, *paths):
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from support.exports import varied_store
    from trackpolicy.tools.export import export, lerobot_videos
    from trackpolicy.tools.recordings import Recordings

    lerobot_videos._FILE_SECONDS = 0.7  # so that even a few episodes span several files
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        generated = varied_store(folder / "store").path
        cases = [(generated, False), (generated, True), *((path, False) for path in paths)]
        for number, (path, lossless) in enumerate(cases):
            out = folder / f"{number}-{Path(path).name}-{'png' if lossless else 'video'}"
            data = Recordings(path)
            export(data, "lerobot", out / "export", lossless=lossless, fps=data.load(0).fps or 10)
            for index, episode in enumerate(data):
                np.savez(out / f"{index}.npz", **expected_items(episode, index))
        offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(folder / "home")}
        command = [lerobot_python, __file__, "--inside", *sorted(folder.glob("[0-9]*"))]
        return subprocess.run(command, env=offline, check=False).returncode


def expected_items(episode, index):
    """What LeRobot should give for each step, under the names that the documentation promises."""
    items = {
        "task": np.full(len(episode), episode.instruction or ""),
        "episode_index": np.full(len(episode), index),
        "frame_index": np.arange(len(episode)),
    }
    for key in episode.keys:
        taken = key in items or key in ("timestamp", "index", "task_index")
        items["source." * taken + key.replace("/", ".")] = episode.array(key)
    for camera in episode.cameras:
        name = camera.replace("/", ".")
        prefix = "" if name.startswith("observation.image") else "observation.images."
        items[prefix + name] = episode.frames(camera)
        for track_set in episode.known_track_sets:
            for segment in episode.segments(camera, track_set):
                items[f"tracks.{track_set}.{name}.xy"] = segment.xy
                items[f"tracks.{track_set}.{name}.visible"] = segment.visible
    return items


def check_inside_lerobot(out):
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    for backend in ("torchcodec", "pyav"):
        dataset = LeRobotDataset("local/export", root=out / "export", video_backend=backend)
        row, worst = 0, 0.0
        assert dataset.num_episodes == len(list(out.glob("*.npz")))
        for index in range(dataset.num_episodes):
            expected = dict(np.load(out / f"{index}.npz"))
            for step in range(len(expected["task"])):
                item = dataset[row]
                assert item["index"] == row
                for key, values in expected.items():
                    if key in dataset.meta.camera_keys:
                        frame = (item[key] * 255).round().permute(1, 2, 0).numpy()
                        worst = max(worst, error := np.abs(frame - values[step]).mean())
                        limit = VIDEO_ERROR if key in dataset.meta.video_keys else 0
                        assert error <= limit, f"{key} is off by {error} in row {row}"
                    elif values.dtype.kind == "U":
                        assert item[key] == values[step], key
                    else:  # LeRobot hands out float32
                        wanted = values[step].astype(np.asarray(item[key]).dtype)
                        np.testing.assert_array_equal(item[key], wanted, key)
                row += 1
        assert row == len(dataset)
        print(f"{out.name}, {backend}: {row} steps agree; frames are off by at most {worst:.2f}")

    # What training asks of a data set: chunks of actions, and statistics to normalize by.
    times = {"action": [step / dataset.fps for step in range(3)]}
    chunked = LeRobotDataset("local/export", root=out / "export", delta_timestamps=times)
    np.testing.assert_allclose(chunked[0]["action"], np.load(out / "0.npz")["action"][:3], 1e-6)
    for key in ("action", "observation.state", *dataset.meta.camera_keys):
        shape = (3, 1, 1) if key in dataset.meta.camera_keys else dataset.features[key]["shape"]
        assert all(dataset.meta.stats[key][name].shape == shape for name in ("mean", "std", "q01"))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    if sys.argv[1] != "--inside":
        sys.exit(export_and_check(*sys.argv[1:]))
    for case in sys.argv[2:]:
        check_inside_lerobot(Path(case))
