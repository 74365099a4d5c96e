"""What robomimic, LIBERO, ALOHA, cosmos-policy and DROID mean by their attributes and names."""

import json
import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from trackpolicy.common.warn_once import WarnOnce
from trackpolicy.datasets.sources.actions import is_numeric, join_action, name_action
from trackpolicy.datasets.sources.base import SourceEpisode

_INSTRUCTIONS = (
    "language_instruction",
    "natural_language_instruction",
    "instruction",
    "task_description",
    "current_task",
    "language_raw",
    "language",
    "lang",
    "prompt",
    "task",
)
_RATES = ("fps", "frame_rate", "control_freq", "control_frequency", "frequency", "hz")
_JSON_ATTRIBUTES = ("env_args", "env_info", "problem_info", "ep_meta")
_LIBERO_CAMERAS = ("obs/agentview_rgb", "obs/eye_in_hand_rgb")
_LIBERO_ATTRIBUTES = ("problem_info", "macros_image_convention")
_ROBOTWIN_CAMERA = re.compile(r"observation/(head|left|right|front)_camera/rgb|third_view_rgb")
_ROBOTWIN_ACTION = "joint_action/vector"
_DROID_CLOCK = "observation/timestamp/control/step_start"  # milliseconds
_DROID_ACTION = ["action/cartesian_position", "action/gripper_position"]
_DROID_SKIPPED = "observation/timestamp/skip_action"


def is_upside_down(key: str, facts: dict[str, Any]) -> bool:
    """Whether a camera of raw pixels is as OpenGL rendered it, with the bottom row first."""
    default = "opengl" if key in _LIBERO_CAMERAS else "opencv"
    return bool(facts.get("macros_image_convention", default) == "opengl")


def is_upside_down_map(key: str, facts: dict[str, Any]) -> bool:
    """Whether an array is a depth map or a segmentation from such a camera."""
    camera, found = re.subn(r"_(depth|segmentation\w*)$", "_rgb", key)
    return bool(found) and is_upside_down(camera, facts)


def has_swapped_jpeg(key: str, padded: bool, facts: dict[str, Any]) -> bool:
    """ALOHA's and RoboTwin's recorders hand RGB to OpenCV's encoder, which takes it for BGR."""
    if _ROBOTWIN_CAMERA.fullmatch(key):
        return True
    aloha = key.startswith("observations/images/") and not key.endswith("_jpeg")
    return aloha and (padded or facts.get("compress") in (True, 1))


def is_droid(keys: Any) -> bool:
    return _DROID_CLOCK in keys


def action_shift(group: h5py.Group) -> int:
    """1 where a row holds the action that led to its observation, not the one taken on it.

    Copies that replay LIBERO, as OpenVLA's and cosmos-policy's do, observe before they act. They
    lack the attributes that LIBERO's own script writes.
    """
    is_original = any(name in group.parent.attrs for name in _LIBERO_ATTRIBUTES)
    is_libero = is_original and any(key in group for key in (*_LIBERO_CAMERAS, "robot_states"))
    is_robotwin = _ROBOTWIN_ACTION in group and "action" not in group  # the state is its action
    return int(is_libero or is_robotwin)


def interpret(
    episode: SourceEpisode, facts: dict[str, Any], path: Path, warnings: WarnOnce
) -> None:
    """Fill in the instruction, the clock and the action. `facts` are attributes and constants."""
    facts = _unpacked(facts)
    arrays = episode.arrays
    episode.instruction = _instruction(episode, facts, path)
    episode.timestamps = _timestamps(arrays)
    rates = (facts[name] for name in _RATES if name in facts)
    stated = next((float(r) for r in rates if type(r) in (int, float) and r > 0), None)
    episode.fps = stated or episode.fps or _default_rate(episode, facts)
    if is_droid(arrays):
        # The other leaves say the same in other spaces, or repeat the robot's state.
        if all(key in arrays for key in _DROID_ACTION):
            join_action(episode, _DROID_ACTION)
        if skipped := int(arrays.get(_DROID_SKIPPED, np.zeros(1)).sum()):
            warnings.note(
                "skipped",
                f"{path} has {skipped} steps whose action was not executed. They are kept, and "
                f"{_DROID_SKIPPED} marks them.",
            )
    if _ROBOTWIN_ACTION in arrays and "action" not in arrays:
        arrays["action"] = arrays[_ROBOTWIN_ACTION]
    if "base_action" in arrays and "action" in arrays:  # Mobile ALOHA
        arrays["arm_action"] = arrays.pop("action")
        episode.columns |= {"arm_action": names} if (names := episode.columns.get("action")) else {}
        join_action(episode, ["arm_action", "base_action"])
    name_action(episode)


def _unpacked(facts: dict[str, Any]) -> dict[str, Any]:
    """The facts by their last names, with those inside JSON attributes."""
    inner: dict[str, Any] = {}
    for name in _JSON_ATTRIBUTES:
        try:
            content = json.loads(facts[name])
            inner |= {**content, **content.get("env_kwargs", {})}
        except (KeyError, ValueError, TypeError, RecursionError):
            continue  # absent or not JSON; the attribute itself is still in the metadata
    return inner | {key.rpartition("/")[2]: value for key, value in facts.items()}


def _instruction(episode: SourceEpisode, facts: dict[str, Any], path: Path) -> str | None:
    texts = {key.rpartition("/")[2]: array for key, array in episode.arrays.items()}
    for name in _INSTRUCTIONS:
        for value in (facts.get(name), texts.get(name)):
            for item in np.array(value, object).flat:
                # LIBERO's older files keep the quotes around it.
                if isinstance(item, str) and (instruction := _unquoted(item.strip())):
                    return instruction
    if _is_libero(episode) and (task := re.fullmatch(r"(?:.*?SCENE[^_]*_)?(.+)_demo", path.stem)):
        return task[1].replace("_", " ")
    return None


def _unquoted(text: str) -> str:
    return text[1:-1] if re.fullmatch(r'"[^"]*"', text) else text


def _is_libero(episode: SourceEpisode) -> bool:
    return any(key.removesuffix("_jpeg") in _LIBERO_CAMERAS for key in episode.cameras)


def _default_rate(episode: SourceEpisode, facts: dict[str, Any]) -> float | None:
    if is_droid(episode.arrays):
        return 15.0
    if _is_libero(episode) or "problem_info" in facts:
        return 20.0
    return 50.0 if "sim" in facts and "observations/qpos" in episode.arrays else None


def _timestamps(arrays: dict[str, np.ndarray]) -> np.ndarray | None:
    """Seconds since the first step, from a clock whose unit is beyond doubt."""
    if is_droid(arrays):
        return (arrays[_DROID_CLOCK] - arrays[_DROID_CLOCK][0]) / 1000
    for key in sorted(arrays, key=len):
        times = arrays[key]
        named = key.rpartition("/")[2] in ("timestamp", "timestamps", "time")
        if named and is_numeric(times) and times.size == len(times) > 1:
            times = times.ravel().astype(np.float64)
            intervals = np.diff(times)
            if (intervals > 0).all() and np.median(intervals) < 1:  # or it counts something else
                return times - times[0]
    return None
