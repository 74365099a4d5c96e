"""A first pass over the episodes, which finds most reasons to fail before anything is written."""

import logging
import shlex
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import mentions_path
from trackpolicy.common.names import suggest
from trackpolicy.common.terminal import some, with_progress
from trackpolicy.datasets.images import Size
from trackpolicy.datasets.loading.inputs import state_keys
from trackpolicy.datasets.recording import Recording
from trackpolicy.datasets.sources.track_columns import slots_needed, to_columns, track_key
from trackpolicy.datasets.spec.schema import ArraySchema
from trackpolicy.datasets.store import Episode
from trackpolicy.datasets.tracks import Segment
from trackpolicy.tools.export.tables import TableLayout
from trackpolicy.tools.keys import select, selects
from trackpolicy.tools.recordings import Recordings, Unreadable

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Selection:
    """What to export. A name stands for a camera or array, or for all that are nested under it."""

    keys: Sequence[str] | None = None  # None for all
    without: Sequence[str] = ()
    tracks: Sequence[str] | None = None  # None for all
    anonymous: bool = False  # without local paths, or metadata that could name someone

    def of(self, keys: Sequence[str]) -> list[str]:
        return [
            key
            for key in keys
            if (self.keys is None or any(selects(name, key) for name in self.keys))
            and not any(selects(name, key) for name in self.without)
        ]

    def metadata(self, recording: Recording) -> dict[str, Any]:
        """No rule tells a person's name from other text, so only flags and numbers are safe."""
        return {
            key: value
            for key, value in recording.metadata.items()
            if not self.anonymous
            or isinstance(value, int | float)
            or key in ("action_parts", "robot_type")
        }

    def sets_of(self, recording: Recording) -> list[str]:
        return [name for name in recording.track_sets if self.tracks is None or name in self.tracks]

    def segments(self, recording: Recording) -> dict[tuple[str, str], list[Segment]]:
        """By set and camera."""
        return {
            (name, camera): segments
            for name in self.sets_of(recording)
            for camera in self.of(recording.cameras)
            if (segments := recording.segments(camera, name))
        }


@dataclass
class Inventory:
    """What the episodes hold of the `selection`."""

    selection: Selection
    ids: list[str] = field(default_factory=list)
    steps: int = 0
    rates: set[float | None] = field(default_factory=set)
    splits: dict[str, list[str]] = field(default_factory=dict)  # the ids of each
    withheld: set[str] = field(default_factory=set)  # keys of the metadata
    cameras: dict[str, Size] = field(default_factory=dict)
    arrays: dict[str, ArraySchema] = field(default_factory=dict)
    slots: dict[tuple[str, str], int] = field(default_factory=dict)  # by set and camera
    track_sets: Counter[str] = field(default_factory=Counter)  # how many episodes have each
    tracker_sets: set[str] = field(default_factory=set)
    difference: str | None = None  # the first between two episodes

    def layout(self, fps: float | None, state: Sequence[str] | None) -> TableLayout:
        """The one table that all episodes fit."""
        if self.difference:
            raise InputError(
                f"This format gives all episodes the same keys and shapes, but {self.difference}. "
                "Leave the key out with --without, drop episodes with `trackpolicy clean`, or use "
                "--format npz."
            )
        arrays = dict(self.arrays)
        for key, array in arrays.items():
            if 0 in array.shape:
                raise InputError(f"{key!r} is empty at every step. Leave it out with --without.")
        for (name, camera), slots in self.slots.items():
            for part, values in to_columns([], 0, slots).items():
                if (key := track_key(name, camera, part)) in arrays:
                    raise InputError(f"An array is named {key!r}. Leave it out with --without.")
                arrays[key] = ArraySchema(values.dtype.name, values.shape[1:], None)
        rate = fps or (next(iter(self.rates)) if len(self.rates) == 1 else None)
        return TableLayout(
            len(self.ids), self.steps, rate, self.cameras, arrays, self._state(state)
        )

    def _state(self, wanted: Sequence[str] | None) -> list[str]:
        numeric = [key for key, array in self.arrays.items() if array.dtype != "str"]
        for key in wanted or ():
            if key not in numeric:
                raise InputError(f"--state {key} is no exported array. {suggest(key, numeric)}")
        if wanted is not None:
            return list(wanted)
        named: list[str] = [key for key in ("observation.state", "state") if key in numeric]
        return named[:1] or state_keys(self.arrays)

    def add(self, recording: Recording) -> None:
        selection = self.selection
        cameras = {name: recording.frame_size(name) for name in selection.of(recording.cameras)}
        arrays = {key: _schema(recording, key) for key in selection.of(recording.keys)}
        if not self.ids:
            self.cameras, self.arrays = cameras, arrays
        self.difference = self.difference or self._differs(recording.id, cameras, arrays)
        for key, array in arrays.items():
            if not self.difference and array.dtype != self.arrays[key].dtype:
                wider = np.promote_types(array.dtype, self.arrays[key].dtype).name
                self.arrays[key] = replace(self.arrays[key], dtype=wider)
        for view, segments in selection.segments(recording).items():
            if slots := slots_needed(segments):
                self.slots[view] = max(slots, self.slots.get(view, 0))
        self.track_sets.update(selection.sets_of(recording))
        self.tracker_sets.update(set(recording.tracker_sets) & set(self.track_sets))
        self.ids.append(recording.id)
        self.steps += len(recording)
        self.rates.add(recording.fps)
        self.splits.setdefault(recording.split or "train", []).append(recording.id)
        self.withheld |= recording.metadata.keys() - selection.metadata(recording).keys()

    def _differs(
        self, episode_id: str, cameras: dict[str, Size], arrays: dict[str, ArraySchema]
    ) -> str | None:
        first, this = _kinds(self.cameras, self.arrays), _kinds(cameras, arrays)
        for key in first | this:
            if first.get(key) != this.get(key):
                return (
                    f"{key!r} is {first.get(key, 'absent')} in episode {self.ids[0]} and "
                    f"{this.get(key, 'absent')} in episode {episode_id}"
                )
        return None


