"""What the messages of one topic hold, and when they came."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

import numpy as np

from trackpolicy.datasets.sources.bags.files import Message
from trackpolicy.datasets.sources.bags.pictures import STILLS, VIDEOS

COMMAND = re.compile(r"cmd|command|target|action|desired|leader")  # in a topic's name

_JOINT_FIELDS = ("position", "velocity", "effort")
_UNREAD = ("header", "covariance", "layout", "__msgtype__")
_SHORT = {"position.": "", "translation.": "", "orientation.": "q", "rotation.": "q"}
_MOST_NUMBERS = 256  # of one list in a message


@dataclass
class Topic:
    kind: str
    times: list[int] = field(default_factory=list)  # nanoseconds
    skews: list[float] = field(default_factory=list)  # seconds from a header's stamp to its arrival
    # By array, then by column: the times and the values. Each joint may come in its own messages.
    columns: dict[str, dict[str, list[tuple[int, float]]]] = field(default_factory=dict)
    last: Any = None  # the last message of a camera's calibration, or of a text

    @property
    def has_pictures(self) -> bool:
        return self.kind.rpartition("/")[2] in (*STILLS, *VIDEOS)

    def add(self, message: Message) -> None:
        content, time = message.decode(), max([message.nanoseconds, *self.times[-1:]])
        self.times.append(time)
        if (stamp := getattr(getattr(content, "header", None), "stamp", None)) and stamp.sec:
            self.skews.append((time - stamp.sec * 10**9 - stamp.nanosec) / 1e9)
        if self.kind.endswith(("/CameraInfo", "/String")):
            self.last = content
        elif not self.has_pictures:
            for key, column, value in self._numbers(message.topic, content):
                self.columns.setdefault(key, {}).setdefault(column, []).append((time, value))

    def facts(self) -> dict[str, Any]:
        """Its rate is in messages a second, and its longest gap and its usual skew in seconds."""
        gaps, facts = np.diff(self.times) / 1e9, {"type": self.kind, "messages": len(self.times)}
        if gaps.sum():
            facts |= {"rate": round(1 / gaps.mean(), 2), "longest_gap": round(gaps.max(), 4)}
        return facts | ({"skew": round(float(np.median(self.skews)), 4)} if self.skews else {})

    def _numbers(self, topic: str, content: Any) -> Iterator[tuple[str, str, float]]:
        if not self.kind.endswith("/JointState"):
            for path, value in _leaves(content):
                path = path.removeprefix("pose.").removeprefix("pose.").removeprefix("transform.")
                for long, short in _SHORT.items():
                    path = short + path.removeprefix(long) if path.startswith(long) else path
                yield topic, path, value
            return
        for part in _JOINT_FIELDS:
            for name, value in zip(content.name, getattr(content, part), strict=False):
                yield f"{topic}/{part}", name, value


def calibration(info: Any) -> dict[str, Any]:
    """From a CameraInfo. ROS 1 writes its matrices' names in capitals."""
    k, d = (getattr(info, name if hasattr(info, name) else name.upper()) for name in "kd")
    size, model = [info.height, info.width], info.distortion_model
    return {
        "size": size,
        "matrix": k.reshape(3, 3).tolist(),
        "model": model,
        "distortion": d.tolist(),
    }


def _leaves(content: Any, path: str = "") -> Iterator[tuple[str, float]]:
    """The numbers of a message, less those in long lists and in lists of other messages."""
    if is_dataclass(content):
        for name in (each.name for each in fields(content)):
            if name not in _UNREAD and not name.isupper():  # as constants are
                yield from _leaves(getattr(content, name), f"{path}.{name}".lstrip("."))
    elif isinstance(content, np.ndarray) and len(content) <= _MOST_NUMBERS:
        yield from ((f"{path}.{number}", value) for number, value in enumerate(content.tolist()))
    elif isinstance(content, int | float):
        yield path, content
