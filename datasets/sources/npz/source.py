"""One `episode_NNNNNN.npz` for each episode.

episode_idx, uuid                                   scalars
images_<view>                                       uint8 (T, H, W, 3)
actions, and any other array                        (T, ...)
tracks_<view>, tracks_vis_<view>                    a tracker's points: (T, N, 2) and (T, N)
mesh_vertices_2d_<view>, mesh_vertices_vis_<view>   the projected gripper, likewise
mesh_indices                                        the tracks that began on the gripper
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.warn_once import WarnOnce
from trackpolicy.datasets.errors import SkipEpisode
from trackpolicy.datasets.guards import text_array
from trackpolicy.datasets.limits import MAX_METADATA_VALUES, check_length
from trackpolicy.datasets.sources.actions import name_action
from trackpolicy.datasets.sources.base import Camera, EpisodeRef, SourceEpisode, file_stamp
from trackpolicy.datasets.sources.file_source import FileSource
from trackpolicy.datasets.sources.layouts import (
    episode_bounds,
    has_final_observation,
    is_observation,
)
from trackpolicy.datasets.sources.mapping.striding import sliced
from trackpolicy.datasets.sources.mirror import fetched
from trackpolicy.datasets.sources.npz.archive import Member, members
from trackpolicy.datasets.sources.pixels import PixelLayout, pixel_layout
from trackpolicy.datasets.sources.search import find_files, split_of
from trackpolicy.datasets.tracks import Segment, Tracks

# What goes before a view's name, for positions and for visibility.
TRACKED = ("tracks_", "tracks_vis_")
GRIPPER = ("mesh_vertices_2d_", "mesh_vertices_vis_")
IMPORTED = "imported"  # the set into which `tracks_<view>` is read

_ACTIONS = {"actions", "action"}
_INSTRUCTIONS = ("instruction", "language_instruction", "language")


class NPZSource(FileSource):
    """One file, or a folder of them. An episode's id is its file's path there, less `.npz`.

    In a file that holds several end to end, `/episode_K` follows.
    """

    format = "npz"
    suffixes = (".npz",)

    def __init__(self, path: Path, ignore: Sequence[str] = ()) -> None:
        super().__init__(path, ignore)
        self._spans: dict[str, tuple[Path, range | None]] = {}
        self._whole: tuple[tuple[Path, str], SourceEpisode] | None = None  # the last shared file
        self._warnings = WarnOnce(f"{self.path}: ")

    def episodes(self) -> list[EpisodeRef]:
        files = find_files(self.path, self.suffixes)
        named = {one.relative_to(self._root).as_posix()[:-4]: one for one in files}
        if len(named) < len(files):
            raise InputError(f"Two files in {self.path} differ only in .npz and .NPZ. Rename one.")
        self._spans = {}
        for name, file in named.items():
            try:
                pairs = [*pairwise(self._bounds(file))]
            except InputError:  # `load` raises it again, so only this file fails
                pairs = []
            spans = {f"{name}/episode_{k}": (file, range(*pair)) for k, pair in enumerate(pairs)}
            self._spans.update(spans if spans else {name: (file, None)})
        self._refuse_single_steps(files)
        return [EpisodeRef(id, file_stamp(file)) for id, (file, _) in self._spans.items()]

    def load(self, episode_id: str) -> SourceEpisode:
        if episode_id not in self._spans and episode_id not in (ref.id for ref in self.episodes()):
            raise self._no_episode(episode_id)
        file, rows = self._spans[episode_id]
        fetched(file)
        if rows is None:
            self._bounds(file)
            return self._read(file, episode_id)
        if self._whole is None or self._whole[0] != (file, file_stamp(file)):
            self._whole = (file, file_stamp(file)), self._read(file, episode_id)
        if rows.stop > self._whole[1].length:
            raise InputError(
                f"{file} has {self._whole[1].length} steps, not {rows.stop}. Repair it."
            )
        return sliced(self._whole[1], rows)

    def _bounds(self, file: Path) -> list[int]:
        found = {
            k: one for k, one in members(file).items() if one.shape and not one.dtype.hasobject
        }
        keys = [key for key in found if not self._is_ignored(key)]
        return episode_bounds(keys, lambda key: found[key].read(), file)

    def _refuse_single_steps(self, files: list[Path]) -> None:
        """As CALVIN has them. Each would pass for an episode whose actions are single numbers."""
        try:
            shapes = {key: one.shape for key, one in members(files[len(files) // 2]).items()}
        except (InputError, IndexError):
            return
        action = next((shapes[key] for key in _ACTIONS if key in shapes), ())
        others = [shape for key, shape in shapes.items() if shape and "action" not in key]
        if len(action) == 1 and others and all(abs(each[0] - action[0]) > 1 for each in others):
            raise InputError(
                f"Each file of {self.path} seems to be one step: its action has the shape "
                f"{action}, and nothing else has as many rows. Give each episode one file."
            )

    def _read(self, file: Path, episode_id: str) -> SourceEpisode:
        found = {key: one for key, one in members(file).items() if self._is_readable(key, one)}
        found.pop("episode_ends", None)
        indices = found.pop("mesh_indices").read() if "mesh_indices" in found else np.empty(0)
        layouts = {key: layout for key, one in found.items() if (layout := _layout(one))}
        if not (layouts or _ACTIONS & found.keys() or file == self.path or _is_numbered(file)):
            raise SkipEpisode("not an episode", f"{file.name} has no frames, actions or number")
        episode = SourceEpisode(check_length(_length(file, found, layouts), file))
        if any(has_final_observation((*m.shape, 0)[0], episode.length) for m in found.values()):
            self._warnings.warn(
                "Wherever there is one row more than actions, the last is taken to follow the last "
                "action, and is left out."
            )
        for key, layout in layouts.items():
            member = found.pop(key)
            if not has_final_observation(member.shape[0], episode.length):
                _require_steps(member, episode.length)
            episode.cameras[key] = Camera(partial(_frames, member, layout, episode.length))
        _take_tracks(episode, found, indices)
        for key, member in found.items():
            if key in _ACTIONS:
                _require_steps(member, episode.length)
            if member.shape[:1] == (episode.length,):
                episode.arrays[key] = _values(member)
            elif member.shape and has_final_observation(member.shape[0], episode.length):
                episode.arrays[key] = _values(member)[:-1]
            elif is_observation(key, member.shape, member.dtype, episode.length):
                _require_steps(member, episode.length)
            elif len(member.shape) > 0 and math.prod(member.shape) > MAX_METADATA_VALUES:
                self._warnings.warn(
                    f"{key} is left out: it is large, and has no entry for each step."
                )
            else:
                if member.shape[:1] in ((episode.length - 1,), (episode.length + 1,)):
                    self._warnings.warn(
                        f"{key} is one step off its episode's length, so it is metadata."
                    )
                    episode.metadata.setdefault("row_counts", {})[key] = member.shape[0]
                episode.metadata[key] = _values(member).tolist()
        _take_facts(episode, episode_id)
        return name_action(episode)

    def _is_readable(self, key: str, member: Member) -> bool:
        if self._is_ignored(key):
            return False
        if member.dtype.kind in "biufUS":
            return True
        kind = "pickled Python objects" if member.dtype.hasobject else f"{member.dtype} values"
        if key.startswith(("images_", "action", *TRACKED, *GRIPPER)):
            raise InputError(
                f"{key} in {member.path} holds {kind}, which are never read. Save it as a plain "
                f"array, or leave it out with +reader.ignore=[{key}]."
            )
        self._warnings.warn(f"{key} is left out: it holds {kind}, which are never read.")
        return False


def _is_numbered(file: Path) -> bool:
    """Unlike the statistics or the calibration that often lie beside episodes."""
    return any(map(str.isdecimal, file.stem))


def _layout(member: Member) -> PixelLayout | None:
    def sample() -> np.ndarray:
        return np.array(list(islice(member.rows(), 2)))

    return pixel_layout(member.shape, member.dtype, sample, f"{member.entry} in {member.path}")


def _frames(member: Member, layout: PixelLayout, steps: int) -> Iterator[np.ndarray]:
    rows = member.rows()  # read to the end if possible, which checks the checksum
    for row in rows if member.shape[0] == steps else islice(rows, steps):
        yield layout.to_rgb(row[None], f"{member.entry} in {member.path}")[0]


def _length(file: Path, found: dict[str, Member], cameras: dict[str, PixelLayout]) -> int:
    """That of the frames, else of the actions, else the commonest."""
    lengths = {key: member.shape[0] for key, member in found.items() if member.shape}
    leading = [lengths[key] for key in (*cameras, "actions", "action") if key in lengths]
    if len(leading) > len(cameras) and has_final_observation(leading[0], leading[-1]):
        return leading[-1]
    if not (candidates := leading[:1] or list(lengths.values())):
        raise InputError(f"{file} has no array with a time axis. Remove or exclude it.")
    return Counter(candidates).most_common(1)[0][0]


def _require_steps(member: Member, steps: int) -> None:
    if member.shape[:1] != (steps,):
        rows = member.shape[0] if member.shape else 0
        raise InputError(
            f"{member.entry} in {member.path} has {rows} rows, but the episode has "
            f"{steps} steps. Repair or exclude it."
        )


def _values(member: Member) -> np.ndarray:
    values = member.read()
    return text_array(values) if values.dtype.kind == "S" else values


def _take_tracks(episode: SourceEpisode, found: dict[str, Member], on_gripper: np.ndarray) -> None:
    """Move the tracks of each camera out of `found` and into the episode's known sets."""
    for camera in episode.cameras:
        view = camera.removeprefix("images_")
        for name, (positions, visibility) in (("gripper", GRIPPER), (IMPORTED, TRACKED)):
            if positions + view not in found:
                continue
            xy, visible = found.pop(positions + view), found.pop(visibility + view, None)
            segment = Segment.whole(_tracks(xy, visible, episode.length), name)
            if name == IMPORTED and camera in episode.tracks.get("gripper", ()):
                segment.groups[np.isin(np.arange(len(segment.groups)), on_gripper)] = "gripper"
            episode.tracks.setdefault(name, {})[camera] = [segment]


