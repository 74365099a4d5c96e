"""From what release 0.2.0 wrote. It read a key that a file lacked as its own default."""

import json
import math
from typing import Any

from trackpolicy.common.formats import with_defaults
from trackpolicy.common.hashing import stable_hash

Json = dict[str, Any]

_PATCHES, _RIGID, _TAPNEXT = (
    f"trackpolicy.points.finders.{name}"
    for name in ("patches.PatchFinder", "rigid.RigidFinder", "tapnext.TapNextFinder")
)
_LIMITS = {
    "enabled": False,
    "margin": 0.05,
    "step": 1.0,
    "snap": True,
    "blend": 0.5,
    "observations": "warn",
}
# The keys that came after 0.1.0, and those that version 3 adds, as the older versions meant them.
_SETTINGS = {
    "data": {
        "auto_size": 128,
        "synthesis": {"blend": 0.0, "route_gap": None, "perturb": 0.0, "detour": 0.0}
        | {"warp": False, "workspace": None},
        "split": {"rule": "diffusion_policy"},
        "actions": {"quaternions": [], "rotation_vectors": []},
    },
    "policy": {"subtract_background": False, "crop_cm": None},
}
_CONFIG = {
    "points": None,
    "finder": {"_target_": _PATCHES},
    "rigid_points": False,
    "mapping": {"shift_actions": None, "trim_idle": None, "next_pose": None},
    "ingest": {"large": "jpeg"},
    "tracks": {"compact": False},
    "data": {"horizon_seconds": None},
    "policy": {"replay": False, "action_seconds": None, "limits": _LIMITS},
    "eval": {"checkpoint": None, "stop_at_success": False, "workers": 0, "suite": None},
}
# The options that a config could leave to the classes under trackpolicy.policy.
_OPTIONS: dict[str, Json] = {
    "networks.transformer.TransformerNetwork": {"token_width": 64, "depth": 2, "heads": 4},
    "encoders.cnn.SmallCnn": {"points": 16, "channels": 32, "depth": 3},
    "encoders.backbone.TimmEncoder": {"pretrained": False, "stage": -1, "points": 32}
    | {"group_norm": False, "options": None},
    "encoders.detector.PointDetector": {"channels": 32, "depth": 5}
    | {"frames_per_step": 16, "label_noise_px": 0.2},
    "encoders.tokens.PointTokens": {"width": 32, "depth": 1, "heads": 4},
    "heads.flow.FlowHead": {"width": 384, "depth": 3, "steps": 10, "draws": 1, "temperature": 1.0},
    "heads.diffusion.DiffusionHead": {"width": 64, "depth": 2, "kernel": 5, "sampler": "ddim"}
    | {"noise_levels": 100, "steps": 10, "prediction": "v_prediction", "clip": None, "draws": 1},
    "heads.transformer.TransformerHead": {"width": 128, "depth": 3, "heads": 4},
    "heads.regression.RegressionHead": {"width": 128, "depth": 1},
    "heads.motion.MotionHead": {"width": 64, "depth": 2},
}
_IMAGENET = [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]
_NEVER = 10**9  # steps; lost points were no fault


def checkpoint(record: Json, run_config: Json | None) -> Json:
    """`kept` has the settings whose defaults have changed since, for the run to go on with."""
    settings = _with_options(with_defaults(record["settings"], _SETTINGS), ("steps", "temperature"))
    mode = settings["data"]["actions"]["mode"]
    # Limits were not recorded. The recipes that turned them on also set this mode.
    limits = _LIMITS | {"enabled": mode == "auto"}
    limits |= ((run_config or {}).get("policy") or {}).get("limits") or {}
    kept = {
        "finder": {"_target_": _PATCHES},
        "mapping.shift_actions": 0,
        "data.actions.mode": mode,
        "data.split.rule": "diffusion_policy",
        "data.synthesis.route_gap": None,
        "data.synthesis.warp": False,
        "policy.replay": False,
        "policy.crop_cm": None,
        "policy.language": settings["policy"]["language"],
        "policy.limits.enabled": limits["enabled"],
        "policy.limits.observations": limits["observations"],
    }
    if encoder := _imagenet_encoder(settings["policy"], settings["normalize"]):
        settings["policy"] |= encoder
        kept["policy.encoder.mean_std"] = _IMAGENET
    if record["spec"].get("found_points"):  # recipe=points had these otherwise
        policy, config = settings["policy"], run_config or {}
        recipe = {
            "data.horizon": settings["data"]["horizon"],
            "policy.limits.blend": limits["blend"],
            "policy.width": policy["width"],
            "policy.head.width": policy["head"].get("width"),
            "policy.n_action_steps": config.get("policy", {}).get("n_action_steps"),
            "trainer.max_steps": config.get("trainer", {}).get("max_steps"),
        }
        kept |= {key: value for key, value in recipe.items() if value is not None}
    if settings["policy"]["subtract_background"]:  # recipe=pixels had these otherwise
        steps = ((run_config or {}).get("trainer") or {}).get("max_steps", 4000)
        kept |= {"trainer.max_steps": steps, "policy.limits.snap": limits["snap"]}
    changes = {"settings": settings, "spec": _spec(record["spec"]), "kept": kept}
    return {"trained_on": None, "reads_words": False} | record | changes


