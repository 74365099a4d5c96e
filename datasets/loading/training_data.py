"""From stores and settings to what a run trains on."""

import logging
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from trackpolicy.common.errors import InputError
from trackpolicy.common.hashing import stable_hash
from trackpolicy.common.terminal import some
from trackpolicy.datasets.loading.inputs import (
    UNREAD_PICTURES,
    default_inputs,
    require_one_layout,
    state_keys,
    vectors_of,
)
from trackpolicy.datasets.loading.memory import require_memory
from trackpolicy.datasets.loading.rates import policy_rate, stride_of
from trackpolicy.datasets.loading.settings import DataSettings
from trackpolicy.datasets.loading.splits import Split
from trackpolicy.datasets.loading.statistics import (
    cached_statistics,
    found_statistics,
    require_finite,
)
from trackpolicy.datasets.loading.survey import Survey
from trackpolicy.datasets.loading.synthesis import Synthesize
from trackpolicy.datasets.spec.actions import ActionSpace
from trackpolicy.datasets.spec.data_spec import DataSpec, Embodiment
from trackpolicy.datasets.spec.fields import ACTION, Fields
from trackpolicy.datasets.spec.image_points import ImagePoints, frame_statistics
from trackpolicy.datasets.spec.schema import ArraySchema, Schema
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.store.format import recorded_ingest
from trackpolicy.datasets.windows.dataset import Labels, WindowDataset, schemas_of
from trackpolicy.datasets.windows.future_tracks import FutureTracks

log = logging.getLogger(__name__)

_SAMPLED = 8  # episodes from which the default inputs are judged


@dataclass(frozen=True)
class WeightedStore:
    """One store of a mix."""

    store: EpisodeStore
    weight: float = 1.0
    aliases: dict[str, str] = field(default_factory=dict)  # stored names by the policy's
    tracks: FutureTracks | None = None
    departed: Collection[str] = ()  # ids that have left its source
    point_set: str | None = None  # its name for the track set of the found points


