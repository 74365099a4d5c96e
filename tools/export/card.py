"""The README that the Hugging Face Hub shows, and from which `datasets` learns the files."""

import json
from pathlib import Path

from trackpolicy.tools.export.inventory import Inventory

_TRACKS = """
## Point tracks

Sets: {sets}. Positions are pixels of the frame: x right, y down, whole numbers at pixel centres.
Tracks have seen the whole episode, so use them as training targets, never as a policy's inputs.
"""
_COLUMNS = """
`tracks.SET.CAMERA.xy` and `.visible` have a slot for each point. `.point_id` numbers an episode's
points, and is -1 where a slot is not in use.
"""


def write_card(
    folder: Path,
    inventory: Inventory,
    data_files: dict[str, str],
    tags: list[str],
    description: str | None,
    license: str | None,
) -> None:
    """`data_files` is a pattern for each split. No licence is stated unless the user gives one."""
    files = [{"split": split, "path": pattern} for split, pattern in data_files.items()]
    header: dict[str, object] = {
        "license": license,
        "task_categories": ["robotics"],
        "tags": tags,
        "configs": [{"config_name": "default", "data_files": files}] if files else None,
    }
    # JSON is valid YAML, and quotes whatever needs it.
    lines = [f"{key}: {json.dumps(value)}" for key, value in header.items() if value]
    text = "\n".join(["---", *lines, "---", "", *([description, ""] if description else [])])
    amount = f"{len(inventory.ids):,} episodes, {inventory.steps:,} steps"
    text += f"\n{amount}. Exported with trackpolicy.\n"
    if inventory.slots:
        text += _TRACKS.format(sets=", ".join(dict.fromkeys(name for name, _ in inventory.slots)))
        text += _COLUMNS if "npz" not in tags else ""
    (folder / "README.md").write_text(text, encoding="utf-8")
