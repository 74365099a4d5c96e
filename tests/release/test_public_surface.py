"""The names that the manual promises. A line here may be added, but never changed or removed."""

import inspect
import pkgutil
import re

import hydra
import pytest
from omegaconf import OmegaConf

from support.commands import ROOT
from trackpolicy.cli import VERBS, main

PAGE = (ROOT / "docs/api.md").read_text("utf-8")

# With their parameters; `...` stands for any default. None pins the name alone.
PUBLIC = {
    "datasets.errors.InputError": None,
    "datasets.errors.SkipEpisode": "reason, detail=''",
    "datasets.sources.base.Camera": "read",
    "datasets.sources.base.EpisodeRef": "id, stamp",
    "datasets.sources.base.Source.episodes": "self",
    "datasets.sources.base.Source.load": "self, episode_id",
    "datasets.sources.base.Source.settings": "self",
    "datasets.sources.base.SourceEpisode": (
        "length, cameras=..., arrays=..., columns=..., instruction=None, fps=None, "
        "timestamps=None, split=None, metadata=..."
    ),
    "datasets.sources.base.file_stamp": "*paths",
    "datasets.store.Episode.array": "self, key",
    "datasets.store.Episode.cameras": None,
    "datasets.store.Episode.clip": "self, camera",
    "datasets.store.Episode.columns": None,
    "datasets.store.Episode.frames": "self, camera, indices=None",
    "datasets.store.Episode.keys": None,
    "datasets.store.Episode.metadata": None,
    "datasets.store.Episode.segments": "self, camera, name=None",
    "datasets.store.Episode.timestamps": None,
    "datasets.store.Episode.track_metrics": "self, name=None",
    "datasets.store.Episode.track_sets": None,
    "datasets.store.Episode.tracks": "self, camera, name=None",
    "datasets.store.Episode.verify": "self",
    "datasets.store.EpisodeStore": "path",
    "datasets.tracks.Tracks": "xy, visible",
    "datasets.video.VideoReader": "path, backend='pyav'",
    "datasets.video.VideoReader.frames_at": "self, indices",
    "datasets.video.VideoReader.frames_at_times": "self, times",
    "datasets.video.VideoReader.read_all": "self",
    "datasets.video.VideoReader.stream": "self, indices",
    "datasets.video.align_to_steps": "frames, dt, steps=None, start=0.0, max_repeats=10",
    "datasets.video.write_video": "path, frames, fps",
    "datasets.windows.WindowDataset": "store, n_obs_steps=2, horizon=16",
    "datasets.windows.WindowDataset.batch": "self, indices",
    "pipeline.InputError": None,
    "pipeline.configure": "*overrides, config_dir=None",
    "pipeline.evaluate": "cfg",
    "pipeline.prepare": "cfg",
    "pipeline.train": "cfg",
    "points.Finder.follow": "names, learned, device",
    "points.Finder.learn": "self, names, clicks, episodes",
    "points.Finder.settings": "self",
    "points.Points": "names, xy, confidence, visible",
    "policy.networks.Batch": None,
    "policy.networks.DataSpec": None,
    "policy.networks.Network": "spec",
    "policy.networks.Network.forward": "self, batch",
    "policy.networks.Network.sample": "self, batch, generator",
    "policy.networks.Normalizer": "spec, key",
    "policy.networks.Normalizer.invert": "self, values, embodiment",
    "policy.Policy.act": "self, observation",
    "policy.Policy.points": None,
    "policy.Policy.predict": "self, history, *, previous_action=None, seed=0",
    "policy.Policy.reset": "self, seed=0",
    "policy.load_policy": "path, device='cpu', *, robot=0, allow_targets=()",
    "policy.remote.ControlLoop": "policy, fps=None, timeout=2.0",
    "policy.remote.ControlLoop.run": "self, observe, send, steps=None",
    "policy.remote.ControlLoop.step": "self, observation",
    "policy.remote.ControlLoop.finish": "self, success=None",
    "policy.remote.ObservationWarning": None,
    "policy.remote.PolicyError": None,
    "policy.remote.RemotePolicy": "url, api_key=None, timeout=10.0",
    "policy.remote.RemotePolicy.infer": "self, observation",
    "preprocess.accuracy.tapvid_metrics": "tracks, truth, query_frames, size",
    "preprocess.accuracy.tracker_accuracy": "tracker, episodes, camera, truth",
    "preprocess.queries.Strategy.choose": "self, view",
    "preprocess.trackers.base.Frames": None,
    "preprocess.trackers.base.Tracker.settings": "self",
    "preprocess.trackers.base.Tracker.track": "self, frames, queries",
    "tools.check.check": "data, *, ignore=(), video=True",
    "tools.clean.Exclusions": "path",
    "tools.clean.Exclusions.read": "self",
    "tools.clean.Exclusions.restore": "self, ids=None",
    "tools.clean.clean": "data, *, drop=(), findings=(), dry_run=False",
    "tools.export.export": "data, format, out, *, keys=None, tracks=None, lossless=False",
    "tools.inspect.inspect": "data, *, keys=(), stats=False, unique=()",
    "tools.replay.Replay": "data, cameras=None",
    "tools.replay.Replay.episode": "self, episode",
    "tools.replay.Replay.sample": "self, count, seed",
    "tools.report.report": "data, out, *, sample=12, episodes=(), overwrite=False",
}

