"""The list of episodes that the user has dropped. Ingest and training honour it."""

import json
from pathlib import Path

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.marker import is_store


def exclusion_file(path: Path) -> Path:
    """Inside a store, but beside a source, since a source is never written to."""
    path = path.expanduser().resolve()
    return path / "excluded.json" if is_store(path) else Path(f"{path}.excluded.json")


def read_exclusions(path: Path) -> dict[str, str]:
    """Reasons by episode id, for the store or source at `path`."""
    file = exclusion_file(path)
    return read_exclusion_file(file) if file.exists() else {}


def read_exclusion_file(file: Path) -> dict[str, str]:
    try:
        reasons = json.loads(file.read_bytes())
        if not isinstance(reasons, dict):
            raise ValueError("it is not a JSON object")
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(
            f'Cannot read the exclusion list {file}: {error}. Write it as {{"ID": "reason"}}.'
        ) from error
    return {episode: "" if why is None else str(why) for episode, why in reasons.items()}
