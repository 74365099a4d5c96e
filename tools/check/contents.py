"""Cameras, arrays and instructions that an episode should have, and has not."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from trackpolicy.tools.check.findings import WARNING, Finding
from trackpolicy.tools.check.signals import EpisodeSignals

_LANGUAGE = re.compile(r"instruction|(^|[./])(language|prompt|task|task_index|task_description)$")

_Layout = tuple[tuple[str, str, tuple[int, ...]], ...]  # "camera" or "array", name, shape


class MissingContents:
    """Most episodes set the norm, so a data set without language or cameras is left in peace."""

    def __init__(self) -> None:
        self._layouts: dict[_Layout, list[str]] = defaultdict(list)  # episode ids
        self._declared: dict[str, list[str]] = defaultdict(list)  # ids by camera that has no files
        self._wordless: list[str] = []
        self._has_language = False

    def add(self, signals: EpisodeSignals) -> None:
        episode = signals.episode
        cameras = [("camera", name, ()) for name in episode.cameras]
        arrays = [("array", key, signals.shapes.get(key, ())) for key in episode.keys]
        self._layouts[(*cameras, *arrays)].append(episode.id)
        if isinstance(absent := episode.metadata.get("absent_cameras"), list):
            for camera in absent:
                self._declared[str(camera)].append(episode.id)
        # Three blank instructions joined by " | " say nothing either.
        if not any(letter.isalnum() for letter in episode.instruction or ""):
            self._wordless.append(episode.id)
        names = [*episode.keys, *episode.metadata]
        self._has_language |= episode.instruction is not None or any(map(_LANGUAGE.search, names))

    def findings(self) -> Iterator[Finding]:
        total = sum(map(len, self._layouts.values()))
        for camera, ids in self._declared.items():
            message = "The data set declares this camera, but has no frames of it."
            for episode in [None] if len(ids) == total else ids:
                yield Finding("absent_camera", WARNING, episode, camera, None, message)
        yield from self._odd_ones(total)
        if self._has_language:
            for episode in self._wordless:
                message = "The instruction is empty."
                yield Finding("empty_instruction", WARNING, episode, "instruction", None, message)

    def _odd_ones(self, total: int) -> Iterator[Finding]:
        shapes: dict[tuple[str, str], Counter[tuple[int, ...]]] = defaultdict(Counter)
        for layout, ids in self._layouts.items():
            for what, name, shape in layout:
                shapes[what, name][shape] += len(ids)
        for layout, ids in self._layouts.items():
            own = {(what, name): shape for what, name, shape in layout}
            for (what, name), counts in shapes.items():
                usual, having = counts.most_common(1)[0][0], counts.total()
                if (what, name) not in own:
                    if having <= total / 2 or name in self._declared:
                        continue
                    kind = f"absent_{what}"
                    message = f"It lacks this {what}, which {having} of {total} episodes have."
                elif own[what, name] != usual:
                    kind = "shape_mismatch"
                    message = f"A step has the shape {own[what, name]}, but elsewhere {usual}."
                else:
                    continue
                yield from (Finding(kind, WARNING, episode, name, None, message) for episode in ids)
