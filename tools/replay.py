"""Stepping through episodes."""

import re
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby
from os import PathLike
from typing import Any, overload

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.recording import Recording
from trackpolicy.tools.keys import nest, parts, select
from trackpolicy.tools.recordings import Recordings

_GROUP_OF = {
    **dict.fromkeys(("observation", "observations", "obs"), "observation"),
    **dict.fromkeys(("action", "actions", "action_dict"), "action"),
    **dict.fromkeys(("state", "states"), "state"),
    **dict.fromkeys(("supervision", "annotation", "next"), "supervision"),
}
_SUPERVISION = re.compile(r"rewards?|discount|dones?|success|terminals?|is_(first|last|terminal)")
_STATE = re.compile(r"state|pos|joint|gripper|proprio|eef|qvel")
_BOOKKEEPING = re.compile(r"timestamps?|(\w+_)?index")
_GROUPS = ("observation", "action", "state", "supervision", "info")
_SLICE = re.compile(r"all|-?[0-9]+|(-?[0-9]+)?:(-?[0-9]+)?(:(0*[1-9][0-9]*)?)?")
_LONGEST_SLICE = 100  # characters; int() refuses numbers of thousands of digits


@dataclass(frozen=True, eq=False)
class Step:
    """One step, or a whole episode with time as the first axis of every value.

    A group is a dictionary, nested as the source's keys are; the array itself, where the source
    has a single `action` or `state`; or None. Frames are uint8 RGB (H, W, 3).
    """

    episode: str
    index: int | None  # within the episode; None for all of it
    time: Any  # seconds, or None
    instruction: str | None
    observation: Any
    action: Any
    state: Any
    supervision: Any
    info: Any  # indices and clocks
    values: dict[str, Any]  # all of the above, under the source's own keys

    def groups(self) -> dict[str, Any]:
        return {name: group for name in _GROUPS if (group := getattr(self, name)) is not None}


class _Steps(Sequence[Step]):
    """Indexing, slicing and sampling, which all read their steps in one forward pass."""

    name: str  # for messages

    @abstractmethod
    def steps(self, indices: Sequence[int]) -> Iterator[Step]:
        """The steps at the rising `indices`, decoded one at a time."""

    @overload
    def __getitem__(self, index: int) -> Step: ...
    @overload
    def __getitem__(self, index: slice) -> list[Step]: ...
    def __getitem__(self, index: int | slice) -> Step | list[Step]:
        if isinstance(index, slice):
            chosen = range(len(self))[index]
            return list(self.steps(sorted(chosen)))[:: 1 if chosen.step > 0 else -1]
        if not -len(self) <= index < len(self):
            raise IndexError(f"{self.name} has {len(self)} steps, so there is no step {index}.")
        (step,) = self.steps([index % len(self)])
        return step

    def sample(self, count: int, seed: int | None = None) -> list[Step]:
        """Different steps at random, in order."""
        return list(self.steps(draw_steps(count, len(self), seed)))


class EpisodeReplay(_Steps):
    """The steps of one episode. With `cameras`, only those are decoded."""

    def __init__(self, recording: Recording, cameras: Sequence[str] | None = None) -> None:
        self.recording, self.id, self.name = recording, recording.id, f"Episode {recording.id}"
        self.cameras = recording.cameras
        if cameras is not None:
            self.cameras = select(cameras, recording.cameras, "camera")

    def __len__(self) -> int:
        return len(self.recording)

    def __iter__(self) -> Iterator[Step]:
        return self.steps(range(len(self)))

    def steps(self, indices: Sequence[int]) -> Iterator[Step]:
        streams = [self.recording.stream(camera, indices) for camera in self.cameras]
        for index, *frames in zip(indices, *streams, strict=True):
            rows = {key: values[index] for key, values in self._arrays.items()}
            yield self._step(index, dict(zip(self.cameras, frames, strict=True)) | rows)

    def pack(self) -> Step:
        """The whole episode, each value as an array (T, ...)."""
        frames = {camera: self.recording.frames(camera) for camera in self.cameras}
        return self._step(None, frames | self._arrays)

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        return {key: self.recording.array(key) for key in self.recording.keys}

    def _step(self, index: int | None, values: dict[str, Any]) -> Step:
        recording = self.recording
        time: Any = recording.timestamps
        if time is not None and index is not None:
            time = float(time[index])
        grouped: dict[str, dict[str, Any]] = {name: {} for name in _GROUPS}
        for key, value in values.items():
            if key != "action" or "action_parts" not in recording.metadata:  # a copy of its leaves
                group, name = _place(key, key in recording.cameras)
                grouped[group][key if name in grouped[group] else name] = value
        trees = {name: _tree(name, members) for name, members in grouped.items()}
        return Step(self.id, index, time, recording.instruction, values=values, **trees)


