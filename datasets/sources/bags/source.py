"""Each recording is an episode, whose topics become cameras and arrays on one clock."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.names import natural_key
from trackpolicy.datasets import guards
from trackpolicy.datasets.limits import as_rate, check_array_size
from trackpolicy.datasets.sources.bags.clock import latest, ticks
from trackpolicy.datasets.sources.bags.files import Bag
from trackpolicy.datasets.sources.bags.pictures import Picture, pictures
from trackpolicy.datasets.sources.bags.topics import COMMAND, Topic, calibration
from trackpolicy.datasets.sources.base import Camera, EpisodeRef, SourceEpisode, file_stamp
from trackpolicy.datasets.sources.file_source import FileSource
from trackpolicy.datasets.sources.mirror import fetched
from trackpolicy.datasets.sources.search import split_of
from trackpolicy.datasets.sources.video_cameras import count_repeats

_OF_ROS = re.compile(
    r"(^|/)(tf|tf_static|rosout|rosout_agg|clock|diagnostics|parameter_events)$|^events/"
)
_INSTRUCTION = re.compile(r"instruction|task|prompt|language")
_STALE_SECONDS, _STALE_PERIODS = 0.5, 3  # a message that is older than both leaves a gap
_LATE_SECONDS = 1.0
_RARE = 0.1  # messages to a step


class BagSource(FileSource):
    """An id is the path of a file, or of a ROS 2 bag's folder. `ignore` lists topics.

    Each step takes the last message of every topic that the recorder had received by then.
    """

    format = "bags"
    suffixes = (".mcap", ".bag", ".db3", ".db3.zstd", ".mcap.zstd")

    def __init__(
        self, path: Path, step_rate: float | None = None, ignore: Sequence[str] = ()
    ) -> None:
        self._step_rate = None if step_rate is None else as_rate(step_rate, "step_rate")
        super().__init__(path, ignore, step_rate=self._step_rate)
        self._root = path.parent if _is_ros2_folder(path) else self._root
        self._surveyed: dict[tuple[Path, str], tuple[Bag, dict[str, Topic]]] = {}

    def episodes(self) -> list[EpisodeRef]:
        bags: dict[Path, list[Path]] = {}
        for file in self._files():
            is_part = file != self.path and _is_ros2_folder(file.parent)
            bags.setdefault(file.parent if is_part else file, []).append(file)
        names = {bag: bag.relative_to(self._root).as_posix() for bag in bags}
        return [EpisodeRef(names[bag], file_stamp(*files)) for bag, files in bags.items()]

    def load(self, episode_id: str) -> SourceEpisode:
        bag, topics = self._survey(guards.path_within(self._root, episode_id))
        # A topic with one message is a fact about the recording, and no stream.
        shown = {
            n: _first(bag, n) for n, t in topics.items() if t.has_pictures and len(t.times) > 1
        }
        streams = {name: np.array(topics[name].times[first:]) for name, (first, _) in shown.items()}
        for name, topic in topics.items():
            if topic.columns and len(topic.times) > 1:
                begun = max(rows[0][0] for own in topic.columns.values() for rows in own.values())
                streams[name] = np.array([time for time in topic.times if time >= begun])
        steps = self._steps(bag, streams, [*shown] or [*streams])
        seconds = (steps - steps[0]) / 1e9
        episode = SourceEpisode(
            len(steps), timestamps=seconds, split=split_of(episode_id.split("/")[:-1])
        )
        episode.fps = self._step_rate or round((len(steps) - 1) / seconds[-1], 1)
        episode.metadata["topics"] = {name: topic.facts() for name, topic in topics.items()}
        for name, topic in topics.items():
            if name in streams:
                self._check_gaps(bag, name, streams[name], steps, is_camera=name in shown)
            if name in shown:
                self._add_pictures(
                    episode, bag, name, latest(np.array(topic.times), steps), shown[name][1]
                )
            else:
                self._add_values(episode, name, topic, steps)
        if bag.is_cut_off:
            episode.metadata["cut_off"] = True
            self._warnings.warn(f"{bag.path} was cut off. Its first {seconds[-1]:.1f} s are read.")
        return episode

    def _survey(self, path: Path) -> tuple[Bag, dict[str, Topic]]:
        """The last one is kept, since a new store tries an episode before it reads it for good."""
        bag, topics = Bag(path), dict[str, Topic]()
        key = path, file_stamp(*sorted(path.iterdir()) if path.is_dir() else [path])
        if (known := self._surveyed.get(key)) is not None:
            return known
        for each in bag.messages():
            if not (_OF_ROS.search(each.topic) or self._is_unwanted(each.topic)):
                with _about(bag, each.topic):
                    topics.setdefault(each.topic, Topic(each.kind)).add(each)
        self._surveyed = {key: (bag, topics)}
        return bag, topics

    def _is_unwanted(self, topic: str) -> bool:
        return self._is_ignored(topic) or self._is_ignored(f"/{topic}")

    def _steps(self, bag: Bag, streams: dict[str, np.ndarray], leaders: list[str]) -> np.ndarray:
        if not (leaders := [name for name in leaders if len(streams[name]) > 1]):
            raise InputError(f"{bag.path} has no topic with several images or numbers.")
        steps, last = (
            ticks(streams, leaders, self._step_rate),
            max(streams, key=lambda n: streams[n][0]),
        )
        first = min(leaders, key=lambda name: streams[name][-1])
        lost = {
            f"/{last} begins": streams[last][0] - min(streams[name][0] for name in leaders),
            f"/{first} ends": max(streams[name][-1] for name in leaders) - streams[first][-1],
        }
        what, span = max(lost.items(), key=lambda pair: pair[1])
        told = (
            f"In {bag.path}, {what} {span / 1e9:.1f} s apart from the other topics, and only the "
            "time that all of them cover is read. To do without it, list it in +reader.ignore."
        )
        if len(steps) < 2 or span > steps[-1] - steps[0]:
            raise InputError(f"Too little of the recording is left. {told}")
        if span > _LATE_SECONDS * 1e9:
            self._warnings.note(what, told)
        return steps

    def _check_gaps(
        self, bag: Bag, name: str, times: np.ndarray, steps: np.ndarray, is_camera: bool
    ) -> None:
        """Commands and rare messages may be sent only when they change. A sensor's may not."""
        ages = (steps - times[latest(times, steps)]) / 1e9
        period = np.median(np.diff(times)) / 1e9 if len(times) > 1 else 0
        if ages.max() > max(_STALE_SECONDS, _STALE_PERIODS * period):
            when = (steps[ages.argmax()] - steps[0]) / 1e9
            gap = f"In {bag.path}, /{name} has been silent for {ages.max():.1f} s at {when:.1f} s."
            if is_camera or not (COMMAND.search(name) or len(times) < _RARE * len(steps)):
                raise InputError(f"{gap} Exclude the episode, or list the topic in +reader.ignore.")
            self._warnings.note(("gap", name), f"{gap} Its last value holds, there and elsewhere.")

    def _add_pictures(
        self, episode: SourceEpisode, bag: Bag, name: str, numbers: np.ndarray, first: Picture
    ) -> None:
        origin = f"/{name} of {bag.path}"
        count_repeats(episode, name, numbers, origin, self._warnings)
        read = partial(_pictures_at, bag, name, numbers)
        if isinstance(first, bytes) or first.dtype == np.uint8:
            episode.cameras[name] = Camera(read)
        else:
            check_array_size((len(numbers), *first.shape), first.itemsize, origin)
            episode.arrays[name] = np.fromiter(read(), (first.dtype, first.shape), len(numbers))

    def _add_values(
        self, episode: SourceEpisode, name: str, topic: Topic, steps: np.ndarray
    ) -> None:
        if topic.kind.endswith("/CameraInfo"):
            episode.metadata.setdefault("camera_info", {})[name] = calibration(topic.last)
        elif topic.last and _INSTRUCTION.search(name):
            episode.instruction = topic.last.data
        elif topic.last:
            episode.metadata[name] = topic.last.data
        elif not topic.columns:
            self._warnings.warn(f"/{name} is left out, as a {topic.kind} has no fixed numbers.")
        for key, columns in topic.columns.items():
            if len(topic.times) == 1:
                episode.metadata[key] = {
                    column: float(rows[0][1]) for column, rows in columns.items()
                }
                continue
            # Publishers order their joints as they like, and not alike in every recording.
            names = (
                sorted(columns, key=natural_key)
                if topic.kind.endswith("/JointState")
                else [*columns]
            )
            pairs = (map(np.array, zip(*columns[column], strict=True)) for column in names)
            values = [own[latest(times, steps)] for times, own in pairs]
            episode.arrays[key], episode.columns[key] = np.array(values, np.float32).T, names


def _is_ros2_folder(path: Path) -> bool:
    file = path / "metadata.yaml"
    return file.is_file() and b"rosbag2_bagfile_information" in fetched(file).read_bytes()


@contextmanager
def _about(bag: Bag, topic: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        fix = f"To do without the topic, give '+reader.ignore=[{topic}]'."
        raise InputError(f"/{topic} of {bag.path} cannot be read. {error} {fix}") from error


def _first(bag: Bag, topic: str) -> tuple[int, Picture]:
    """The first picture, and the number of its message."""
    with _about(bag, topic):
        for found in pictures(bag.messages(topic), range(2**62)):
            return found
        raise InputError("Its video has no keyframe.")


def _pictures_at(bag: Bag, topic: str, numbers: np.ndarray) -> Iterator[Picture]:
    counts = Counter(numbers.tolist())
    with _about(bag, topic):
        found = pictures(bag.messages(topic), counts)
        for wanted, count in counts.items():
            number, picture = next(found, (None, b""))
            if number != wanted:
                raise InputError(f"Its message {wanted} gives no frame, or not in its turn.")
            yield from [picture] * count