def config(file: Json) -> Json:
    file = with_defaults(with_defaults(file, _SETTINGS), _CONFIG)
    encoder = _imagenet_encoder(file["policy"], file.get("normalize"))
    return file | {"policy": file["policy"] | encoder}


def policy(file: Json) -> Json:
    spec = _spec(file["data"])
    robots = len(spec["embodiments"])
    envelopes = [each and _envelope(each) for each in file.get("envelopes") or [None] * robots]
    is_predictor = not spec["fields"]["action_size"]
    longest = {"points unseen": _NEVER, "points lost": _NEVER}
    ours = "trackpolicy.policy.networks."
    takes_features = file["network"]["_target_"].startswith(ours) and not is_predictor
    usual = {"longest": longest, "palettes": {}, "steps": _NEVER, "instructions": []}
    return file | {
        "data": spec,
        "network": _with_options(
            ({"subtract_background": False} if takes_features else {})
            | file["network"]
            | _imagenet_encoder(file["network"], spec["normalization"])
        ),
        "language": "model" if file.get("language") else None,
        "ensembling": file.get("ensembling"),
        "limits": _LIMITS | (file.get("limits") or {}),
        "envelopes": envelopes,
        "usual": [usual] * robots,
        "files": file.get("files", {}),
    }


def track_settings(settings: Json) -> Json:
    """A set that the earlier `klt` or `hybrid` began goes on with today's."""
    tracker = settings.get("tracker")
    if isinstance(tracker, dict) and tracker.get("name") in ("klt", "hybrid"):
        own = {key: value for key, value in tracker.items() if key != "hybrid_version"}
        return settings | {"tracker": own | {"version": max(2, own["version"])}}
    return settings


def point_model(arrays: Json) -> Json:
    """The arrays told which finder they were of."""
    if "sha256" not in arrays:
        return arrays | {"finder": _RIGID if "offsets" in arrays else _PATCHES, "files": "{}"}
    digest = str(arrays["sha256"])
    files = {"tapnext": (f"tapnext-{digest[:8]}.pt", digest)}
    return arrays | {"finder": _TAPNEXT, "files": json.dumps(files)}


def point_set_name(choice: Any, finder: str, settings: Json) -> str | None:
    if finder not in (_PATCHES, _RIGID, _TAPNEXT):
        return None
    weights = []
    if finder == _TAPNEXT:
        if settings.keys() & {"resolution", "precision"}:  # it always ran at 256 pixels, in fp32
            return None
        weights = [settings["checkpoint_sha256"], json.dumps(settings["options"], sort_keys=True)]
    return f"points-{stable_hash(1, choice, finder == _RIGID, *weights)[:8]}"


def _with_options(tree: Any, but: tuple[str, ...] = ()) -> Any:
    """A checkpoint leaves out those that may change within a run."""
    if not isinstance(tree, dict):
        return tree
    options = _OPTIONS.get(str(tree.get("_target_")).removeprefix("trackpolicy.policy."), {})
    filled = {key: value for key, value in options.items() if key not in but} | tree
    return {key: _with_options(value, but) for key, value in filled.items()}


def _imagenet_encoder(section: Json, normalize: Json | None) -> Json:
    """The change to `section`, if any. "imagenet" meant ImageNet's values for every timm model."""
    encoder = section.get("encoder") or {}
    is_timm = encoder.get("_target_") == "trackpolicy.policy.encoders.backbone.TimmEncoder"
    if not (is_timm and '"imagenet"' in json.dumps(normalize)):  # for all cameras, or for one
        return {}
    return {"encoder": encoder | {"mean_std": _IMAGENET}}


def _spec(spec: Json) -> Json:
    unsurveyed: Json = {"states": {}, "grippers": [], "velocities": []}
    return {key: value for key, value in spec.items() if not key.endswith("_points")} | {
        "actions": _with_rotations({"circular": []} | spec["actions"]),
        "embodiments": [each | unsurveyed for each in spec["embodiments"]],
        "image_points": _image_points(spec),
    }


def _image_points(spec: Json) -> Json:
    """Points moved with their frames only if they were listed, and those frames were read."""
    points = {
        key: listed
        | {"track_set": key if key in spec.get("known_points", ()) else None}
        | {"follows_frames": listed["camera"] in spec["fields"]["cameras"]}
        for key, listed in spec["image_points"].items()
    }
    found = spec.get("found_points") or {"names": {}}
    for camera, names in found["names"].items():
        own = points.get(f"points of {camera}", {"centred": True, "follows_frames": False})
        found_as = {"camera": camera, "track_set": found["track_set"], "names": names}
        points[f"points of {camera}"] = own | found_as
    return points


def _envelope(envelope: Json) -> Json:
    return _with_rotations(envelope) | {
        "grippers": [],
        "velocities": [],
        "lead": [0.0] * len(envelope["mean"]),
    }


def _with_rotations(values: Json) -> Json:
    """Every angle was in radians, from -π."""
    rest = {key: value for key, value in values.items() if key not in ("angles", "quaternions")}
    angles = [[number, -math.pi, 2 * math.pi] for number in values["angles"]]
    rotations = {"angles": angles, "quaternions": values.get("quaternions", []), "vectors": []}
    return rest | {"rotations": rotations}
