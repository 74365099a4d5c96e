"""recipe=pixels: crops about the hand, and videos that the hand's track labels."""

import shutil

import numpy as np
import onnxruntime
import pytest

from support.commands import train as tiny_run
from support.runs import same_weights
from support.spots import handling, tabletop, wallpaper
from trackpolicy.datasets.images import resize
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.video import write_video
from trackpolicy.pipeline import InputError, configure, labelling, train
from trackpolicy.policy import load_policy
from trackpolicy.policy.deploy.onnx import write_onnx
from trackpolicy.policy.labelling import hand_tracker, inverse_model

LENGTH, DEMOS, VIDEOS = 31, range(4), range(10, 16)


def frames_of(seed, **options):
    return np.array([*handling(seed, length=LENGTH, **options)[0].cameras["top"].frames()])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pixels")
    for name in ("demos", "clips"):
        (folder / name).mkdir()
    for seed in DEMOS:
        arrays = handling(seed, length=LENGTH)[0].arrays
        np.savez(folder / f"demos/{seed}.npz", top=frames_of(seed), **arrays)
    for seed in VIDEOS[:-1]:
        write_video(folder / f"clips/{seed}.mp4", frames_of(seed), 10)
    larger = [resize(each, (256, 256)) for each in frames_of(VIDEOS[-1]).repeat(2, axis=0)]
    write_video(folder / f"clips/{VIDEOS[-1]}.mp4", larger, 20)
    write_video(folder / "clips/moved.mp4", frames_of(20, shift=14), 10)
    write_video(folder / "clips/elsewhere.mp4", [255 - wallpaper(3) // 2] * 8, 10)
    write_video(folder / "clips/idle.mp4", [tabletop((-50, -50), (45, 55), (85, 85))] * 8, 10)
    return folder


def words(folder, name):
    given = f"source={folder}/demos store={folder}/store run_dir={folder / name}".split()
    usual = "recipe=pixels mapping.fps=10 logger=csv trainer.accelerator=cpu eval.episodes=0"
    return [*given, *usual.split(), "data.split.val_ratio=0", f"videos={folder}/clips"]


@pytest.fixture(scope="module")
def run(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hand_tracker, "STEPS", 150)
        patch.setattr(inverse_model, "STEPS", 150)
        patch.setattr(labelling.log, "warning", (warnings := []).append)
        return train(configure(*words(folder, "run"), "trainer.max_steps=400")), warnings


def test_a_video_gets_the_state_and_the_actions_that_it_shows(run, folder):
    labels = labelling.load_labels(run[0].run_dir / "labels.npz", EpisodeStore(folder / "store"))

    assert [*labels] == [f"added videos/{seed}.mp4" for seed in VIDEOS]
    for seed, own in zip(VIDEOS, labels.values(), strict=True):
        for key, true in handling(seed, length=LENGTH)[0].arrays.items():
            assert np.median(np.linalg.norm(own.arrays[key] - true, axis=1)) < 1.5
        assert np.median(own.confidence) > 0.7


def test_videos_that_cannot_be_labelled_are_named_with_the_cause(run):
    (view,), (hand,) = ([w for w in run[1] if word in w] for word in ("not stand", "seldom found"))

    assert "elsewhere.mp4" in view and "moved.mp4" in view and "idle.mp4" in hand


@pytest.mark.parametrize("cup", [(33, 55), (58, 55), (36, 64)])
def test_the_policy_goes_to_a_cup_far_from_any_that_it_has_seen(run, cup):
    """They lay about (45, 55), which is over 12 pixels from these."""
    policy, bowl = load_policy(run[0].policy_path), (85, 85)
    path = [np.float32([64, 16])]

    for _ in range(20):
        seen = {"top": tabletop(path[-1], cup, bowl)[None], "state": path[-1][None]}
        path.append(policy.act(seen)[0])

    assert [*policy.network.spec.hand.projections] == ["top"]
    assert np.linalg.norm(np.subtract(path, cup), axis=1).min() < 7


def test_onnx_crops_as_the_policy_does(run, tmp_path):
    policy = load_policy(run[0].policy_path)
    write_onnx(policy, tmp_path / "policy.onnx")
    state = handling(0, length=LENGTH)[0].arrays["state"]
    seen = {"top": frames_of(0)[None, 9:10], "state": state[None, 9:10]}

    actions = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(["actions"], seen)[0]

    np.testing.assert_allclose(actions, policy.predict(seen), atol=0.01)


def test_a_resumed_run_keeps_its_labels_and_its_crops(run, folder, monkeypatch):
    monkeypatch.setattr("trackpolicy.pipeline.assembly.fit_hand", pytest.fail)
    for name in ("first", "second"):
        shutil.copytree(run[0].run_dir, folder / name)
        train(configure(*words(folder, name), "trainer.max_steps=403"))

    assert same_weights(folder / "first", folder / "second")
    assert not same_weights(folder / "first", run[0].run_dir)


def test_a_resumed_run_refuses_a_video_that_has_changed(run, folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    write_video(tmp_path / f"clips/{VIDEOS[0]}.mp4", frames_of(30), 10)

    with pytest.raises(InputError, match=f"another video by the name added videos/{VIDEOS[0]}.mp4"):
        train(configure(*words(tmp_path, "run"), "trainer.max_steps=403"))


def test_without_a_hand_it_reads_whole_frames_and_refuses_videos(folder, tmp_path, capsys):
    (tmp_path / "demos").mkdir()
    for seed in range(2):
        state, action = handling(seed, length=LENGTH)[0].arrays.values()
        np.savez(tmp_path / f"demos/{seed}.npz", top=frames_of(seed), qpos=state, action=action)
    *plain, _ = words(tmp_path, "run")

    assert tiny_run(*plain, "trainer.max_steps=1") == 0
    assert "reads whole frames" in "".join(capsys.readouterr())
    with pytest.raises(InputError, match="cannot be labelled, since no input holds the hand's"):
        train(configure(*words(tmp_path, "other")[:-1], f"videos={folder}/clips"))


@pytest.mark.parametrize(
    ("size", "fps", "message"), [((64, 128), 10, "another view"), ((128, 128), 5, "5 frames a s")]
)
def test_a_clip_of_another_shape_or_a_lower_rate_fails(folder, tmp_path, size, fps, message):
    write_video(tmp_path / "clip.mp4", [resize(each, size) for each in frames_of(0)], fps)
    given = [f"videos={tmp_path}/clip.mp4", f"store={tmp_path}/store"]

    with pytest.raises(InputError, match="1 episodes failed"):
        train(configure(*words(folder, "never"), *given))

    assert message in (tmp_path / "store/reports/manifest.json").read_text()