class TrainingData:
    """The spec, the splits and the windows of a run. The first store is the policy's own robot."""

    def __init__(
        self,
        mix: list[WeightedStore],
        settings: DataSettings,
        excluded: Collection[str] = (),
        resumed: tuple[DataSpec, list[Split]] | None = None,
    ) -> None:
        """`resumed` fixes the episodes and statistics, whatever the stores have gained since."""
        self.mix, self.settings, self._excluded = mix, settings, excluded
        self.synthesizer: Synthesize | None = None  # in place of those of `settings.synthesis`
        self.left_out: dict[str, str] = {}  # reasons by key, where the inputs are the default ones
        for item in mix:
            if not len(item.store):
                raise InputError(f"The store {item.store.path} has no episodes to train on.")
            if not item.weight > 0:
                raise InputError(f"The weight of {item.store.path} must be positive.")
        if resumed:
            self.spec, self.splits = resumed
        else:
            self.splits = self.fresh_splits()
            self.spec = self._describe()
        require_memory(self.spec, settings)
        stores = list(zip(mix, self.spec.embodiments, self.splits, strict=True))
        self.train = [self._windows(i, r, self._useful(s), s) for i, r, s in stores]
        self.val = [self._windows(item, robot, split.val, split) for item, robot, split in stores]
        for windows in self.train:
            if not len(windows):
                raise InputError(
                    f"No training episode of {windows.store.path} is long enough for a window. "
                    "Lower data.horizon, or raise data.pad_after."
                )
        if not resumed and not settings.video_only:
            for item, _, split in stores:
                keys = [item.aliases.get(key, key) for key in (ACTION, *self.spec.fields.arrays)]
                require_one_layout(item.store, [*split.train, *split.val], keys)
            surveyed = zip(self.train, self.surveys, strict=True)
            suspect = [windows for windows, survey in surveyed if survey and not survey.is_finite]
            for windows in (*suspect, *self.val):  # the statistics see to the others
                require_finite(windows)
            self.spec = self._with_actions(self.spec)
            for embodiment, windows in zip(self.spec.embodiments, self.train, strict=True):
                figures = cached_statistics(windows, self.spec.actions, embodiment)
                embodiment.statistics.update(figures)
                embodiment.statistics.update(found_statistics(windows))

    def leave_out(self, ids: Collection[str]) -> None:
        """Draw no more training windows from these episodes of the first store."""
        kept = [record.id for record in self.train[0].records if record.id not in ids]
        self.train[0] = self._windows(self.mix[0], self.spec.embodiments[0], kept, self.splits[0])

    def add_labels(self, labels: Mapping[str, Labels]) -> None:
        """Train on these episodes of the first store too. The limits stay the demonstrations'."""
        self.surveys  # noqa: B018
        split, robot = self.splits[0], self.spec.embodiments[0]
        ids = [name for name in split.train if name in labels or name not in split.action_free]
        self.train[0] = self._windows(self.mix[0], robot, ids, split, labels)

    def fresh_splits(self) -> list[Split]:
        """Those that a run would have if it began now."""
        rule = self.settings.split
        return [rule.split(item.store, self._unused(item)) for item in self.mix]

    def content(self) -> str:
        """Identifies the frames and arrays of the run's episodes, wherever the stores now lie."""
        return stable_hash(
            [
                [r.digest for n, r in enumerate(windows.records) if n not in windows.labels]
                for windows in self.train + self.val
            ]
        )

    @cached_property
    def surveys(self) -> list[Survey | None]:
        """For each store."""
        surveys = []
        for windows in self.train:
            others = windows.store.index.records.keys() - {record.id for record in windows.records}
            schemas = reversed(schemas_of(windows.store, windows.aliases, others))
            arrays = {key: array for schema in schemas for key, array in schema.arrays.items()}
            surveys.append(Survey.of(windows, arrays, self.spec.inputs))
        return surveys

    def _unused(self, item: WeightedStore) -> set[str]:
        return {*self._excluded, *item.departed}

    def _describe(self) -> DataSpec:
        """The spec, but for its action space and the statistics of its arrays."""
        settings = self.settings
        schemas = [schemas_of(item.store, item.aliases, self._unused(item)) for item in self.mix]
        every_schema = [schema for own in schemas for schema in own]
        store, aliases = self.mix[0].store, self.mix[0].aliases
        if not (inputs := settings.inputs):
            sampled = store.records[:: math.ceil(len(store) / _SAMPLED)]
            samples = [
                vectors_of(store.episode(r), store.part(r.part).schema, aliases) for r in sampled
            ]
            verdicts = default_inputs(every_schema, samples)
            for key in (key for key, reason in verdicts.items() if reason == UNREAD_PICTURES):
                raise InputError(
                    f"{key!r} is {UNREAD_PICTURES}, or train without it by naming inputs=[...]."
                )
            inputs = [key for key, reason in verdicts.items() if not reason]
            self.left_out = {
                k: why for k, why in verdicts.items() if why and k not in settings.labels
            }
        if settings.video_only:
            inputs = [key for key in inputs if any(key in s.cameras for s in every_schema)]
            if not inputs:
                raise InputError("A track predictor needs a camera. Name one with inputs=[...].")
        if settings.uses_language and not any(
            r.instruction for i in self.mix for r in i.store.records
        ):
            raise InputError(
                "A text encoder is in use, but no episode has an instruction. "
                "Ingest with mapping.instruction, or do without policy.language."
            )
        if not inputs:
            raise InputError(
                "No camera or robot state was recognised. Name some with inputs=[...]."
            )
        keys = list(dict.fromkeys([*inputs, *settings.labels]))
        points = self._image_points(keys, every_schema)
        stored = [key for key in keys if not (key in points and points[key].track_set)]
        fields = Fields.of(every_schema, stored, settings.image_size, settings.auto_size)
        fields = replace(fields, arrays=fields.arrays | self._point_shapes(points))
        embodiments = [_embodiment(own, keys, points, fields) for own in schemas]
        if found := settings.found_points:
            for camera in {each.camera for each in found.values()} - fields.cameras.keys():
                raise InputError(f"The points lie on camera {camera!r}. Add it to `inputs`.")
            if not settings.reads_frames:
                inputs = [key for key in inputs if key not in fields.cameras]
                fields = replace(fields, cameras={})
            inputs = [*inputs, *found]
        if settings.video_only:
            fields = replace(fields, action_size=0)
        elif ACTION not in embodiments[0].schema.arrays:
            names = ", ".join(schemas[0][0].arrays) or "no arrays"
            raise InputError(
                f"The store {self.mix[0].store.path} has no `action` to learn; it has {names}. "
                "If no commands were recorded, learn the next pose: ingest into a new store with "
                f"mapping.next_pose={next(iter(state_keys(schemas[0][0].arrays)), 'KEY')}. If they "
                "have another name, give +data.aliases.action=KEY. Plain clips go in videos=."
            )
        unknown = settings.normalization.per_key.keys() - {*keys, ACTION}
        if unknown and not settings.video_only:
            raise InputError(
                f"normalize.per_key names {min(unknown)!r}, which is not one of {keys}."
            )
        for key in points:
            if fields.arrays.get(key, ())[-1:] != (2,):
                raise InputError(f"data.image_points names {key!r}, which is not (..., 2) points.")
        return DataSpec(
            fields=fields,
            inputs=list(inputs),
            embodiments=embodiments,
            n_obs_steps=settings.n_obs_steps,
            horizon=settings.horizon,
            n_latency_steps=settings.n_latency_steps,
            fps=policy_rate((item.store for item in self.mix), settings.fps, settings.stride),
            actions=ActionSpace(),
            normalization=settings.normalization,
            augmentation=settings.augmentation,
            image_points=points,
            track_horizon=max(item.tracks.horizon if item.tracks else 0 for item in self.mix),
            uses_language=settings.uses_language,
        )

    def _image_points(self, keys: list[str], schemas: list[Schema]) -> dict[str, ImagePoints]:
        """Those that `data.image_points` lists among `keys`, and those that a finder gives."""
        listed, points = self.settings.image_points, {}
        sets = {name for schema in schemas for name in schema.known_tracks}
        sets -= {key for schema in schemas for key in (*schema.cameras, *schema.arrays)}
        for key in sets & {*keys}:
            if listed.get(key, {}).keys() != {"camera"}:
                raise InputError(
                    f"{key!r} is a track set. Give its camera, and no extent, with "
                    f"+data.image_points.{key}.camera=NAME."
                )
        for key, given in listed.items():
            if not isinstance(given, dict) or given.keys() - {"extent"} != {"camera"}:
                raise InputError(f"data.image_points.{key} takes a camera, and may have an extent.")
            if key in keys:
                points[key] = ImagePoints(**given, track_set=key if key in sets else None)
        for key, found in self.settings.found_points.items():
            extent = listed.get(key, {}).get("extent")
            points[key] = replace(
                found, extent=extent, centred=key not in listed, flagged=key not in listed
            )
        return points

    def _point_shapes(self, points: dict[str, ImagePoints]) -> dict[str, tuple[int, ...]]:
        """Of those that track sets hold, in the order of the inputs."""
        order = [*(self.settings.inputs or ()), *self.settings.labels, *self.settings.found_points]
        held = {key: points[key] for key in order if key in points and points[key].track_set}
        return {key: (len(p.names) or self._count(key, p.camera), 2) for key, p in held.items()}

    def _count(self, name: str, camera: str) -> int:
        """The points in the first episode that has this track set of the source's."""
        for item in self.mix:
            for episode in item.store:
                stored = item.aliases.get(camera, camera)
                if name in episode.known_track_sets and stored in episode.cameras:
                    for segment in episode.segments(stored, name):
                        return segment.xy.shape[1]
        raise InputError(f"No episode has {name!r} on the camera that data.image_points gives it.")

    def _with_actions(self, spec: DataSpec) -> DataSpec:
        """With what the demonstrations show of the actions and the state."""
        if self.surveys[0] is None:
            raise InputError(f"No training episode of {self.mix[0].store.path} has actions.")
        robots = []
        for robot, survey, windows in zip(spec.embodiments, self.surveys, self.train, strict=True):
            if survey and (key := survey.copied_state) and not spec.n_latency_steps:
                raise InputError(
                    f"In {windows.store.path}, the action equals {key!r} in every step, so it says "
                    "'stay'. Learn the next state: ingest with mapping.shift_actions=1, or keep "
                    "this store and give data.n_latency_steps=1."
                )
            if survey and (setting := _thinning(windows)):
                self.settings.actions.require_positions(survey, setting)
            robots.append(_surveyed(robot, survey, spec) if survey else robot)
        arrays = {key: shape for key, shape in spec.fields.arrays.items() if key in spec.inputs}
        inputs, surveys = replace(spec.fields, arrays=arrays), [s for s in self.surveys if s]
        actions = self.settings.actions.space(robots[0].schema, inputs, surveys)
        fields = replace(
            spec.fields, action_size=spec.fields.action_size + len(actions.embedding.sources)
        )
        return replace(spec, actions=actions, fields=fields, embodiments=robots)

    def _useful(self, split: Split) -> list[str]:
        """Without tracks to learn, an episode without actions would only thin batches."""
        points = self.spec.image_points.values()
        if self.spec.track_horizon or any(each.track_set and not each.names for each in points):
            return split.train
        withheld = set(split.action_free)
        return [episode for episode in split.train if episode not in withheld]

    def _windows(
        self,
        item: WeightedStore,
        robot: Embodiment,
        ids: list[str],
        split: Split,
        labels: Mapping[str, Labels] | None = None,
    ) -> WindowDataset:
        settings = self.settings
        cameras = robot.schema.cameras
        points = {
            key: (replace(p, track_set=item.point_set) if p.names else p, cameras[p.camera].size)
            for key, p in self.spec.image_points.items()
            if p.track_set and p.camera in cameras
        }
        tracks = next((other.tracks for other in self.mix if other.tracks), None)
        return WindowDataset(
            item.store,
            settings.n_obs_steps,
            settings.horizon,
            pad_before=settings.pad_before,
            pad_after=settings.pad_after,
            n_latency_steps=settings.n_latency_steps,
            stride=stride_of(item.store, settings.fps, settings.stride),
            inputs=self.spec.recorded,
            aliases=item.aliases,
            episodes=ids,
            action_free=split.action_free,
            labels=labels,
            corrections=split.corrections,
            points=points,
            tracks=item.tracks or (tracks and replace(tracks, name=None)),
        )