class Replay(_Steps):
    """Every step of a file, a folder or a store, one episode after another.

    An episode that cannot be read raises InputError when it is reached.
    """

    def __init__(
        self, data: str | PathLike[str] | Recordings, cameras: Sequence[str] | None = None
    ) -> None:
        self.data = data if isinstance(data, Recordings) else Recordings(data)
        self._cameras, self.name = cameras, str(self.data.path)
        self._last: EpisodeReplay | None = None

    def episode(self, episode: str | int = 0) -> EpisodeReplay:
        """By id or position."""
        if self._last is None or self._last.id != self.data.find(episode):
            self._last = EpisodeReplay(self.data.load(episode), self._cameras)
        return self._last

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Step]:
        for position in range(len(self.data)):
            yield from self.episode(position)

    def steps(self, indices: Sequence[int]) -> Iterator[Step]:
        for episode, own in self.locate(indices):
            yield from episode.steps(own)

    def locate(self, indices: Sequence[int]) -> Iterator[tuple[EpisodeReplay, list[int]]]:
        """The episodes that hold the rising `indices`, each with its own numbers for them."""
        for position, own in groupby(indices, lambda at: bisect_right(self._starts, at) - 1):
            yield self.episode(position), [index - self._starts[position] for index in own]

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(map(self.data.length, range(len(self.data))))]


def choose_steps(text: str, episode: EpisodeReplay) -> list[int]:
    """The rising steps that `text` names: `3`, `-1`, `1:5:2`, `all`, or several with commas."""
    length, chosen = len(episode), set[int]()
    for piece in text.replace(" ", "").split(","):
        if len(piece) > _LONGEST_SLICE or not _SLICE.fullmatch(piece):
            raise InputError(
                f"--steps {text} is not understood. Give a step (3), a slice with a positive "
                "stride (1:5:2), several of those with commas, or all."
            )
        numbers = [int(x) if x else None for x in piece.replace("all", ":").split(":")]
        start, stop, *_ = *numbers, None
        steps = range(length)[slice(*numbers)] if len(numbers) > 1 else [(start or 0) % length]
        if not (steps and -length <= (start or 0) < length and -length <= (stop or 0) <= length):
            raise InputError(
                f"--steps {piece} is out of range: episode {episode.id} has {length} steps, "
                f"0 to {length - 1}."
            )
        chosen.update(steps)
    return sorted(chosen)


def draw_steps(count: int, length: int, seed: int | None) -> list[int]:
    """`count` different steps out of `length`, rising."""
    if not 0 <= count <= length:
        raise InputError(f"Cannot draw {count} different steps, since there are {length}.")
    return sorted(np.random.default_rng(seed).choice(length, count, replace=False).tolist())


def _place(key: str, is_camera: bool) -> tuple[str, str]:
    """The group of `key`, and its name in there."""
    first, *rest = parts(key)
    if first == "observation" and rest[:1] in (["state"], ["states"]) and "." in key:
        first, *rest = rest  # LeRobot files the robot's state under the observation
    if first in _GROUP_OF and not (is_camera and not rest):
        is_prefix = first not in ("annotation", "next", "action_dict")
        return _GROUP_OF[first], "/".join(rest) if rest and is_prefix else "/".join([first, *rest])
    if is_camera:
        return "observation", key
    if _SUPERVISION.fullmatch(key):
        return "supervision", key
    if _BOOKKEEPING.fullmatch(key):
        return "info", key
    return "state" if _STATE.search(key) and not rest else "observation", key


def _tree(group: str, members: dict[str, Any]) -> Any:
    if len(members) == 1 and (name := next(iter(members))) in (group, f"{group}s"):
        return members[name]
    return nest(members) or None
