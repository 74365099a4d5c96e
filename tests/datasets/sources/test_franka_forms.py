"""Real episodes give the same steps, in whichever form a lab has kept them."""

import json
import shutil

import numpy as np
import pytest

from support.bags import compressed, joints, write_bag
from support.commands import train
from trackpolicy.datasets.images import encode_png
from trackpolicy.datasets.sources import apply_mapping, open_source
from trackpolicy.datasets.store import EpisodeStore

STATE, CAMERAS = "observation.state", ("left", "right", "wrist")


@pytest.fixture(scope="module")
def episodes(real_data):
    """The two shortest."""
    source = open_source(real_data / "lerobot/v2-franka-blocks")
    ids = [ref.id for ref in sorted(source.episodes(), key=lambda ref: ref.length)[:2]]
    return {name: apply_mapping(source).load(name) for name in sorted(ids)}


def as_bag(path, episode):
    """Cameras at 30 Hz and joints at 100, each of which shows the step that is then on."""
    seconds, names, messages = episode.length / 4, episode.columns[STATE], []
    for camera in CAMERAS:
        frames = [*map(encode_png, episode.cameras[f"observation.images.{camera}"].frames())]
        times = np.arange(0, seconds - 0.01, 1 / 30)
        messages += [
            (t, f"/{camera}", compressed(frames[int(4 * t + 0.2)], "png"))
            for t in times
            if t < seconds - 0.06
        ]
    for t in np.arange(0, seconds - 0.06, 0.01):
        state = episode.arrays[STATE][int(4 * t + 0.2)]
        messages.append((t, "/joint_states", joints(**dict(zip(names, state, strict=True)))))
    write_bag(path, messages, chunk=2**20)


def as_table(path, episode, videos):
    states, names = episode.arrays[STATE], episode.columns[STATE]
    if path.suffix == ".json":
        path.write_text(json.dumps({"texts": [episode.instruction], "state": states.tolist()}))
    else:
        np.savetxt(path, states, delimiter=",", header=",".join(names), comments="")
    for camera in CAMERAS:
        video = videos / f"observation.images.{camera}/{path.stem}.mp4"
        shutil.copy(video, path.with_name(f"{path.stem}_{camera}.mp4"))


@pytest.mark.parametrize("suffix", [".mcap", ".bag", ".json", ".csv"])
def test_it_has_the_steps_of_the_lerobot_copy_and_trains(real_data, episodes, tmp_path, suffix):
    (source := tmp_path / "data").mkdir()
    words = ["mapping.next_pose=state", "ingest.codec=lossless", "mapping.size=[24,40]"]
    for name, episode in episodes.items():
        if suffix in (".json", ".csv"):
            videos = real_data / "lerobot/v2-franka-blocks/videos/chunk-000"
            as_table(source / f"{name}{suffix}", episode, videos)
        else:
            as_bag(source / f"{name}{suffix}", episode)
    if suffix in (".mcap", ".bag"):
        state = f"{{from: joint_states/position, columns: {episode.columns[STATE]}}}"
        words += ["+reader.step_rate=4", f"mapping.arrays={{state: {state}}}"]

    places = {"source": source, "store": tmp_path / "store", "run_dir": tmp_path / "run"}
    assert train(*words, "trainer.max_steps=2", "eval.episodes=0", **places) == 0

    copy = apply_mapping(open_source(real_data / "lerobot/v2-franka-blocks"), size=[24, 40])
    for stored, name in zip(EpisodeStore(tmp_path / "store"), episodes, strict=True):
        true = copy.load(name)
        np.testing.assert_array_equal(stored.array("state"), true.arrays[STATE])
        np.testing.assert_array_equal(stored.array("action"), true.arrays["action"])
        for camera in CAMERAS:
            frames = [*true.cameras[f"observation.images.{camera}"].frames()]
            np.testing.assert_array_equal(stored.frames(camera), frames)
