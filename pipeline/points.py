"""The points of a run, from `points=FILE` or `points=auto`."""

import json
import logging
import math
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import as_path, atomic_file, write_json
from trackpolicy.common.hashing import stable_hash
from trackpolicy.common.terminal import some
from trackpolicy.datasets.drawing import stacked
from trackpolicy.datasets.images import encode_png
from trackpolicy.datasets.spec.instructions import words_of
from trackpolicy.datasets.store import Episode, EpisodeStore
from trackpolicy.datasets.windows import WindowDataset
from trackpolicy.pipeline.source import DataSource, MixEntry
from trackpolicy.pipeline.targets import Target, build
from trackpolicy.points import Finder
from trackpolicy.points.auto import choose_clicks
from trackpolicy.points.clicks import Clicks, parse_clicks, read_clicks
from trackpolicy.points.finders.rigid import RigidFinder
from trackpolicy.points.finders.tapnext import TapNextFinder
from trackpolicy.points.learning import finder_name, learn_models, require_found, sample
from trackpolicy.points.model import OWN_FINDERS, PointModel, load_models, save_models
from trackpolicy.points.pictures import contact_sheet
from trackpolicy.points.track_set import EpisodeFinder, models_path, point_set_name
from trackpolicy.preprocess.manifest import departed
from trackpolicy.preprocess.trackers.tapnext import TapNext

log = logging.getLogger(__name__)

_REPORTED = 200  # episodes, at most
_TASKS, _SHOWN = 12, 3  # at most, and the fewest episodes to each on average

Owners = dict[tuple[str, str], list[str]]  # by camera and name, the words of a point's instruction


@dataclass(frozen=True)
class PointsConfig:
    points: Any  # None, a file of clicks, its content, or "auto"
    finder: Target
    rigid_points: bool
    tracker: Target
    inputs: list[str] | str | None
    data_source: DataSource

    def build_finder(self) -> Finder:
        """`rigid_points=true` and `tracker=tapnext` each take the default one's place."""
        if not isinstance(finder := build(self.finder), Finder):
            raise InputError(f"{self.finder['_target_']} must subclass trackpolicy.points.Finder.")
        is_own = finder_name(finder).startswith(OWN_FINDERS)
        chosen: dict[str, Finder] = {} if is_own else {"finder=": finder}
        if self.rigid_points:
            chosen["rigid_points=true"] = RigidFinder()
        if self.tracker["_target_"] == f"{TapNext.__module__}.TapNext":
            chosen["tracker=tapnext"] = TapNextFinder(**vars(build(self.tracker)))
        if len(chosen) > 1:
            raise InputError(f"{' and '.join(chosen)} both find the points. Choose one.")
        return next(iter(chosen.values()), finder)


def learn_points(config: PointsConfig) -> str:
    """Learn how the points look, unless the store knows already. Returns their set's name."""
    store, finder = EpisodeStore(config.data_source.store), config.build_finder()
    name, clicks = _identify(config, store, finder)
    if not (path := models_path(store.path, name)).exists():
        log.info("Learning how the points look, which can take a few minutes")
        samples = (sample(ids, clicks or []) for ids in _training_tasks(config, store))
        tasks = [[_episode(store, each) for each in ids] for ids in samples]
        episodes = [episode for own in tasks for episode in own]
        is_by_instruction = not clicks and len(tasks) > 1
        clicks = clicks or choose_clicks(tasks, _cameras(config, store))
        models = learn_models(finder, clicks, episodes, partial(_episode, store))
        require_found(models, episodes, finder.device, store.path)
        told = {each.id: each.instruction or "" for each in episodes if is_by_instruction}
        chosen = {"frames": [each._asdict() for each in clicks], "chosen_for": told}
        write_json(path.with_suffix(".json"), chosen)
        save_models(path, models)
    log.info("Points: %s", path.with_suffix(".json"))
    for entry in config.data_source.stores[1:]:
        (own_name, own), other = point_set(config, name, entry), EpisodeStore(entry.store)
        if own_name not in other.track_sets:
            episodes = [_episode(other, each) for each in sample(_ids(other), [])]
            require_found(own.models, episodes, finder.device, other.path)
    return name


def learned_name(config: PointsConfig) -> str:
    """What `learn_points` has returned."""
    return _identify(config, EpisodeStore(config.data_source.store), config.build_finder())[0]


def point_models(config: PointsConfig, name: str) -> dict[str, PointModel]:
    """By the policy's name for each camera."""
    first = config.data_source.stores[0]
    models = load_models(models_path(first.store, name), [finder_name(config.build_finder())])
    aliases = {stored: alias for alias, stored in first.aliases.items()}
    return {aliases.get(camera, camera): model for camera, model in models.items()}


