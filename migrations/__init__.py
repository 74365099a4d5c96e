"""All that knows of older formats. Other code reads only the current ones, through this.

There is a module for each step to a new version. It writes in the values that the older version
meant by what it left out, so that today's defaults are free to change.
"""

from collections.abc import Callable
from typing import Any

from trackpolicy.migrations import to_2, to_3

STORE_VERSION = 2
CHECKPOINT_VERSION = 3  # also of a run's config.yaml
POLICY_VERSION = 3

Json = dict[str, Any]


def upgrade_track_settings(settings: Json) -> Json:
    """Those that a track set records. The rest of a store of version 1 reads as it is."""
    return to_3.track_settings(to_2.track_settings(settings))


def upgrade_point_model(arrays: Json) -> Json:
    """One camera's arrays in the `.npz` file of a store's or an export's points."""
    return arrays if "finder" in arrays else to_3.point_model(arrays)


def older_point_set_name(choice: Any, finder: str, settings: Json) -> str | None:
    """The name under which a store may have these points from before finders had names."""
    return to_3.point_set_name(choice, finder, settings)


def upgrade_checkpoint(record: Json, read_config: Callable[[], Json | None]) -> Json:
    """A checkpoint's entry `trackpolicy`. `read_config` gives its run's config.yaml, if any."""
    version = record["format_version"]
    record = to_2.checkpoint(record) if version < 2 else record
    return to_3.checkpoint(record, read_config()) if version < 3 else record


def upgrade_config(config: Json) -> Json:
    """A run's config.yaml, which has stated its version since version 3."""
    if (config.get("command") or {}).get("format_version"):
        return config
    return to_3.config(to_2.config(config))


def upgrade_policy(config: Json) -> Json:
    """An export's config.json."""
    version = config["format_version"]
    config = to_2.policy(config) if version < 2 else config
    return to_3.policy(config) if version < 3 else config