# With the names of their parameters, which configs and exports hold as keys.
TARGETS = {
    "datasets.sources.open_source": "path format",
    "demo.scene.DemoScene": "two_goals",
    "demo.source.DemoSource": "episodes seed two_goals",
    "evaluation.cubes.Cubes": "cubes steps_per_cube",
    "evaluation.cubes.CubesSource": "cubes episodes first",
    "evaluation.so100.So100": "max_steps",
    "evaluation.so100.So100Source": "episodes first",
    "evaluation.mapped.MappedEnv": "id observations success max_steps options instruction",
    "evaluation.metaworld.MetaWorld": "name max_steps nudge nudge_step",
    "evaluation.metaworld.MetaWorldSource": "name episodes first truth",
    "evaluation.pusht.PushT": "image",
    "points.finders.detector.DetectorFinder": "steps pixels seed",
    "points.finders.patches.PatchFinder": "",
    "policy.encoders.backbone.TimmEncoder": "name pretrained stage points group_norm options",
    "policy.encoders.cnn.SmallCnn": "points channels depth",
    "policy.encoders.detector.PointDetector": "channels depth frames_per_step label_noise_px",
    "policy.encoders.tokens.PointTokens": "width depth heads",
    "policy.heads.diffusion.DiffusionHead": (
        "width depth kernel sampler noise_levels steps prediction clip draws"
    ),
    "policy.heads.flow.FlowHead": "width depth steps draws temperature",
    "policy.heads.motion.MotionHead": "width depth",
    "policy.heads.regression.RegressionHead": "width depth",
    "policy.heads.transformer.TransformerHead": "width depth heads",
    "policy.networks.mlp.MlpNetwork": "head width",
    "policy.networks.track_predictor.TrackPredictor": "head encoder width",
    "policy.networks.transformer.TransformerNetwork": "token_width depth heads",
    "preprocess.droid.DroidSource": "path calibration cameras",
    "preprocess.queries.Along": "keypoints count group",
    "preprocess.queries.Around": "keypoints count sigma group",
    "preprocess.queries.Changing": "count group",
    "preprocess.queries.Combine": "parts total",
    "preprocess.queries.Corners": "count region group",
    "preprocess.queries.Grid": "count region group",
    "preprocess.queries.Keypoints": "name scale optional",
    "preprocess.queries.Moving": "candidates min_travel sigma rounds group",
    "preprocess.queries.PerCamera": "cameras default",
    "preprocess.queries.Reseed": "strategy every length",
    "preprocess.queries.Uniform": "count region group",
    "preprocess.queries.WhenVisible": "strategy keypoints at_least",
    "preprocess.trackers.cotracker.CoTracker": (
        "checkpoint precision resolution iterations support_grid point_batch device backward window"
    ),
    "preprocess.trackers.cotracker.CoTrackerOnline": (
        "checkpoint precision resolution iterations support_grid point_batch device"
    ),
    "preprocess.trackers.hybrid.HybridTracker": "window max_error",
    "preprocess.trackers.klt.KltTracker": "window max_error",
    "preprocess.trackers.tapnext.TapNext": "checkpoint device",
}


def find(name):
    return pkgutil.resolve_name(f"trackpolicy.{name}")


def is_on_the_page(name):
    return re.search(rf"[`.]{name.rpartition('.')[2]}[`(]", PAGE) is not None


