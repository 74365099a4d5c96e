"""Learning the clicked points in the background, with results all along the way."""

import threading
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, cast

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.recording import Recording
from trackpolicy.points import Finder, Points
from trackpolicy.points.clicks import Clicks
from trackpolicy.points.learning import draft_models, sample
from trackpolicy.tools.recordings import Recordings

_SHOWN = 24  # episodes in which the points are looked for
_LEARNING = 0.8  # the share of the progress bar

News = dict[str, Any]


class Search:
    """One at a time. It opens the data for itself, since readers are not made for threads."""

    def __init__(self, open_data: Callable[[], Recordings], finder: Finder) -> None:
        self._open_data, self._finder = cache(open_data), finder
        self._news: News = {"version": 0, "running": False, "results": [], "failures": []}
        self._thread: threading.Thread | None = None

    def start(self, frames: Any, clicks: list[Clicks]) -> None:
        """`frames` tell the page what the results are of."""
        if self._news.get("frames") == frames and not self._news["error"]:
            return
        news = {"frames": frames, "running": True, "share": 0, "stage": "Starting…", "error": None}
        self._news = self._news | news
        self._thread = threading.Thread(target=self._run, args=(self._thread, self._news, clicks))
        self._thread.start()

    def stop(self) -> None:
        self._news = dict(self._news)
        if self._thread:
            self._thread.join()

    def news(self, since: str) -> News:
        """Without the results, if they are those of version `since`."""
        news = dict(self._news)
        return {k: v for k, v in news.items() if k != "results" or since != str(news["version"])}

    def _run(self, earlier: threading.Thread | None, news: News, clicks: list[Clicks]) -> None:
        """It ends once its `news` have been replaced."""
        if earlier:
            earlier.join()
        try:
            for change in self._steps(clicks):
                if news is not self._news:
                    return
                news.update(change | {"version": news["version"] + 1})
        except Exception as error:
            news["error"] = str(error)
            if not isinstance(error, InputError):
                raise
        finally:
            news["running"] = False

    def _steps(self, clicks: list[Clicks]) -> Iterator[News]:
        data, failures = self._open_data(), dict[str, str]()
        cameras, episodes = {each.camera for each in clicks}, []
        firsts: dict[tuple[Recording, str], np.ndarray] = {}
        for name in sample(data.ids, clicks, _SHOWN):
            try:
                episode = cast(Recording, _Forgiving(data.load(name), failures))
                own = [camera for camera in episode.cameras if camera in cameras]
                firsts |= {(episode, camera): episode.frames(camera, [0])[0] for camera in own}
                episodes.append(episode)
            except InputError as error:
                failures[name] = str(error)
        results: dict[tuple[Recording, str], dict[str, Any]] = {}

        def news(share: float, stage: str) -> News:
            found = sorted(results.values(), key=lambda result: result["confidence"])
            failed = [f"{name} cannot be read to its end. {why}" for name, why in failures.items()]
            return {"share": share, "stage": stage, "results": found, "failures": failed}

        by_id = {each.id: each for each in episodes}
        examples = [by_id[name] for name in sample([*by_id], clicks)]
        for share, models in draft_models(self._finder, clicks, examples, data.load):
            for (episode, camera), frame in firsts.items():
                if camera in models:
                    points = Points.stack([models[camera].follow()(frame)])
                    results[episode, camera] = _result(episode, camera, points)
            yield news(_LEARNING * share, "Learning. Until it ends, only first frames are shown.")
        for number, (episode, camera) in enumerate(firsts, 1):
            results[episode, camera] = _result(
                episode, camera, models[camera].find(episode, camera)
            )
            yield news(
                _LEARNING + (1 - _LEARNING) * number / len(firsts), "Following the episodes…"
            )


class _Forgiving:
    """An episode whose frames end where they are damaged, which `failures` then tells."""

    def __init__(self, episode: Recording, failures: dict[str, str]) -> None:
        self._episode, self._failures = episode, failures

    def __getattr__(self, name: str) -> Any:
        return getattr(self._episode, name)

    def __len__(self) -> int:
        return len(self._episode)

    def stream(self, camera: str, steps: Any = None) -> Iterator[np.ndarray]:
        yield self._episode.frames(camera, [0])[0]
        try:
            yield from self._episode.stream(camera, (steps or range(len(self)))[1:])
        except InputError as error:
            self._failures[self._episode.id] = str(error)


def _result(episode: Recording, camera: str, points: Points) -> dict[str, Any]:
    confidence, seen = points.confidence, points.visible.any(axis=0)
    return {
        "episode": episode.id,
        "camera": camera,
        "size": episode.frame_size(camera),
        "names": points.names,
        "xy": points.xy.astype(float).round(2).tolist(),
        "visible": points.visible.tolist(),
        "unseen": [name for name, is_seen in zip(points, seen, strict=True) if not is_seen],
        # A policy leans most on the start, when nothing has been seen before.
        "confidence": float(min(confidence[0].min(), confidence.mean(axis=0).min())),
        "worst_step": int(confidence.min(axis=1).argmin()),
    }
