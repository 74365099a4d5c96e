"""Freeing a store's space. Every step leaves a whole store, so a kill loses nothing."""

import json
import shutil
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path
from urllib.parse import unquote

from trackpolicy.common.errors import InputError
from trackpolicy.common.names import escape, suggest
from trackpolicy.datasets.store import Episode, EpisodeStore
from trackpolicy.datasets.store.copies import without_frames
from trackpolicy.datasets.store.index import FORGOTTEN, SKIPPED, STORED, Index, Record, read_part
from trackpolicy.datasets.store.lock import StoreLock
from trackpolicy.datasets.store.part import Part
from trackpolicy.datasets.store.part_writer import PartDraft
from trackpolicy.datasets.store.track_sets import EpisodeTracks, write_track_set
from trackpolicy.datasets.store.writer import StoreWriter


class GarbageCollector:
    """What could go from the store at `path`, which nobody else may open meanwhile."""

    def __init__(
        self, path: Path, lease: StoreLock, track_sets: Collection[str] = (), departed: bool = False
    ) -> None:
        self._store = store = EpisodeStore(path, with_excluded=True, lease=lease)
        self.path, self._sets = store.path, [*dict.fromkeys(track_sets)]
        for name in {*track_sets} - store.track_sets.keys():
            raise InputError(f"No tracker made a set {name!r}. {suggest(name, store.track_sets)}")
        self._leaving = {*self._departed()} if departed else set()
        self._users: dict[str, dict[int, list[Record]]] = defaultdict(lambda: defaultdict(list))
        for record in store.index.records.values():
            if record.part and record.reason != FORGOTTEN and record.id not in self._leaving:
                self._users[record.part][record.start].append(record)
        self._unused = {}  # the share of each part that has unused rows
        for name, (_, rows) in store.index.parts.items():
            if (used := sum(users[0].length for users in self._users[name].values())) < rows:
                self._unused[name] = 1 - used / rows

    def usage(self) -> Counter[str]:
        """Bytes by what they hold."""
        sizes = Counter[str]()
        for file in filter(Path.is_file, self.path.rglob("*")):
            match file.relative_to(self.path).parts:
                case ("parts", _, "cameras", name, _, *_):
                    what = f"camera {unquote(name)}"
                case ("parts", _, "tracks", name, _, *_):
                    what = f"tracks {unquote(name.partition('@')[0])}"
                case ("parts", _, "arrays", *_):
                    what = "arrays"
                case ("reports" | "staging" as folder, *_):
                    what = f"{folder}/"
                case _:
                    what = "records"
            sizes[what] += file.stat().st_size
        return sizes

    def garbage(self) -> dict[str, int]:
        """The bytes that `run` frees, by what they are. No file counts twice."""
        counted: set[Path] = set()

        def size(*folders: Path) -> int:
            files = {file for folder in folders for file in folder.rglob("*") if file.is_file()}
            files -= counted
            counted.update(files)
            return sum(file.stat().st_size for file in files)

        sizes = {
            f"tracks {name}, with previews": size(*self._set_folders(name)) for name in self._sets
        }
        sizes["drafts"] = size(*self._drafts())
        copies = 0.0
        for name, share in self._unused.items():
            folder = self.path / "parts" / name
            if self._users[name]:  # frames differ in size, unlike the rows of arrays
                size(folder / "cameras")
                copies += self._unused_frame_bytes(name)
            copies += share * size(folder)
        departed = f" and {len(self._leaving)} departed episodes" if self._leaving else ""
        sizes[f"superseded copies{departed}"] = round(copies)
        return {what: size for what, size in sizes.items() if size}

    def run(self) -> None:
        writer = StoreWriter(self.path)
        for name in self._sets:
            self._discard(writer, *self._set_folders(name))
        # Wholly unused parts go first: one may be a killed run's copy of a part that is due.
        for name in sorted(self._unused, key=lambda name: bool(self._users[name])):
            moved = self._repack(writer, self._store.part(name)) if self._users[name] else {}
            held = [record for record in self._store.index.records.values() if record.part == name]
            writer.commit_records([_note(record, moved.get(record.id)) for record in held])
            # The index first, or it would name a part that is missing.
            self._discard(writer, *self.path.glob("index"), self.path / "parts" / name)
        for draft in self._drafts():
            shutil.rmtree(draft)
        Index.load(self.path).save(self.path)

    def _repack(self, writer: StoreWriter, old: Part) -> dict[str, Record]:
        """Commit a part of the copies that are in use. Returns each user's new one, by id."""
        users = self._users[old.path.name]
        copies = [record for record in read_part(old.path)[2] if record.start in users]
        sets = [name for name in self._store.track_sets if name not in self._sets]
        episodes = [Episode(record, old, sets) for record in copies]
        with writer.draft() as folder:
            draft = PartDraft(folder / "part", old.schema)
            for record, episode in zip(copies, episodes, strict=True):
                episode.verify()
                rows = range(record.start, record.start + record.length)
                for camera, frames in draft.frames.items():
                    frames.extend(map(old.camera(camera).delimited, rows))
                draft.accept(record, without_frames(record, old))
            for name in sets:
                pairs = zip(draft.records, episodes, strict=True)
                if tracked := [(r.start, e) for r, e in pairs if name in e.track_sets]:
                    compact = any(old.path.glob(f"tracks/{escape(name)}/*/blocks"))
                    tracks = ((start, _tracks(episode, name)) for start, episode in tracked)
                    target = draft.path / "tracks" / escape(name)
                    write_track_set(target, tracks, self._store.track_sets[name], compact)
            writer.commit_part(draft)
        pairs_ = zip(copies, draft.records, strict=True)
        return {user.id: new for copy, new in pairs_ for user in users[copy.start]}

    def _departed(self) -> list[str]:
        try:
            ids = json.loads((self.path / "reports/manifest.json").read_bytes())["gone_from_source"]
        except (OSError, ValueError, KeyError) as error:
            raise InputError(
                f"{self.path} does not know what its source lacks ({error}). Prepare it first."
            ) from error
        records = self._store.index.records
        return [name for name in ids if name in records and records[name].outcome == STORED]

    def _unused_frame_bytes(self, name: str) -> int:
        part, users = self._store.part(name), self._users[name]
        used = {
            row for start, (user, *_) in users.items() for row in range(start, start + user.length)
        }
        unused = [row for row in range(self._store.index.parts[name][1]) if row not in used]
        cameras = map(part.camera, part.schema.cameras)
        return sum(len(camera.encoded(row)[0]) for camera in cameras for row in unused)

    def _set_folders(self, name: str) -> list[Path]:
        """All that belongs to a track set, in the order in which it can go."""
        found = self.path.glob("parts/*/tracks/*")
        own = [folder for folder in found if folder.name.partition("@")[0] == escape(name)]
        # The last attempt first, since a reader stops at the first that is missing.
        own.sort(key=lambda folder: -int(folder.name.partition("@")[2] or 0))
        others = (
            f"staging/tracks+*+{escape(name)}",
            f"reports/previews/{name}",
            f"track_sets/{escape(name)}",
        )
        return [*own, *(folder for pattern in others for folder in self.path.glob(pattern))]

    def _drafts(self) -> list[Path]:
        """Not the tracks that wait for the rest of their part, with which a preparation resumes."""
        waiting = self.path.glob("staging/tracks+*")
        stale = [folder for folder in waiting if folder.name.split("+")[1] in self._unused]
        return [*self.path.glob("staging/draft+*"), *stale]

    def _discard(self, writer: StoreWriter, *folders: Path) -> None:
        """A rename takes each away at once."""
        with writer.draft() as bin_:
            for number, folder in enumerate(folders):
                folder.rename(bin_ / str(number))


def _note(record: Record, copy: Record | None) -> Record:
    record = record._replace(generation=record.generation + 1)
    if copy:
        return record._replace(part=copy.part, start=copy.start)
    return Record(record.id, record.position, "", record.generation, SKIPPED, FORGOTTEN)


def _tracks(episode: Episode, name: str) -> EpisodeTracks:
    cameras = {camera: episode.segments(camera, name) for camera in episode.cameras}
    tracked = {camera: segments for camera, segments in cameras.items() if segments}
    return EpisodeTracks(tracked, episode.track_metrics(name))
