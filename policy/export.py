"""An exported policy or track predictor: `config.json` and `model.safetensors`, nothing pickled.

Its text encoder goes in `language/` and its track predictor in `predictor/`, so that loading it
needs nothing else.
"""

import json
from collections.abc import Collection, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.files import atomic_file, write_json
from trackpolicy.datasets.spec import DataSpec
from trackpolicy.policy.language import TextEncoder
from trackpolicy.policy.network import PolicyNetwork
from trackpolicy.policy.track_predictor import TrackPredictor

FORMAT_VERSION = 1
ACTING_KEYS: tuple[str, ...] = ("n_action_steps", "ensembling")  # they do not affect training

Network = PolicyNetwork | TrackPredictor

_OWN_MODULES = ("trackpolicy.policy.encoders.", "trackpolicy.policy.heads.")


class Export(NamedTuple):
    network: Network
    architecture: dict[str, Any]  # the network's arguments that are plain settings
    acting: dict[str, Any]  # the arguments of `Policy`; empty for a track predictor
    predictor: "Export | None" = None


def build_network(
    spec: DataSpec,
    architecture: dict[str, Any],
    text: TextEncoder | None = None,
    predictor: Export | None = None,
) -> Network:
    """Data without actions makes a track predictor."""
    if not spec.fields.action_size:
        return TrackPredictor(spec, **architecture, text=text)
    if predictor is None:
        return PolicyNetwork(spec, **architecture, text=text)
    assert isinstance(predictor.network, TrackPredictor)
    return PolicyNetwork(spec, **architecture, text=text, predictor=predictor.network)


def write_export(folder: Path, export: Export) -> None:
    """A policy's auxiliary track heads stay behind."""
    network, architecture, acting, predictor = export
    if network.language:
        network.language.text.save(folder / "language")
    if predictor:
        write_export(folder / "predictor", predictor)
    weights = {name: w.detach().cpu().contiguous() for name, w in _own_weights(network).items()}
    with atomic_file(folder / "model.safetensors") as draft:
        draft.write_bytes(save(weights))
    is_policy = isinstance(network, PolicyNetwork)
    config = {
        "format_version": FORMAT_VERSION,
        **acting,
        "network": architecture,
        "language": network.language is not None,
        "guided": predictor is not None,
        "data": asdict(replace(network.spec, track_horizon=0) if is_policy else network.spec),
    }
    write_json(folder / "config.json", config)


def read_export(folder: Path, allowed: Collection[str]) -> Export:
    """`allowed` names the classes from outside trackpolicy that it may import."""
    config = _read_config(folder, allowed)
    text = None
    if config.get("language"):
        if not (folder / "language").is_dir():  # the path would be taken for a name on the hub
            raise _damaged(folder, "it has no folder `language`")
        text = TextEncoder(str(folder / "language"))
    predictor = read_predictor(folder / "predictor", allowed) if config.get("guided") else None
    try:
        architecture = config["network"]
        if "pretrained" in (architecture["encoder"] or ()):
            architecture["encoder"]["pretrained"] = False  # the export has the weights
        network = build_network(DataSpec.from_json(config["data"]), architecture, text, predictor)
        weights = load_file(folder / "model.safetensors")
        if odd := weights.keys() ^ _own_weights(network).keys():
            raise _damaged(folder, f"its weights and its config disagree on {min(odd)}")
        network.load_state_dict(weights, strict=False)
    except (OSError, SafetensorError, RuntimeError, KeyError, TypeError) as error:
        raise _damaged(folder, error) from error
    acting = {key: config[key] for key in ACTING_KEYS if key in config}
    return Export(network, architecture, acting, predictor)


def read_predictor(folder: Path, allowed: Collection[str]) -> Export:
    export = read_export(folder, allowed)
    if not isinstance(export.network, TrackPredictor):
        raise InputError(
            f"{folder} is a policy, not a track predictor. Train one with policy=track_predictor."
        )
    return export


def _read_config(folder: Path, allowed: Collection[str]) -> dict[str, Any]:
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
    for target in targets_in(config):
        if not target.startswith(_OWN_MODULES) and target not in allowed:
            raise InputError(
                f"The policy {folder} would import {target}, which is not part of trackpolicy. "
                f"If you trust it, pass allow_targets=[{target!r}]."
            )
    return config


def _own_weights(network: Network) -> dict[str, Tensor]:
    weights = network.state_dict().items()
    return {name: w for name, w in weights if not name.startswith(("track_heads.", "predictor."))}


def _damaged(folder: Path, cause: object) -> InputError:
    return InputError(
        f"The policy {folder} is damaged ({cause}). Its training command exports it again."
    )


def targets_in(tree: Any) -> Iterator[str]:
    if isinstance(tree, dict):
        yield from [str(tree["_target_"])] if "_target_" in tree else []
        for branch in tree.values():
            yield from targets_in(branch)
