"""What the page asks for, as JSON values and pictures."""

from collections.abc import Callable
from functools import lru_cache
from itertools import compress
from pathlib import Path
from typing import Any

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import write_json
from trackpolicy.datasets.guards import read_json
from trackpolicy.datasets.images import encode_png
from trackpolicy.points import Finder
from trackpolicy.points.clicks import Clicks, parse_clicks
from trackpolicy.tools.annotate.search import Search
from trackpolicy.tools.recordings import Recordings

Frames = list[dict[str, Any]]  # as in the points file


class Annotation:
    """The points file `out`, for the data that `open_data` gives. One that exists is carried on."""

    def __init__(self, open_data: Callable[[], Recordings], out: Path, finder: Finder) -> None:
        data = open_data()
        if not data.ids:
            raise InputError(f"{data.path} has no episodes to click on.")
        if out.is_dir() or (data.store is None and out.is_relative_to(data.path.resolve())):
            raise InputError(
                f"--out {out} is a folder, or lies in the source. Name a file beside it."
            )
        self._data, self._out, self._load = data, out, lru_cache(4)(data.load)
        self.problems: dict[str, str] = {}  # by episode, why its clicks cannot be used
        self._search = Search(open_data, finder)
        self._read()

    def state(self) -> dict[str, Any]:
        about = {"file": self._out.name, "episodes": self._data.ids, "problems": self.problems}
        return about | {"frames": self._read()[1]}

    def episode(self, id: str) -> dict[str, Any]:
        episode = self._load(id)
        if not episode.cameras:
            raise InputError(f"Episode {id} has no camera.")
        sizes = {camera: episode.frame_size(camera) for camera in episode.cameras}
        return {"steps": len(episode), "cameras": sizes, "instruction": episode.instruction}

    def frame(self, id: str, camera: str, step: str) -> bytes:
        episode = self._load(id)
        if not (step.isdecimal() and int(step) < len(episode)):
            raise InputError(f"Episode {id} has no step {step}.")
        return encode_png(episode.frames(camera, [int(step)])[0])

    def save(self, frames: Frames, expected: list[Frames]) -> dict[str, Any]:
        """Only if the file holds one of `expected`, which are what the page knows of."""
        new, (content, old) = self._parsed(frames, "the points")[0], self._read()
        if is_saved := old in expected or not self._out.exists():
            write_json(self._out, content | {"frames": new})  # other keys are the user's
        return {"saved": is_saved}

    def find(self, frames: Frames) -> None:
        if not (clicks := self._parsed(frames, "the points")[1]):
            raise InputError("No click can be used. Click a point first.")
        self._search.start(frames, clicks)

    def search(self, since: str) -> dict[str, Any]:
        return self._search.news(since)

    def close(self) -> None:
        self._search.stop()

    def _read(self) -> tuple[dict[str, Any], Frames]:
        is_empty = not (self._out.exists() and self._out.read_bytes().strip())
        content = {"frames": []} if is_empty else read_json(self._out)
        frames = content.get("frames") if isinstance(content, dict) else None
        return content, self._parsed(frames, str(self._out))[0]

    def _parsed(self, frames: Any, where: str) -> tuple[Frames, list[Clicks]]:
        """All frames as they are saved, and those that can be used.

        Each frame's size goes along, so that a store with other frames refuses the file.
        """
        if not isinstance(frames, list):
            raise InputError(f"{where} is no points file, since it lacks a list of `frames`.")
        is_usable = [not self._has_problem(frame) for frame in frames]
        content = {"frames": [*compress(frames, is_usable)]}
        clicks = (
            parse_clicks(content, self._data.ids, self._load, where, True) if any(is_usable) else []
        )
        saved = (
            c._asdict() | {"size": [*self._load(c.episode).frame_size(c.camera)]} for c in clicks
        )
        return [next(saved) if ok else f for f, ok in zip(frames, is_usable, strict=True)], clicks

    def _has_problem(self, frame: Any) -> bool:
        episode = frame.get("episode") if isinstance(frame, dict) else None
        if episode in self._data.listed and episode not in self.problems:
            try:
                self._load(episode)
            except InputError as error:
                self.problems[episode] = str(error)
        return isinstance(episode, str) and episode in self.problems
