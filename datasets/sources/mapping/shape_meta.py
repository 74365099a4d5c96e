"""Diffusion Policy's `shape_meta` as a mapping."""

from collections.abc import Mapping
from typing import Any

from trackpolicy.datasets.sources.base import SourceEpisode
from trackpolicy.datasets.sources.mapping.spec import (
    ArrayPart,
    ArrayRule,
    CameraRule,
    count,
    invalid,
    is_list,
    parse_transform,
    section,
)

# Diffusion Policy's Push-T classes rename these in code.
_PUSHT_KEYS = {"image": "img", "agent_pos": "state"}


def parse_shape_meta(value: Any) -> dict[str, dict[str, Any]]:
    """For each name, a camera's `size` or an array's `shape`."""
    given = section(value, ("obs", "action"), "mapping.shape_meta")
    if not isinstance(observations := given.get("obs", {}), Mapping):
        raise invalid("mapping.shape_meta.obs", observations, "{name: {shape: [...], type: ...}}")
    shapes = {
        str(name): _entry(entry, f"mapping.shape_meta.obs.{name}")
        for name, entry in observations.items()
    }
    if "action" in given:
        shapes["action"] = _entry(given["action"], "mapping.shape_meta.action")
    return shapes


def _entry(entry: Any, where: str) -> dict[str, Any]:
    given = section(entry, ("shape", "type"), where)
    if not is_list(given.get("shape")):
        raise invalid(f"{where}.shape", given.get("shape"), "a list, such as [2] or [3, 96, 96]")
    shape = [count(side, f"A side of {where}.shape") for side in given["shape"]]
    if (kind := given.get("type", "low_dim")) == "low_dim":
        return {"shape": shape}
    if kind != "rgb":
        raise invalid(f"{where}.type", kind, "rgb or low_dim")
    if len(shape) != 3 or shape[0] != 3:
        raise invalid(f"{where}.shape", shape, "[3, height, width]")
    return parse_transform({"size": shape[1:]}, where)


def shape_rule(name: str, entry: dict[str, Any], episode: SourceEpisode) -> CameraRule | ArrayRule:
    """The rule that gives `name` in the declared shape, wherever `episode` keeps it."""
    keys = episode.cameras if "size" in entry else episode.arrays
    candidates = (name, f"obs/{name}", _PUSHT_KEYS.get(name, name))
    key = next((key for key in candidates if key in keys), name)
    if "size" in entry:
        return CameraRule(key, {"size": entry["size"], "fit": "cover"})
    found = episode.arrays[key].shape[1:] if key in episode.arrays else None
    is_pose = found == (6,) and (name == "action" or "pose" in name)
    planar = entry["shape"] == [2] and (is_pose or (name, key) == ("agent_pos", "state"))
    return ArrayRule([ArrayPart(key)], [0, 1] if planar else None, shape=entry["shape"])
