"""DROID's RLDS release, with the gripper's position in the picture as the track set `gripper`."""

import logging
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.hashing import stable_hash
from trackpolicy.common.warn_once import WarnOnce
from trackpolicy.datasets.errors import SkipEpisode
from trackpolicy.datasets.sources import open_source
from trackpolicy.datasets.sources.base import Camera, EpisodeRef, Source, SourceEpisode
from trackpolicy.datasets.sources.mapping.spec import parse_mapping
from trackpolicy.datasets.tracks import Segment, Tracks
from trackpolicy.preprocess.droid import names
from trackpolicy.preprocess.droid.annotations import Annotations
from trackpolicy.preprocess.droid.calibration import CalibratedCamera, Calibration
from trackpolicy.preprocess.droid.options import DroidOptions
from trackpolicy.preprocess.droid.published import EXTERIOR_CAMERAS, NO_CALIBRATION

log = logging.getLogger(__name__)

_FPS = 15.0  # the release does not store it
_POSE = "cartesian_position"  # measured; the commanded one can lead it by centimetres
_POSE_COLUMNS = ["x", "y", "z", "roll", "pitch", "yaw"]
_COLUMNS = {_POSE: _POSE_COLUMNS, "action": [*_POSE_COLUMNS, "gripper"]}


class DroidSource(Source):
    """`calibration` is a folder in either published form, and `options` fill `DroidOptions`.

    `cameras` is the mapping's entry of that name. The gripper is projected into the exterior
    cameras among them, and one that is calibrated and shows it is enough to keep an episode.
    """

    format = "droid"

    def __init__(
        self,
        path: str | Path,
        calibration: str | Path | None = None,
        cameras: Any = EXTERIOR_CAMERAS[:1],
        keep_ranges: str | Path | None = None,
        instructions: str | Path | None = None,
        **options: Any,
    ) -> None:
        self._annotations = Annotations(keep_ranges, instructions)
        self._options = DroidOptions.parse(options)
        rules = parse_mapping({"cameras": cameras}).cameras
        kept = EXTERIOR_CAMERAS if rules is None else [rule.key for rule in rules.values()]
        self._cameras = [camera for camera in EXTERIOR_CAMERAS if camera in kept]
        self.source = open_source(path, "rlds")
        self._calibration = None
        if calibration is not None:
            folder = Path(str(calibration)).expanduser()
            self._calibration = Calibration(folder, self._options)
        self._warnings = WarnOnce()

    def episodes(self) -> list[EpisodeRef]:
        """Only a record tells which calibration is its own, so any change restamps them all."""
        if not self._calibration:
            log.warning(
                "No calibration= is given, so the gripper is not projected and the exterior "
                "cameras are tracked with uniform queries."
            )
        files = self._calibration and self._calibration.stamp()
        inputs = stable_hash(files, asdict(self._options), self._cameras)
        inputs += self._annotations.stamp()
        return [ref._replace(stamp=ref.stamp + inputs) for ref in self.source.episodes()]

    def load(self, episode_id: str) -> SourceEpisode:
        episode = self.source.load(episode_id)
        path = episode.metadata.get("file_path") or episode.metadata.get("recording_folderpath")
        recording = names.from_path(str(path))
        uuid = self._calibration.identify(recording) if self._calibration and recording else None
        _describe(episode, recording, uuid)
        if (wanted := self._options.outcome) and (not recording or recording.outcome != wanted):
            raise SkipEpisode(f"not a {wanted}", str(path))
        if texts := self._annotations.instructions(recording):
            episode.instruction, episode.metadata["instructions"] = texts[0], texts
        episode = _at_steps(episode, self._annotations.steps(episode))
        self._check_length(episode.length, minimum_only=self._options.start_when_visible)
        if found := self._calibrated(recording, uuid, str(path)):
            episode.metadata["calibration"] = {
                camera: {"from": one.origin, "borrowed": one.origin != uuid}
                for camera, one in found.items()
            }
            episode = self._with_gripper(episode, found)
        self._check_length(episode.length)
        return episode

    def _check_length(self, frames: int, minimum_only: bool = False) -> None:
        least, most = self._options.min_frames, self._options.max_frames
        if frames < least:
            raise SkipEpisode(f"fewer than {least} frames", f"it has {frames}")
        if most is not None and frames > most and not minimum_only:
            raise SkipEpisode(f"more than {most} frames", f"it has {frames}")

    def _calibrated(
        self, recording: names.RecordingName | None, uuid: str | None, path: str
    ) -> dict[str, CalibratedCamera]:
        if not self._calibration:
            return {}
        found, skips = {}, []
        for camera in self._cameras:
            try:
                if recording is None:
                    raise SkipEpisode(NO_CALIBRATION, f"{path} is not a DROID path")
                found[camera] = self._calibration.find(recording, uuid, camera)
            except SkipEpisode as skip:
                skips.append(skip)
        if skips and not found and not self._options.keep_uncalibrated:
            raise skips[0]
        if skips:
            self._warnings.warn(
                "Exterior cameras without calibration get no gripper, and are tracked with uniform "
                "queries. An episode's metadata lists its calibrated ones under `calibration`."
            )
        return found

    def _with_gripper(
        self, episode: SourceEpisode, found: dict[str, CalibratedCamera]
    ) -> SourceEpisode:
        poses = episode.arrays.get(_POSE)
        if poses is None or poses.shape[1:] != (6,) or not found.keys() <= episode.cameras.keys():
            raise InputError(
                f"Projecting the gripper needs the pose {_POSE} (T, 6) and the camera "
                f"{' and '.join(found)}. For data that is not DROID, use task=custom."
            )
        points = np.array(self._options.gripper_points)
        projected = {}
        for camera, one in found.items():
            height, width, _ = next(episode.cameras[camera].frames()).shape
            projected[camera] = one.pinhole.resized((height, width)).project(points, poses)
        start = self._start(projected)
        segments = {
            camera: [Segment.whole(Tracks(tracks.xy[start:], tracks.visible[start:]), "gripper")]
            for camera, tracks in projected.items()
        }
        episode.metadata |= {"first_step": start} if start else {}
        episode = _at_steps(episode, np.arange(start, episode.length))
        return replace(episode, tracks={"gripper": segments})

    def _start(self, projected: dict[str, Tracks]) -> int:
        least = self._options.min_visible
        counts = np.max([tracks.visible.sum(axis=1) for tracks in projected.values()], axis=0)
        few = f"fewer than {least} gripper points visible"
        if not (counts >= least).any() and self._options.start_when_visible:
            raise SkipEpisode(f"{few} in every frame", f"at most {counts.max()} are")
        start = int((counts >= least).argmax())
        if counts[0] < least and not self._options.start_when_visible:
            later = f"; start_when_visible would begin at frame {start}" if start else ""
            raise SkipEpisode(f"{few} at frame 0", f"{counts[0]} are{later}")
        return start


def _describe(
    episode: SourceEpisode, recording: names.RecordingName | None, uuid: str | None
) -> None:
    episode.fps = _FPS
    for key, columns in _COLUMNS.items():
        if key in episode.arrays and episode.arrays[key].shape[1:] == (len(columns),):
            episode.columns[key] = list(columns)
    if recording:
        episode.metadata |= {
            "path": recording.path,
            "lab": recording.lab,
            "success": recording.outcome == "success",
        }
    if uuid:
        episode.metadata["uuid"] = uuid
    texts = [one[0] for key, one in episode.arrays.items() if key.startswith("language_instr")]
    episode.metadata["instructions"] = [text for one in texts if (text := str(one).strip())]


def _at_steps(episode: SourceEpisode, steps: np.ndarray) -> SourceEpisode:
    if len(steps) == episode.length:
        return episode

    def frames(camera: Camera) -> Iterator[np.ndarray | bytes]:
        return compress(camera.read(), np.isin(np.arange(episode.length), steps))

    return replace(
        episode,
        length=len(steps),
        cameras={name: Camera(partial(frames, one)) for name, one in episode.cameras.items()},
        arrays={key: values[steps] for key, values in episode.arrays.items()},
    )