def point_owners(config: PointsConfig, name: str) -> Owners:
    """Of those that `points=auto` has chosen for one instruction. A click serves them all."""
    first = config.data_source.stores[0]
    if config.points != "auto":
        return {}
    chosen = json.loads(models_path(first.store, name).with_suffix(".json").read_bytes())
    aliases = {stored: alias for alias, stored in first.aliases.items()}
    return {
        (aliases.get(frame["camera"], frame["camera"]), point): words_of(instruction)
        for frame in chosen["frames"]
        if (instruction := chosen.get("chosen_for", {}).get(frame["episode"])) is not None
        for point in frame["points"]
    }


def point_set(config: PointsConfig, name: str, entry: MixEntry) -> tuple[str, EpisodeFinder]:
    """The points' track set in one store of the mix: its name there, and what makes it."""
    models = {entry.aliases.get(c, c): model for c, model in point_models(config, name).items()}
    finder = EpisodeFinder(models, config.build_finder().device)
    if entry == config.data_source.stores[0]:
        return name, finder
    # This store may have learned points of its own from the same choice.
    return f"{name}-{stable_hash(finder.settings())[:8]}", finder


def report_points(windows: WindowDataset, file: Path) -> None:
    """Say how often each found point is seen in the training episodes, and draw them in `file`."""
    records, sheets = windows.records[:: math.ceil(len(windows.records) / _REPORTED)], []
    for points in (points for points, _ in windows.points.values() if points.names):
        camera, name = windows.stored_name(points.camera), str(points.track_set)
        if episodes := [e for e in map(windows.store.episode, records) if camera in e.cameras]:
            visible = {each.id: each.tracks(camera, name).visible for each in episodes}
            tasks = _tasks(windows.store, [*visible])
            seen = np.vstack([*visible.values()]).mean(axis=0)
            shares = (f"{n} {share:.0%}" for n, share in zip(points.names, seen, strict=True))
            log.info("Frames of %s that show each point: %s", points.camera, ", ".join(shares))
            for number, point in enumerate(points.names):
                shows = {each: own[:, number].any() for each, own in visible.items()}
                # With several instructions, a point may have no place in the scene of some.
                placed = [
                    ids
                    for ids in tasks
                    if len(tasks) == 1 or 2 * sum(shows[i] for i in ids) > len(ids)
                ]
                if without := [each for ids in placed for each in ids if not shows[each]]:
                    log.warning(
                        f"{point!r} is never seen by {points.camera} in {some(without)}, and the "
                        "policy is told so. If it does show, click it there with `trackpolicy "
                        "annotate`."
                    )
            sheets.append(contact_sheet(episodes, camera, name))
    if sheets:
        with atomic_file(file) as draft:
            draft.write_bytes(encode_png(stacked(sheets)))
        log.info("Their first and hardest frames: %s", file)


def _identify(
    config: PointsConfig, store: EpisodeStore, finder: Finder
) -> tuple[str, list[Clicks] | None]:
    if not len(store):
        raise InputError(f"The store {store.path} has no episodes to find points in.")
    if config.points == "auto":
        if config.rigid_points:
            raise InputError("rigid_points=true needs clicks on the object. Give points=FILE.")
        return point_set_name(store.path, _cameras(config, store), finder), None
    episodes = _ids(store), partial(_episode, store)
    if isinstance(config.points, str):
        clicks = read_clicks(as_path(config.points), *episodes, store.excluded)
    else:
        clicks = parse_clicks(config.points, *episodes, "`points`", excluded=store.excluded)
    return point_set_name(store.path, clicks, finder), clicks


def _training_tasks(config: PointsConfig, store: EpisodeStore) -> list[list[str]]:
    source = config.data_source
    unused = {*source.excluded(), *departed(store.path)}
    return _tasks(store, source.data.split.split(store, unused).train)


def _tasks(store: EpisodeStore, ids: list[str]) -> list[list[str]]:
    """By instruction, unless they have too many for each to be shown several times."""
    tasks = defaultdict(list)
    for name in ids:
        tasks[*words_of(store.index.records[name].instruction or "")].append(name)
    return [*tasks.values()] if len(tasks) <= min(_TASKS, len(ids) / _SHOWN) else [ids]


def _cameras(config: PointsConfig, store: EpisodeStore) -> list[str]:
    """Those among the inputs, under their stored names."""
    inputs = [config.inputs] if isinstance(config.inputs, str) else config.inputs
    stored = [config.data_source.data.aliases.get(key, key) for key in inputs or ()]
    return [camera for camera in store[0].cameras if not stored or camera in stored]


def _ids(store: EpisodeStore) -> list[str]:
    return [record.id for record in store.records]


def _episode(store: EpisodeStore, episode_id: str) -> Episode:
    return store.episode(store.index.records[episode_id])
