"""Data that is whole, but would teach a policy the wrong thing."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from trackpolicy.common.terminal import counted
from trackpolicy.datasets.identity import is_next_step
from trackpolicy.datasets.spec.find_rotations import find_quaternions
from trackpolicy.tools.check.findings import ERROR, WARNING, Finding
from trackpolicy.tools.check.signals import ACTION, EpisodeSignals

_ALIKE = 2.0  # mean levels between two thumbnails of one picture
_OPPOSITE = -0.9  # the product of two quaternions that are nearly one rotation
_EITHER_SIGN = "Training here takes either sign, but other frameworks may not."


class SemanticFaults:
    """What holds for most episodes is said once, of the whole."""

    def __init__(self) -> None:
        self._episodes_by_fault: dict[tuple[str, str, str], list[str]] = defaultdict(
            list
        )  # episode ids
        self._names: dict[str, dict[tuple[str, ...], list[str]]] = defaultdict(dict)
        self._starts: dict[tuple[str, int], list[np.ndarray]] = defaultdict(list)  # quaternions
        self._last: dict[str, np.ndarray] = {}  # thumbnails of the last episode's end
        self._stale: list[Finding] = []
        self._episodes = 0

    def add(self, signals: EpisodeSignals) -> None:
        episode, self._episodes = signals.episode, self._episodes + 1
        for fault in (*self._copies(signals), *self._flips(signals)):
            self._episodes_by_fault[fault].append(episode.id)
        for key, names in episode.columns.items():
            self._names[key].setdefault(tuple(names), []).append(episode.id)
        for camera, own in signals.videos.items():
            first, last = own.thumbnails[0].astype(float), self._last.get(camera)
            is_cut = own.opening > max(3 * _ALIKE, 2 * own.usual)
            if is_cut and last is not None and np.abs(first - last).mean() < _ALIKE:
                message = "The first frame is the last one of the episode before."
                self._stale.append(Finding("stale_frame", WARNING, episode.id, camera, 0, message))
        self._last = {camera: own.thumbnails[-1] for camera, own in signals.videos.items()}

    def findings(self) -> Iterator[Finding]:
        yield from self._stale
        for (kind, key, message), ids in self._episodes_by_fault.items():
            if len(ids) > max(1, self._episodes / 2):
                yield Finding(kind, WARNING, None, key, None, f"In {len(ids)} episodes: {message}")
            else:
                yield from (Finding(kind, WARNING, name, key, None, message) for name in ids)
        for (key, first), starts in self._starts.items():
            if opposite := int((np.array(starts) @ starts[0] < _OPPOSITE).sum()):
                message = (
                    f"The quaternion from column {first} begins with the opposite sign in "
                    f"{counted(opposite, 'episode')}. {_EITHER_SIGN}"
                )
                yield Finding("quaternion_sign", WARNING, None, key, None, message)
        for key, by_names in self._names.items():
            usual = max(by_names, key=lambda names: len(by_names[names]))
            for names, ids in by_names.items():
                message = f"The columns' names are {[*names]}, but elsewhere {[*usual]}."
                for name in ids if names != usual else ():
                    yield Finding("column_mismatch", ERROR, name, key, None, message)

    def _copies(self, signals: EpisodeSignals) -> Iterator[tuple[str, str, str]]:
        action, others = signals.action, {k: v for k, v in signals.arrays.items() if k != ACTION}
        advice = "If no command was recorded, learn the next state: mapping.shift_actions=1."
        for key, values in others.items():
            if action is not None and np.array_equal(action, values) and np.ptp(action, 0).any():
                yield "action_copies_state", ACTION, f"It equals {key}, so it says 'stay'. {advice}"
            for other in (other for other in others if is_next_step(values, others[other])):
                message = f"It is {other} one step later, which a robot cannot know when it acts."
                yield "future_input", key, message

    def _flips(self, signals: EpisodeSignals) -> Iterator[tuple[str, str, str]]:
        for key, values in signals.arrays.items():
            names = signals.episode.columns.get(key) or [key] * values.shape[1]
            for first, *_ in (
                find_quaternions(values, names) if len(names) == values.shape[1] else ()
            ):
                turns = values[:, first : first + 4]
                self._starts[key, first].append(turns[0])
                if ((turns[1:] * turns[:-1]).sum(axis=1) < _OPPOSITE).any():
                    message = f"The quaternion from column {first} changes its sign."
                    yield "quaternion_sign", key, f"{message} {_EITHER_SIGN}"
