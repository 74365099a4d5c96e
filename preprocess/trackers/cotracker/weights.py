"""Finding a checkpoint, and loading it into upstream's model."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from trackpolicy.common.errors import InputError, import_extra
from trackpolicy.common.hashing import file_sha256

log = logging.getLogger(__name__)

HUB_REPOSITORY = "facebook/cotracker3"
# The length of the time embedding is all that tells the two kinds of weights apart.
_TRAINED_FRAMES = {"offline": 60, "online": 16}
_CONFIG_NAMES = {"offline": "cotracker", "online": "cotracker_online"}
_INSTALL = (
    "Run `pip install '.[cotracker]' git+https://github.com/facebookresearch/co-tracker.git@"
    "82e02e8029753ad4ef13cf06be7f4fc5facdda4d` in the trackpolicy checkout"
)


def load(kind: str, checkpoint: Path | None) -> tuple[Any, str]:
    """Upstream's "offline" or "online" model on the CPU, and the SHA-256 of its checkpoint."""
    build = _import_builder()
    path = checkpoint or _download(f"scaled_{kind}.pth")
    state = _read(path)
    found = state["time_emb"].shape[1]
    for other, trained in _TRAINED_FRAMES.items():
        if other != kind and found == trained:
            raise InputError(
                f"{path} holds {other} weights, but tracker={_CONFIG_NAMES[kind]} runs the {kind} "
                f"model. Use tracker={_CONFIG_NAMES[other]}, or give scaled_{kind}.pth."
            )
    with torch.random.fork_rng(devices=[]):  # building a model draws its first weights
        model = build(None, offline=kind == "offline", window_len=_TRAINED_FRAMES[kind])
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        raise InputError(
            f"{path} does not fit CoTracker3's {kind} model. Give scaled_{kind}.pth from "
            f"{HUB_REPOSITORY}. ({str(error)[:300]})"
        ) from error
    if not all(weight.isfinite().all() for weight in state.values()):
        raise InputError(f"{path} holds weights that are NaN or infinite. Give another checkpoint.")
    return model.eval(), file_sha256(path)


def _import_builder() -> Callable[..., Any]:
    try:
        # Its modules call torch.manual_seed(0) as they are imported. Restoring the state
        # afterwards would not do, since CUDA applies a seed only when it starts.
        with mock.patch.object(torch, "manual_seed"):
            from cotracker.models.build_cotracker import build_cotracker
            from cotracker.models.core.cotracker import cotracker3_offline  # noqa: F401
    except ImportError as error:
        raise InputError(
            f"CoTracker3's package cannot be imported ({error}). {_INSTALL}. Its licence, "
            "CC BY-NC 4.0, forbids commercial use; tracker=klt has no such limit."
        ) from error
    return build_cotracker


def _download(name: str) -> Path:
    hub = import_extra("huggingface_hub", "cotracker")
    # A cached file is used unasked, so that compute nodes need no network, and so that an update
    # on the hub cannot change the weights between two runs on one store.
    if isinstance(cached := hub.try_to_load_from_cache(HUB_REPOSITORY, name), str):
        return Path(cached)
    log.warning("Downloading %s from %s (CC BY-NC 4.0: no commercial use).", name, HUB_REPOSITORY)
    try:
        return Path(hub.hf_hub_download(HUB_REPOSITORY, name))
    except Exception as error:  # the hub's errors share no base class across its versions
        raise InputError(
            f"Could not download {name} from {HUB_REPOSITORY} on the Hugging Face hub. Fetch it "
            f"where there is a network and give tracker.checkpoint=PATH. "
            f"({error.__cause__ or error})"
        ) from error


def _read(path: Path) -> dict[str, torch.Tensor]:
    if not path.is_file():
        raise InputError(
            f"The checkpoint {path} is not a file. Correct tracker.checkpoint, or leave it out to "
            f"download the weights from {HUB_REPOSITORY}."
        )
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # damage surfaces as nearly any type
        raise InputError(
            f"The checkpoint {path} cannot be read ({type(error).__name__}). It may be damaged, or "
            f"hold more than plain weights. Give a file from {HUB_REPOSITORY}, or save the model's "
            "state_dict alone."
        ) from error
    if isinstance(state, dict):
        state = state.get("model", state)  # upstream's training script nests the weights
    if not isinstance(state, dict) or not {"time_emb", "corr_mlp.fc1.weight"} <= state.keys():
        raise InputError(
            f"{path} is not a CoTracker3 checkpoint. Earlier versions of CoTracker are not "
            f"supported: give a file from {HUB_REPOSITORY}."
        )
    return state
