"""A run's data and its untrained policy, from its config."""

import inspect
import logging

import torch
from omegaconf import DictConfig

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.loading.training_data import TrainingData
from trackpolicy.datasets.spec.data_spec import FoundPoints
from trackpolicy.pipeline.checkpoints import RunRecord
from trackpolicy.pipeline.config import as_path, network_config, plain
from trackpolicy.pipeline.data import instructions, training_data
from trackpolicy.pipeline.points import point_models
from trackpolicy.policy.building import module_class
from trackpolicy.policy.deploy.export import (
    ACTING_KEYS,
    Export,
    build_network,
    read_export,
    read_predictor,
    targets_in,
)
from trackpolicy.policy.features.language import ModelEncoder, TextEncoder, WordEncoder
from trackpolicy.policy.finetune import freeze, load_matching

log = logging.getLogger(__name__)


def assemble(cfg: DictConfig, run: RunRecord | None) -> tuple[TrainingData, Export]:
    """`run` is the checkpoint's record, when the run resumes."""
    policy, config = plain(cfg.policy), network_config(cfg)
    acts, trusted = policy["predicts"] == "actions", targets_in([policy, config])
    predictor = None
    if acts and policy["predictor"]:
        predictor = read_predictor(as_path(policy["predictor"]), trusted)
    language = policy["language"]
    if language == "auto":
        reads = run.reads_words if run else acts and _has_instructions(cfg, config["_target_"])
        language = WordEncoder.kind if reads else None
    uses_language = bool(language or (predictor and predictor.text))
    learns_tracks = getattr(module_class(config["_target_"]), "learns_tracks", False)
    points = found = None
    if acts and cfg.points:
        name, stored = point_models(cfg)
        aliases = {key: alias for alias, key in cfg.data.aliases.items()}
        points = {aliases.get(camera, camera): model for camera, model in stored.items()}
        found = FoundPoints(name, {camera: model.names for camera, model in points.items()})
    data = training_data(cfg, run, uses_language, learns_tracks, found)
    text: TextEncoder | None = None
    if language:
        text = WordEncoder() if language == WordEncoder.kind else ModelEncoder(language)
    torch.manual_seed(cfg.seed)
    network = build_network(data.spec, config, text, predictor)
    log.info(f"Network: {sum(weight.numel() for weight in network.parameters()):,} parameters")
    if not run:
        network.fit(data.train[0].episode_arrays)
        if policy["init"]:
            load_matching(network, read_export(as_path(policy["init"]), trusted).network)
    if policy["freeze"]:
        freeze(network, policy["freeze"])
    acting = {key: policy[key] for key in ACTING_KEYS if acts}
    return data, Export(network, config, acting, text, predictor, points)


def _has_instructions(cfg: DictConfig, network: str) -> bool:
    """Whether the demonstrations have several, so that the policy must tell them apart."""
    if len(texts := instructions(cfg)) < 2:
        return False
    options = inspect.signature(module_class(network)).parameters
    if "text" not in options and all(each.kind != each.VAR_KEYWORD for each in options.values()):
        raise InputError(
            f"The demonstrations have {len(texts)} instructions, but {network} takes no `text` to "
            "read them with. To ignore them, give policy.language=null."
        )
    log.info(
        f"The policy reads the instruction, as the demonstrations have {len(texts):,}. To ignore "
        "them, give policy.language=null."
    )
    return True
