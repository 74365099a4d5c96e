"""From stores and settings to what a run trains on."""

import logging
import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from trackpolicy.datasets.action_space import ActionSpace
from trackpolicy.datasets.augment import Augmentation, ImagePoints
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.fields import ACTION, Fields, default_inputs, schemas_of
from trackpolicy.datasets.future_tracks import FutureTracks
from trackpolicy.datasets.normalize import Normalization
from trackpolicy.datasets.spec import DataSpec, Robot
from trackpolicy.datasets.splits import Split, SplitRule
from trackpolicy.datasets.statistics import cached_statistics
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.store.schema import Schema
from trackpolicy.datasets.windows import WindowDataset

log = logging.getLogger(__name__)

_RATE_TOLERANCE = 0.02


@dataclass(frozen=True)
class Ingredient:
    """One store of a mix."""

    store: EpisodeStore
    weight: float = 1.0
    aliases: dict[str, str] = field(default_factory=dict)  # stored names by the policy's
    tracks: FutureTracks | None = None


@dataclass(frozen=True)
class DataSettings:
    n_obs_steps: int = 2
    horizon: int = 16
    pad_before: int | None = None
    pad_after: int | None = None
    n_latency_steps: int = 0
    stride: int = 1
    fps: float | None = None  # the rate to thin every store to
    image_size: Any = None
    inputs: list[str] | None = None
    labels: list[str] = field(default_factory=list)  # arrays that only the loss reads
    image_points: dict[str, dict[str, Any]] = field(default_factory=dict)
    actions: dict[str, Any] = field(default_factory=dict)
    split: SplitRule = field(default_factory=SplitRule)
    normalization: Normalization = field(default_factory=Normalization)
    augmentation: Augmentation = field(default_factory=Augmentation)