def _tracks(positions: Member, visibility: Member | None, steps: int) -> Tracks:
    if not has_final_observation((*positions.shape, 0)[0], steps):
        _require_steps(positions, steps)
    if (
        visibility is None
        or len(positions.shape) != 3
        or positions.shape != (*visibility.shape, 2)
        or not {positions.dtype.kind, visibility.dtype.kind} <= set("biuf")
    ):
        raise InputError(
            f"{positions.entry} in {positions.path} must be numbers (T, N, 2), beside a visibility "
            f"(T, N), not {positions.shape} and {visibility and visibility.shape}. Repair the file."
        )
    xy = positions.read().astype(np.float32)
    finite = np.isfinite(xy).all(axis=-1)
    xy[~finite] = -1
    return Tracks(xy[:steps], ((visibility.read() > 0.5) & finite)[:steps])


def _take_facts(episode: SourceEpisode, episode_id: str) -> None:
    """Fill in the instruction, the rate and the split."""
    metadata = episode.metadata
    for key in _INSTRUCTIONS:
        texts = np.ravel(episode.arrays.get(key, metadata.get(key, [])))
        if texts.dtype.kind == "U" and not episode.instruction:
            episode.instruction = next((str(text) for text in texts if text.strip()), None)
    if isinstance(fps := metadata.get("fps"), int | float) and 0 < fps < math.inf:
        episode.fps = float(metadata.pop("fps"))
    own = metadata.pop("split") if isinstance(metadata.get("split"), str) else None
    episode.split = own or split_of(episode_id.split("/")[:-1])
