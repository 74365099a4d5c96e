"""An exported policy: `config.json` and `model.safetensors`, with nothing pickled."""

import json
from collections.abc import Collection, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save

from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.files import atomic_file, write_json
from trackpolicy.datasets.spec import DataSpec
from trackpolicy.policy.network import PolicyNetwork

FORMAT_VERSION = 1

_OWN_MODULES = ("trackpolicy.policy.encoders.", "trackpolicy.policy.heads.")


def export_policy(
    folder: Path, network: PolicyNetwork, architecture: dict[str, Any], n_action_steps: int
) -> None:
    """`architecture` holds the arguments that built `network`. Its track heads stay behind."""
    weights = {
        name: tensor.detach().cpu().contiguous()
        for name, tensor in network.state_dict().items()
        if not name.startswith("track_heads.")
    }
    with atomic_file(folder / "model.safetensors") as draft:
        draft.write_bytes(save(weights))
    config = {
        "format_version": FORMAT_VERSION,
        "n_action_steps": n_action_steps,
        "network": architecture,
        "data": asdict(replace(network.spec, track_horizon=0)),
    }
    write_json(folder / "config.json", config)


def read_policy(folder: Path, allowed: Collection[str]) -> tuple[PolicyNetwork, int]:
    """The network, and how many actions of each chunk it executes."""
    try:
        config = json.loads((folder / "config.json").read_bytes())
        version = config["format_version"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder} is not an exported policy ({error}). Give the `policy` folder of a run."
        ) from error
    if version != FORMAT_VERSION:
        raise InputError(
            f"The policy {folder} has format version {version}, but this trackpolicy reads "
            f"version {FORMAT_VERSION}. Upgrade trackpolicy."
        )
    for target in _targets(config):
        if not target.startswith(_OWN_MODULES) and target not in allowed:
            raise InputError(
                f"The policy {folder} would import {target}, which is not part of trackpolicy. "
                f"If you trust it, pass allow_targets=[{target!r}]."
            )
    try:
        network = PolicyNetwork(DataSpec.from_json(config["data"]), **config["network"])
        network.load_state_dict(load_file(folder / "model.safetensors"))
        return network, config["n_action_steps"]
    except (OSError, SafetensorError, RuntimeError, KeyError, TypeError) as error:
        raise InputError(
            f"The policy {folder} is damaged ({error}). Its training command exports it again."
        ) from error


def _targets(tree: Any) -> Iterator[str]:
    if isinstance(tree, dict):
        yield from [str(tree["_target_"])] if "_target_" in tree else []
        for branch in tree.values():
            yield from _targets(branch)