def take_inventory(data: Recordings, selection: Selection) -> Inventory:
    inventory = Inventory(selection)
    keys: dict[str, None] = {}
    sets: dict[str, None] = {}
    with reading(data, data.ids, "Reading") as recordings:
        for recording in recordings:
            keys |= dict.fromkeys(recording.cameras + recording.keys)
            sets |= dict.fromkeys(recording.track_sets)
            inventory.add(recording)
            if selection.anonymous:
                _refuse_paths(recording, selection)
    if not inventory.ids:
        raise InputError(f"{data.path} has no episodes to export, beside skipped and dropped ones.")
    select([*(selection.keys or ()), *selection.without], keys)  # raises for an unknown one
    for name in selection.tracks or ():
        if name not in sets:
            raise InputError(f"No episode has the track set {name!r}. {suggest(name, sets)}")
    if not selection.of(list(keys)):
        raise InputError("--keys and --without leave nothing to export.")
    for name in sorted(inventory.tracker_sets):
        if missing := len(inventory.ids) - inventory.track_sets[name]:
            log.warning(f"{missing} episodes lack the tracks {name!r}, and are exported without.")
    if inventory.withheld:
        names = some(sorted(inventory.withheld))
        log.info(f"Left out of the metadata: {names}. --push-metadata uploads these too.")
    return inventory


def _refuse_paths(recording: Recording, selection: Selection) -> None:
    for key in selection.of(recording.keys):
        values = recording.array(key)
        texts = values.ravel().tolist() if values.dtype.kind in "UT" else []
        if path := next(filter(mentions_path, texts), None):
            raise InputError(
                f"{key!r} holds local paths, such as {path!r}. Leave it out with "
                f"--without {shlex.quote(key)}, or upload them with --push-metadata."
            )


@contextmanager
def reading(
    data: Recordings, ids: Sequence[str], label: str, verify: bool = False
) -> Iterator[Iterator[Recording]]:
    """The episodes `ids`, of which none is left out. An error in the block names the open one."""
    current: str | None = None

    def recordings() -> Generator[Recording, None, None]:
        nonlocal current
        for recording in with_progress(data.read(ids), len(ids), label):
            current = recording.id
            if isinstance(recording, Unreadable):
                raise InputError(recording.message)
            if verify and isinstance(recording, Episode):
                recording.verify()
            yield recording
            current = None

    try:
        with closing(recordings()) as opened:
            yield opened
    except InputError as error:
        if current is None:
            raise
        raise InputError(
            f"Episode {current} cannot be exported: {error}\nTo export the rest, drop it first: "
            f"trackpolicy clean PATH --drop {shlex.quote(current)}"
        ) from error


def _schema(recording: Recording, key: str) -> ArraySchema:
    values = recording.array(key)
    dtype = "str" if values.dtype.kind in "UT" else values.dtype.name
    return ArraySchema(dtype, values.shape[1:], recording.columns.get(key))


def _kinds(cameras: dict[str, Size], arrays: dict[str, ArraySchema]) -> dict[str, Any]:
    kinds = {name: f"{height}x{width} pixels" for name, (height, width) in cameras.items()}
    for key, array in arrays.items():
        kinds[key] = f"{'text' if array.dtype == 'str' else 'numbers'} of shape {array.shape}"
    return kinds
