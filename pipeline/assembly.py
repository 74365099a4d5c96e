"""A run's data and its untrained policy, from its config."""

import inspect
import logging
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import as_path
from trackpolicy.configs.schema import PolicyConfig
from trackpolicy.datasets.loading.training_data import TrainingData
from trackpolicy.datasets.spec.data_spec import DataSpec
from trackpolicy.datasets.spec.image_points import ImagePoints
from trackpolicy.pipeline.data import Needs, TrainingDataConfig, instructions, training_data
from trackpolicy.pipeline.depth import read_depth
from trackpolicy.pipeline.hand import HandShifts, fit_hand, hand_cameras
from trackpolicy.pipeline.labelling import LABELS, label_videos, load_labels
from trackpolicy.pipeline.points import (
    PointsConfig,
    learned_name,
    point_models,
    point_owners,
    point_set,
)
from trackpolicy.pipeline.run_record import RunRecord
from trackpolicy.pipeline.source import DataSource
from trackpolicy.pipeline.targets import Target
from trackpolicy.pipeline.teacher import Teacher
from trackpolicy.pipeline.warping import Warping, fit_warping
from trackpolicy.pipeline.widening import taught_spec, widened_spec
from trackpolicy.points.geometry import CannotWarp
from trackpolicy.points.geometry.robot import Robot
from trackpolicy.points.geometry.sharing import shared
from trackpolicy.policy.building import module_class
from trackpolicy.policy.deploy.export import (
    Export,
    build_network,
    read_export,
    read_predictor,
    targets_in,
)
from trackpolicy.policy.deploy.limits import ACTING_KEYS
from trackpolicy.policy.features.language import ModelEncoder, TextEncoder, WordEncoder
from trackpolicy.policy.finetune import freeze, load_matching
from trackpolicy.policy.networks.replay import ReplayNetwork

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelConfig:
    seed: int
    policy: PolicyConfig
    network: Target
    robot: Robot
    finding: PointsConfig
    training_data: TrainingDataConfig

    @property
    def targets(self) -> list[str]:
        """The classes that the user has named, and so trusts."""
        return targets_in([asdict(self.policy), self.network, self.finding.finder])


def assemble(
    config: ModelConfig, run: RunRecord | None
) -> tuple[TrainingData, Export, Warping | None]:
    """`run` is the checkpoint's record, when the run resumes."""
    policy, target, source = config.policy, config.network["_target_"], config.finding.data_source
    acts, predictor, language = policy.predicts == "actions", None, policy.language
    if acts and policy.predictor:
        predictor = read_predictor(as_path(policy.predictor), config.targets)
    if language == "auto":
        reads = run.reads_words if run else acts and _has_instructions(source, target)
        language = WordEncoder.kind if reads else None
    learns_tracks = getattr(module_class(target), "learns_tracks", False)
    if acts and policy.tracks == "auxiliary" and not learns_tracks:
        raise InputError(f"{target} has no auxiliary loss. Set policy.tracks=none.")
    name = learned_name(config.finding) if acts and config.finding.points else None
    points = point_models(config.finding, name) if name else {}
    needs = Needs(
        frames=bool(config.network.get("encoder", True) or policy.detect or policy.predictor),
        language=bool(language or (predictor and predictor.text)),
        tracks=learns_tracks,
        found_points={
            f"points of {camera}": ImagePoints(camera, track_set=name, names=model.names)
            for camera, model in points.items()
        },
        point_sets=[name and point_set(config.finding, name, each)[0] for each in source.stores],
    )
    data = training_data(config.training_data, run, needs)
    acting = {key: value for key, value in asdict(policy).items() if acts and key in ACTING_KEYS}
    robot, teacher = config.robot if policy.replay else Robot(), None
    warping = fit_warping(
        data, robot, point_owners(config.finding, name) if name else {}, policy.replay
    )
    if warping and source.videos:
        raise InputError("Warped demonstrations have no use for videos=. Give recipe=pixels.")
    if acts and not warping:
        _use_hand(config, data, run)
    if warping and not run:
        data.spec = widened_spec(data.spec, warping)
    if warping and policy.replay:
        data.spec, landmarks = read_depth(data, warping, config.finding.inputs)
        replay = _replay(data.spec, replace(warping, landmarks=landmarks), acting)
        return data, replay._replace(points=points), warping
    if warping:
        data.synthesizer = teacher = Teacher(data.train[0], warping, [*data.spec.found_points])
        data.spec = data.spec if run else taught_spec(data.spec, warping.control, teacher.sample)
    text: TextEncoder | None = None
    if language:
        text = WordEncoder() if language == WordEncoder.kind else ModelEncoder(language)
    torch.manual_seed(config.seed)
    network = build_network(data.spec, config.network, text, predictor)
    log.info(f"Network: {sum(weight.numel() for weight in network.parameters()):,} parameters")
    if not run:
        warped = {key: [v[:, -1]] for key, v in teacher.sample["obs"].items()} if teacher else {}
        network.fit(lambda key: warped.get(key) or data.train[0].episode_arrays(key))
        if policy.init:
            load_matching(network, read_export(as_path(policy.init), config.targets).network)
    if policy.freeze:
        freeze(network, policy.freeze)
    return data, Export(network, config.network, acting, text, predictor, points), warping


