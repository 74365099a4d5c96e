"""What a log may be told. W&B gets no footage and no local path unasked."""

import os
from dataclasses import dataclass
from typing import Any

from trackpolicy.common.files import mentions_path

HIDDEN = "(local path)"
PATH_KEYS = (
    *("source", "corrections", "videos", "store", "run_dir", "calibration", "exclude"),
    *("points", "checkpoint", "init", "predictor"),
)


@dataclass(frozen=True)
class LogConfig:
    kind: str  # wandb or csv
    options: dict[str, Any]  # for wandb.init
    upload_footage: bool
    upload_paths: bool
    shown: dict[str, Any]  # the config, as far as it may be shown


def without_paths(value: Any, key: str = "") -> Any:
    """JSON values, less each text that is a path by its key, by its form or by being on disk."""
    if isinstance(value, dict):
        return {without_paths(name): without_paths(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [without_paths(item, key) for item in value]
    if not isinstance(value, str):
        return value
    # A bare word such as demo may be a folder's name by chance. Path's tests raise on long texts.
    is_on_disk = (os.path.exists if "/" in value else os.path.isfile)(value)
    return HIDDEN if key in PATH_KEYS or mentions_path(value) or is_on_disk else value
