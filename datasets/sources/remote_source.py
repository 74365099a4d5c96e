"""A data set at a URL, read by the reader of its format from a mirror."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.marker import is_store
from trackpolicy.datasets.sources.base import EpisodeRef, Source, SourceEpisode
from trackpolicy.datasets.sources.mirror import fetched, open_mirror


class RemoteSource(Source):
    def __init__(self, url: str, open_local: Callable[[Path], Source]) -> None:
        self.url, self._mirror = url.rstrip("/"), open_mirror(url)
        root = fetched(self._mirror.root)  # every episode needs a source that is one file
        for path in self._mirror.files:  # so that a store is told from a source
            if path.parts[-2:] == ("ingest", "zarr.json"):
                fetched(path.parents[1] / "zarr.json")
        if is_store(root):
            raise InputError(f"{url} is a trackpolicy store. Copy it, and give the copy as store=.")
        with self._mirror.checked():
            self.source = open_local(root)
        self.format = self.source.format

    def episodes(self) -> list[EpisodeRef]:
        with self._mirror.checked():
            return self.source.episodes()

    def load(self, episode_id: str) -> SourceEpisode:
        with self._mirror.checked():
            return self.source.load(episode_id)

    def settings(self) -> dict[str, Any]:
        return self.source.settings()

    def action_shift(self, episode_id: str | None = None) -> int:
        with self._mirror.checked():
            return self.source.action_shift(episode_id)