def assert_accepts(function, pinned):
    """Every call that `pinned` allows must mean the same to `function`."""
    old = inspect.signature(eval(f"lambda {pinned}: None")).parameters
    new = inspect.signature(function).parameters
    by_position = [name for name, each in old.items() if each.kind != each.KEYWORD_ONLY]
    assert list(new)[: len(by_position)] == by_position
    for name, each in new.items():
        if name not in old:
            assert each.default is not each.empty or each.kind == each.VAR_KEYWORD, name
    for name, each in old.items():
        assert name in new and new[name].kind in (each.kind, each.POSITIONAL_OR_KEYWORD), name
        if each.default is not each.empty:
            assert new[name].default is not each.empty, name
            assert each.default in (..., new[name].default), name


@pytest.mark.parametrize("name", PUBLIC)
def test_public_names_keep_their_signatures(name):
    found = find(name)

    assert is_on_the_page(name)
    if PUBLIC[name] is not None:
        assert_accepts(found, PUBLIC[name])


@pytest.mark.parametrize("changed", ["b=1, a=0", "a, b=2", "a, b", "a, *, b=1", "a, b=1, *, c"])
def test_a_breaking_change_is_noticed(changed):
    assert_accepts(lambda a, b=1, c=2: None, "a, b=1")
    with pytest.raises(AssertionError):
        assert_accepts(eval(f"lambda {changed}: None"), "a, b=1")


def test_subclasses_need_no_further_methods():
    assert find("datasets.sources.base.Source").__abstractmethods__ == {"episodes", "load"}
    assert find("preprocess.trackers.base.Tracker").__abstractmethods__ == {"track", "settings"}
    assert find("points.Finder").__abstractmethods__ == {"learn", "follow", "settings"}


@pytest.mark.parametrize("name", TARGETS)
def test_targets_keep_their_options(name):
    assert set(TARGETS[name].split()) <= inspect.signature(find(name)).parameters.keys()
    assert is_on_the_page(name)


def test_every_target_in_the_configs_is_pinned():
    configs = "".join(file.read_text("utf-8") for file in ROOT.glob("configs/**/*.yaml"))
    configs += OmegaConf.to_yaml(find("configs.schema.Config"))

    assert set(re.findall(r"_target_: trackpolicy\.([\w.]+)", configs)) <= TARGETS.keys()


def test_eval_trusts_the_environment_of_every_task():
    tasks = (OmegaConf.load(file) for file in ROOT.glob("configs/task/*.yaml"))
    targets = {OmegaConf.select(task, "task.env._target_") for task in tasks} - {None}

    assert targets == {*find("pipeline.config.trained_run._OWN_ENVIRONMENTS")}


def listed(page, pattern):
    """What `pattern` finds at the start of a generated page's bullets, by their heading."""
    parts = re.split(r"^#+ (.+)\n", (ROOT / page).read_text("utf-8"), flags=re.MULTILINE)
    found = (set(re.findall(rf"^ *- \[?`{pattern}", text, re.MULTILINE)) for text in parts[2::2])
    return {heading: names for heading, names in zip(parts[1::2], found, strict=True) if names}


FLAGS = listed("docs/commands.md", "(--[a-z-]+)")


def sections(tree, name=""):
    """What has a `_target_` counts as one key, since TARGETS pins its options."""
    inner = {k: v for k, v in tree.items() if isinstance(v, dict) and v and "_target_" not in v}
    found = {name: tree.keys() - inner.keys()}
    for key, branch in inner.items():
        found |= sections(branch, f"{name}.{key}".lstrip("."))
    return found


def test_the_page_lists_exactly_the_keys_of_the_config():
    with hydra.initialize_config_module("trackpolicy.configs", version_base="1.3"):
        config = OmegaConf.to_container(hydra.compose("config", ["task=custom"]))

    page = listed("docs/keys.md", r"([\w.]+)=")
    keys = {key for heading, keys in page.items() if "The group" not in heading for key in keys}
    keys |= page["The group logger"] - {"logger"}  # the schema leaves this section to its group
    keys |= {"tracker", "queries", "finder", "network"} & {h.split()[-1] for h in page}

    assert keys == {
        f"{section}.{key}".lstrip(".") for section, own in sections(config).items() for key in own
    }


@pytest.mark.parametrize(
    "verb", sorted(VERBS.keys() - {"train", "preprocess", "eval", "completion"})
)
def test_the_page_lists_exactly_the_flags_of_a_tool(verb, capsys):
    with pytest.raises(SystemExit):
        main([verb, "--help"])

    offered = re.findall(r"^  (--[a-z-]+)", capsys.readouterr().out, re.MULTILINE)
    assert FLAGS[verb] == set(offered)