def _embodiment(
    schemas: list[Schema], keys: list[str], points: dict[str, ImagePoints], fields: Fields
) -> Embodiment:
    """A source's track sets count as arrays, since a caller of `act` gives them too."""
    schema = _merged(schemas, [*keys, *(each.camera for each in points.values()), ACTION])
    statistics = {}
    for key, each in points.items():
        is_known = each.track_set and any(key in s.known_tracks for s in schemas)
        if is_known and each.camera in schema.cameras:
            schema.arrays[key] = ArraySchema("float32", fields.arrays[key], ["x", "y"])
            statistics[key] = frame_statistics(schema.cameras[each.camera].size)
    return Embodiment(schema, statistics)


def _surveyed(robot: Embodiment, survey: Survey, spec: DataSpec) -> Embodiment:
    states = {
        key: space
        for key, space in survey.state_spaces.items()
        if key in spec.inputs
        and key not in spec.image_points
        and (space.parked or space.rotations.sources)
    }
    for key, space in states.items():
        if names := [survey.label((key, number)) for number in space.parked]:
            log.info(f"Parked, and so not read: {some(names, 4)}")
    return replace(robot, states=states, grippers=survey.grippers, velocities=survey.velocities)


def _thinning(windows: WindowDataset) -> str:
    """The setting by which the policy has fewer steps than were recorded, if any."""
    ingest = recorded_ingest(windows.store.path) or {"settings": {}}
    if (stride := ingest["settings"].get("mapping", {}).get("stride", 1)) > 1:
        return f"mapping.stride={stride}"
    return "data.fps or data.stride" if windows.stride > 1 else ""


def _merged(schemas: list[Schema], keys: list[str]) -> Schema:
    """Each of `keys` as the first schema that has it describes it."""
    cameras = {k: c for s in reversed(schemas) for k, c in s.cameras.items() if k in keys}
    arrays = {k: a for s in reversed(schemas) for k, a in s.arrays.items() if k in keys}
    return Schema(cameras, arrays, timestamps=False, known_tracks=[])
