"""The report as one HTML file, with its videos inside, so that it can be sent as it is."""

import base64
import hashlib
import html
import json
import re
from collections.abc import Sequence
from dataclasses import asdict
from importlib.resources import files
from os import PathLike
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.terminal import with_progress
from trackpolicy.tools.check import ERROR, Finding, check
from trackpolicy.tools.output import check_output, output_folder
from trackpolicy.tools.recordings import Recordings
from trackpolicy.tools.report.overview import overview
from trackpolicy.tools.report.player import player_data


def report(
    data: str | PathLike[str] | Recordings,
    out: str | PathLike[str],
    *,
    sample: int = 12,
    episodes: Sequence[str | int] = (),
    overwrite: bool = False,
) -> Path:
    """Write `index.html` into the folder `out`, and return its path.

    The table, findings and histograms cover every episode. The player gets `episodes`, by id or
    position, and then others up to `sample` in all.
    """
    if sample < 0:
        raise InputError(f"--sample {sample} is negative. Give the number of episodes to play.")
    data = data if isinstance(data, Recordings) else Recordings(data)
    folder = check_output(Path(out), data.path, overwrite)
    asked = [data.load(episode).id for episode in episodes]
    if not len(data):
        raise InputError(f"{data.path} has no episodes to report on, beside dropped ones.")

    findings = sorted(check(data), key=lambda finding: finding.severity != ERROR)
    index_of = {episode_id: index for index, episode_id in enumerate(data.ids)}
    with output_folder(folder, overwrite) as draft:
        content = overview(data, findings, draft)
        content["findings"] = [
            asdict(finding)
            | {"message": _without_location(finding.message, data.path)}
            | {"episode": index_of.get(finding.episode or ""), "column": _column(finding)}
            for finding in findings
        ]
        content["leftOut"] = [
            (how, name, _without_location(why, data.path)) for how, name, why in content["leftOut"]
        ]
        playable = [row["id"] for row in content["episodes"] if row["steps"]]
        chosen = sorted(_choose(playable, asked, findings, sample), key=index_of.__getitem__)
        content["samples"] = []
        head, tail = _template(content["name"])
        with (draft / "index.html").open("w", encoding="utf-8", newline="\n") as page:
            page.write(head)
            for episode_id in with_progress(chosen, len(chosen), "Filming"):
                faulty = {
                    (f.key, _column(f)) for f in findings if f.episode == episode_id and f.key
                }
                episode = player_data(data.load(episode_id), draft, content["constants"], faulty)
                index = index_of[episode_id]
                content["samples"].append({"index": index, "thumbnail": episode.pop("thumbnail")})
                page.write(_data_block(f"episode-{index}", episode))
            page.write(_data_block("report", content) + tail)
    return folder / "index.html"


def _without_location(text: str, data: Path) -> str:
    """The page is made to be sent, so a message names a file from the data's own folder on."""
    for folder in (data.resolve().parent, data.parent):
        text = text.replace(f"{folder}/", "") if folder.name else text
    return text


def _column(finding: Finding) -> int:
    """The first that its message names."""
    named = re.search(r"[Cc]olumns? (\d+)", finding.message)
    return int(named[1]) if named else 0


def _choose(
    playable: list[str], asked: list[str], findings: list[Finding], sample: int
) -> set[str]:
    """Up to half show the findings, one of each kind first. The rest are spread evenly."""
    chosen, candidates = set(asked), set(playable)
    by_kind: dict[str, dict[str, None]] = {}
    for finding in findings:
        if finding.episode in candidates:
            by_kind.setdefault(finding.kind, {})[finding.episode] = None
    turns = [(turn, episode_id) for ids in by_kind.values() for turn, episode_id in enumerate(ids)]
    share = len(chosen) + (max(0, sample - len(chosen)) + 1) // 2
    for _, episode_id in sorted(turns, key=lambda pair: pair[0]):
        if len(chosen) < share:
            chosen.add(episode_id)
    others = [episode_id for episode_id in playable if episode_id not in chosen]
    wanted = min(len(others), max(0, sample - len(chosen)))
    return chosen | {others[i] for i in np.linspace(0, len(others) - 1, wanted).round().astype(int)}


def _template(name: str) -> tuple[str, str]:
    """The page before and after its data. Its policy lets no other script run, and nothing load."""
    page, style, script = (
        (files("trackpolicy.tools") / "assets" / f"report.{kind}").read_text(encoding="utf-8")
        for kind in ("html", "css", "js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    title = html.escape(name.encode(errors="replace").decode())
    fields = {"title": title, "style": style, "script": script, "script_hash": f"sha256-{digest}"}
    head, tail = (Template(part).substitute(fields) for part in page.split("$data"))
    return head, tail


def _data_block(name: str, content: Any) -> str:
    """Without a `<`, no text in the data can end the block."""
    text = json.dumps(content, separators=(",", ":"), allow_nan=False, default=_plain)
    text = text.replace("<", "\\u003c")
    return f'<script type="application/json" id="{name}">{text}</script>\n'


def _plain(value: bytes | np.ndarray | np.generic) -> Any:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value.tolist()