class TrainingData:
    """The spec, the splits and the windows of a run. The first store is the policy's own robot."""

    def __init__(
        self,
        mix: list[Ingredient],
        settings: DataSettings,
        excluded: Collection[str] = (),
        resumed: tuple[DataSpec, list[Split]] | None = None,
    ) -> None:
        """`resumed` fixes the episodes and statistics, whatever the stores have gained since."""
        self.mix, self.settings = mix, settings
        for item in mix:
            if not len(item.store):
                raise InputError(f"The store {item.store.path} has no episodes to train on.")
            if not item.weight > 0:
                raise InputError(f"The weight of {item.store.path} must be positive.")
        if resumed:
            self.spec, self.splits = resumed
        else:
            kept = ([r for r in item.store.records if r.id not in excluded] for item in mix)
            self.splits = [settings.split.split(records) for records in kept]
            self.spec = self._describe()
        pairs = list(zip(mix, self.splits, strict=True))
        self.train = [self._windows(item, s.train, s.action_free) for item, s in pairs]
        self.val = [self._windows(item, split.val, ()) for item, split in pairs]
        for windows in self.train:
            if not len(windows):
                raise InputError(
                    f"No training episode of {windows.store.path} is long enough for a window. "
                    "Lower data.horizon, or raise data.pad_after."
                )
        if not resumed:
            statistics = [cached_statistics(windows, self.spec.actions) for windows in self.train]
            pairs_of_robots = zip(self.spec.robots, statistics, strict=True)
            robots = [Robot(robot.schema, fitted) for robot, fitted in pairs_of_robots]
            self.spec = replace(self.spec, robots=robots)

    def _describe(self) -> DataSpec:
        """The spec, but for its statistics."""
        settings = self.settings
        schemas = [schemas_of(item.store, item.aliases) for item in self.mix]
        every_schema = [schema for some in schemas for schema in some]
        inputs = settings.inputs or default_inputs(every_schema)
        if not inputs:
            raise InputError(
                "No camera or robot state was recognised. Name some with inputs=[...]."
            )
        keys = list(dict.fromkeys([*inputs, *settings.labels]))
        fields = Fields.of(every_schema, keys, settings.image_size)
        robots = [Robot(_merged(some, [*keys, ACTION]), {}) for some in schemas]
        if (action := robots[0].schema.arrays.get(ACTION)) is None:
            names = ", ".join(schemas[0][0].arrays) or "no arrays"
            raise InputError(
                f"The store {self.mix[0].store.path} has no `action` to learn; it has {names}. "
                "Name one with +data.aliases.action=KEY, or add the store to another's data.mix."
            )
        actions = ActionSpace.named(action.columns, **settings.actions)
        actions.check(fields.action_size, {k: s for k, s in fields.arrays.items() if k in inputs})
        if unknown := settings.normalization.per_key.keys() - {*keys, ACTION}:
            raise InputError(
                f"normalize.per_key names {min(unknown)!r}, which is not one of {keys}."
            )
        points = {k: ImagePoints(**p) for k, p in settings.image_points.items() if k in keys}
        for key in points:
            if fields.arrays.get(key, ())[-1:] != (2,):
                raise InputError(f"data.image_points names {key!r}, which is not (..., 2) points.")
        return DataSpec(
            fields=fields,
            inputs=list(inputs),
            robots=robots,
            n_obs_steps=settings.n_obs_steps,
            horizon=settings.horizon,
            n_latency_steps=settings.n_latency_steps,
            fps=self._rate(),
            actions=actions,
            normalization=settings.normalization,
            augmentation=settings.augmentation,
            image_points=points,
            track_horizon=max(item.tracks.horizon if item.tracks else 0 for item in self.mix),
        )

    def _rate(self) -> float | None:
        """Steps a second, as the policy sees them."""
        if self.settings.fps:
            return self.settings.fps / self.settings.stride
        rates = [rate for item in self.mix if (rate := _rate_of(item.store))]
        if rates and not _close(min(rates), max(rates)):
            raise InputError(
                f"The stores run at {', '.join(f'{rate:g}' for rate in rates)} steps a second. "
                "Set data.fps to a rate that divides them all."
            )
        return rates[0] / self.settings.stride if rates else None

    def _stride(self, store: EpisodeStore) -> int:
        if not (target := self.settings.fps):
            return self.settings.stride
        rate = _rate_of(store)
        if rate is None or not _close(round(rate / target) * target, rate):
            raise InputError(
                f"data.fps={target} does not divide the rate of {store.path} ({rate}). "
                "Choose one that does, or ingest with mapping.fps if the source states none."
            )
        return round(rate / target) * self.settings.stride

    def _windows(self, item: Ingredient, ids: list[str], hidden: Collection[str]) -> WindowDataset:
        settings = self.settings
        some = next((other.tracks for other in self.mix if other.tracks), None)
        return WindowDataset(
            item.store,
            settings.n_obs_steps,
            settings.horizon,
            pad_before=settings.pad_before,
            pad_after=settings.pad_after,
            n_latency_steps=settings.n_latency_steps,
            stride=self._stride(item.store),
            inputs=self.spec.fields,
            aliases=item.aliases,
            episodes=ids,
            action_free=hidden,
            tracks=item.tracks or (some and replace(some, name=None)),
        )


def _merged(schemas: list[Schema], keys: list[str]) -> Schema:
    """Each of `keys` as the first schema that has it describes it."""
    cameras = {k: c for s in reversed(schemas) for k, c in s.cameras.items() if k in keys}
    arrays = {k: a for s in reversed(schemas) for k, a in s.arrays.items() if k in keys}
    return Schema(cameras, arrays, timestamps=False, known_tracks=[])


def _rate_of(store: EpisodeStore) -> float | None:
    rates = sorted({record.fps for record in store.records if record.fps})
    if rates and rates[-1] > 1.25 * rates[0]:  # measured rates wander a little
        raise InputError(
            f"The episodes of {store.path} run at {rates[0]:g} to {rates[-1]:g} steps a second. "
            "Ingest each rate into a store of its own, and join them with data.mix and data.fps."
        )
    return rates[len(rates) // 2] if rates else None


def _close(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=_RATE_TOLERANCE)