def _use_hand(config: ModelConfig, data: TrainingData, run: RunRecord | None) -> None:
    """Crop the frames about the hand, and label the episodes that have no actions."""
    file, policy = Path(config.training_data.run_dir) / LABELS, config.policy
    hand = cache(partial(fit_hand, data))
    if policy.crop_cm and not run:
        try:
            data.spec = replace(data.spec, hand=hand_cameras(hand(), data.spec))
        except CannotWarp as reason:
            log.warning(
                f"The policy reads whole frames, and no crop about the hand, since {reason}"
            )
    synthesis, videos = data.settings.synthesis, config.finding.data_source.videos
    if data.spec.hand and synthesis.perturb and not (synthesis.blend or synthesis.detour):
        data.synthesizer = HandShifts.of(data)
    labels = videos or (policy.tracks == "auto" and not data.spec.track_horizon)
    if not (labels and data.splits[0].action_free):
        return
    try:
        kept = load_labels(file, data.mix[0].store) if run and file.exists() else None
        data.add_labels(kept or label_videos(data, hand(), config.seed))
    except CannotWarp as reason:
        message = f"The episodes without actions cannot be labelled, since {reason}."
        if videos:
            raise InputError(f"{message} Leave out videos=.") from None
        log.warning(f"{message} They are not used.")


def _replay(spec: DataSpec, warping: Warping, acting: dict[str, Any]) -> Export:
    routes, landmarks, texts = shared(warping.routes, warping.landmarks, warping.instructions)
    for text in sorted({*texts[len(warping.instructions) :]}):
        log.info(f"{text!r} also learns from the demonstrations with other objects")
    config = {
        "_target_": f"{ReplayNetwork.__module__}.{ReplayNetwork.__name__}",
        "control": warping.control.to_json(),
        "grips": warping.grips,
        "instructions": texts,
    }
    network = build_network(spec, config, None, None)
    network.load_state_dict(routes._asdict() | landmarks._asdict())
    log.info("The policy replays the warped demonstrations, so no network is trained")
    return Export(network, config, acting)


def _has_instructions(source: DataSource, network: str) -> bool:
    """Whether the demonstrations have several, so that the policy must tell them apart."""
    if len(texts := instructions(source)) < 2:
        return False
    options = inspect.signature(module_class(network)).parameters
    if "text" not in options and all(each.kind != each.VAR_KEYWORD for each in options.values()):
        raise InputError(
            f"The demonstrations have {len(texts)} instructions, but {network} takes no `text` to "
            "read them with. To ignore them, give policy.language=null."
        )
    log.info(
        f"The demonstrations have {len(texts):,} different instructions, so the policy reads them. "
        "To ignore them, give policy.language=null."
    )
    return True
