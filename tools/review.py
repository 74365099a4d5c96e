"""Going through episodes at a terminal, keeping or dropping each."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.terminal import counted, printable, table
from trackpolicy.datasets.recording import Recording
from trackpolicy.tools.check import Finding, check
from trackpolicy.tools.clean import Exclusions, by_episode, reason
from trackpolicy.tools.pictures import as_text, contact_sheet, save_video, write_png
from trackpolicy.tools.recordings import Recordings

_PROMPT = "[k]eep (Enter), [d]rop, [v]ideo, [b]ack, [q]uit: "
_ANSWERS = ("keep", "drop", "video", "back", "quit")
_PREVIEW_STEPS = 5
_MAX_COLUMNS = 160


def review(data: Recordings, exclusions: Exclusions, only_flagged: bool = False) -> list[str]:
    """Ask about each episode that is not yet excluded, and return those that were dropped."""
    remaining = data.without(exclusions.read())
    findings = check(remaining)
    for finding in findings:
        if finding.episode is None:
            print(printable(f"All episodes: {finding.kind}, {finding.key}: {finding.message}"))
    flagged = by_episode(findings)
    ids = [episode for episode in remaining.ids if episode in flagged or not only_flagged]
    print(f"{counted(len(remaining), 'episode')}, of which {len(flagged):,} with findings.")
    dropped: list[str] = []
    with tempfile.TemporaryDirectory(prefix="trackpolicy-preview-") as folder:
        place = 0
        while place < len(ids):
            episode = ids[place]
            state = " (dropped)" if episode in dropped else ""
            print(f"\n[{place + 1}/{len(ids)}] {printable(episode)}{state}")
            answer = _decide(data, episode, flagged.get(episode, []), Path(folder))
            if answer == "quit":
                break
            if answer == "drop" and episode not in dropped:
                exclusions.drop({episode: reason(flagged.get(episode, []))})
                dropped.append(episode)
            elif answer == "keep" and episode in dropped:
                exclusions.restore([episode])
                dropped.remove(episode)
            place = max(0, place - 1) if answer == "back" else place + 1
    return dropped


def _decide(data: Recordings, episode_id: str, findings: list[Finding], folder: Path) -> str:
    try:
        _preview(data.load(episode_id), findings, folder)
    except InputError as error:
        print(printable(f"No preview: {error}"))
    rows = [[one.severity, one.kind, one.key or "", one.message] for one in findings]
    print("\n".join(table(rows)) or "No findings.")
    while (answer := _ask()) == "video":
        try:
            episode = data.load(episode_id)
            steps = range(len(episode))
            print("Video:", save_video(episode, episode.cameras, steps, folder / "episode.mp4"))
        except InputError as error:
            print(printable(f"No video: {error}"))
    return answer


def _preview(episode: Recording, findings: list[Finding], folder: Path) -> None:
    said = f": {episode.instruction!r}" if episode.instruction else ""
    print(printable(counted(len(episode), "step") + said))
    if not episode.cameras:
        return
    spread = np.linspace(0, len(episode) - 1, _PREVIEW_STEPS).round().astype(int).tolist()
    named = [min(one.step, len(episode) - 1) for one in findings if one.step is not None]
    steps = sorted(list(dict.fromkeys([*named[:2], spread[0], *spread[::-1]]))[:_PREVIEW_STEPS])
    sheet = write_png(folder / "episode.png", contact_sheet(episode, steps))
    if _shows_pictures():
        plain = contact_sheet(episode, steps, labels=False)
        room = shutil.get_terminal_size()
        fits = 2 * max(8, room.lines - 8) * plain.shape[1] // plain.shape[0]
        print(as_text(plain, max(1, min(room.columns - 1, _MAX_COLUMNS, fits))))
    print(f"Steps {', '.join(map(str, steps))}, at full size: {sheet}")


def _shows_pictures() -> bool:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return sys.stdout.isatty() and not plain and "utf" in sys.stdout.encoding.lower()


def _ask() -> str:
    while True:
        try:
            typed = input(_PROMPT).strip().lower()
        except EOFError:
            return "quit"
        if answer := next((word for word in _ANSWERS if word.startswith(typed)), None):
            return answer
