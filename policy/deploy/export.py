"""An exported policy or track predictor: `config.json` and `model.safetensors`, nothing pickled.

Its text encoder goes in `language/`, its track predictor in `predictor/`, the looks of its
points in `points.npz`, its cameras' landmarks in `cameras.npz` and their views of the hand in
`hand.npz`, so that it needs nothing else.
"""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from trackpolicy.common.checks import MALFORMED
from trackpolicy.common.errors import InputError
from trackpolicy.common.files import atomic_file, write_json
from trackpolicy.common.formats import check_version
from trackpolicy.common.hashing import file_sha256, stable_hash
from trackpolicy.datasets.spec.data_spec import DataSpec
from trackpolicy.datasets.spec.envelope import Envelope
from trackpolicy.migrations import POLICY_VERSION, upgrade_policy
from trackpolicy.points.cameras import Viewpoint, load_viewpoints, save_viewpoints
from trackpolicy.points.geometry.hand_views import HandViews, load_hand_views, save_hand_views
from trackpolicy.points.model import OWN_FINDERS, PointModel, load_models, save_models
from trackpolicy.policy.building import build_module
from trackpolicy.policy.deploy.limits import ACTING_KEYS
from trackpolicy.policy.deploy.usual import Usual
from trackpolicy.policy.features.language import ModelEncoder, TextEncoder, WordEncoder
from trackpolicy.policy.networks import Network

_VERDICT, _CAMERAS, _HAND = "verdict.json", "cameras.npz", "hand.npz"
_OWN_MODULES = (
    OWN_FINDERS,
    *(f"trackpolicy.policy.{n}." for n in ("encoders", "heads", "networks")),
)


class Export(NamedTuple):
    network: Network
    config: dict[str, Any]  # the network's `_target_` and its options
    acting: dict[str, Any]  # by `ACTING_KEYS`; empty for a track predictor
    text: TextEncoder | None = None
    predictor: "Export | None" = None
    points: dict[str, PointModel] | None = None  # by camera
    envelopes: Sequence[Envelope | None] = ()  # these three have an entry for each embodiment
    usual: Sequence[Usual] = ()
    viewpoints: Sequence[dict[str, Viewpoint]] = ()  # of the cameras that are fixed
    hand_views: dict[str, HandViews] | None = None  # by camera, if the demonstrations were warped


def build_network(
    spec: DataSpec, config: dict[str, Any], text: TextEncoder | None, predictor: Export | None
) -> Network:
    """A network is given `text` and `predictor` only in a run that has them."""
    given = {"text": text, "predictor": predictor and predictor.network}
    network = build_module(config | {k: v for k, v in given.items() if v is not None}, spec)
    if not isinstance(network, Network):
        raise InputError(f"{config['_target_']} must subclass trackpolicy.policy.networks.Network.")
    return network


def write_export(folder: Path, export: Export) -> None:
    """A policy's auxiliary track heads stay behind."""
    network, spec = export.network, export.network.spec
    if not all(weight.isfinite().all() for weight in network.state_dict().values()):
        raise InputError(
            f"The weights are NaN or infinite, so {folder} was not written. Train again with a "
            "lower optimizer.lr, in a new run_dir."
        )
    (folder / _VERDICT).unlink(missing_ok=True)  # it was of other weights or settings
    if isinstance(export.text, ModelEncoder):
        export.text.save(folder / "language")
    if export.predictor:
        write_export(folder / "predictor", export.predictor)
    if export.points:
        save_models(folder / "points.npz", export.points)
    weights = {name: w.detach().cpu().contiguous() for name, w in _own_weights(network).items()}
    with atomic_file(folder / "model.safetensors") as draft:
        draft.write_bytes(save(weights))
    config: dict[str, Any] = {
        "format_version": POLICY_VERSION,
        **export.acting,
        "envelopes": [each and asdict(each) for each in export.envelopes],
        "usual": [each.to_json() for each in export.usual],
        "network": export.config,
        "language": export.text and export.text.kind,
        "guided": export.predictor is not None,
        "data": asdict(replace(spec, track_horizon=0) if spec.has_actions else spec),
    }
    parts = [folder / "model.safetensors", *([folder / "points.npz"] if export.points else [])]
    if any(export.viewpoints):
        parts.append(folder / _CAMERAS)
        save_viewpoints(parts[-1], export.viewpoints)
    if export.hand_views:
        parts.append(folder / _HAND)
        save_hand_views(parts[-1], export.hand_views)
    parts += sorted(folder.glob("language/*")) if isinstance(export.text, ModelEncoder) else []
    config["files"] = {part.relative_to(folder).as_posix(): file_sha256(part) for part in parts}
    write_json(folder / "config.json", config | {"digest": stable_hash(config)})


def read_export(folder: Path, allowed: Collection[str]) -> Export:
    """`allowed` names the classes from outside trackpolicy that it may import."""
    config = _read_config(folder, allowed)
    language = config.get("language")
    text: TextEncoder | None = WordEncoder() if language == WordEncoder.kind else None
    if language == ModelEncoder.kind:
        if not (folder / "language").is_dir():  # the path would be taken for a name on the hub
            raise _damaged(folder, "it has no folder `language`")
        text = ModelEncoder(str(folder / "language"))
    predictor = read_predictor(folder / "predictor", allowed) if config.get("guided") else None
    try:
        options = config["network"]
        for part in _parts_in(options):
            if "pretrained" in part:
                part["pretrained"] = False  # the export has the weights
        network = build_network(DataSpec.from_json(config["data"]), options, text, predictor)
        weights = load_file(folder / "model.safetensors")
        if odd := weights.keys() ^ _own_weights(network).keys():
            raise _damaged(folder, f"its weights and its config disagree on {min(odd)}")
        network.load_state_dict(weights, strict=False)
        envelopes = [each and Envelope.from_json(each) for each in config["envelopes"]]
        acting = {key: config[key] for key in ACTING_KEYS if network.spec.has_actions}
        usual = [*map(Usual.from_json, config["usual"])]
    except (OSError, SafetensorError, RuntimeError, KeyError, TypeError) as error:
        raise _damaged(folder, error) from error
    points = load_models(folder / "points.npz", allowed) if network.spec.found_points else None
    viewpoints: list[dict[str, Viewpoint]] = [{} for _ in network.spec.embodiments]
    if _CAMERAS in config["files"]:
        viewpoints = load_viewpoints(folder / _CAMERAS, len(viewpoints))
    hand = load_hand_views(folder / _HAND) if _HAND in config["files"] else None
    return Export(
        network, options, acting, text, predictor, points, envelopes, usual, viewpoints, hand
    )


def write_verdict(folder: Path, verdict: dict[str, Any]) -> None:
    write_json(folder / _VERDICT, verdict)


def read_verdict(folder: Path) -> dict[str, Any] | None:
    if not (file := folder / _VERDICT).exists():
        return None
    try:
        verdict = json.loads(file.read_bytes())
        return {"ok": verdict["ok"] is True, "reasons": [*map(str, verdict["reasons"])]}
    except MALFORMED as error:
        raise _damaged(folder, f"{_VERDICT} is unreadable") from error


def read_predictor(folder: Path, allowed: Collection[str]) -> Export:
    export = read_export(folder, allowed)
    if export.network.spec.has_actions:
        raise InputError(
            f"{folder} is a policy, not a track predictor. Train one with policy=track_predictor."
        )
    return export


def require_allowed(folder: Path, targets: list[str], allowed: Collection[str]) -> None:
    for target in targets:
        if not target.startswith(_OWN_MODULES) and target not in allowed:
            raise InputError(
                f"The policy {folder} would import {target}, which is not part of trackpolicy. "
                f"If you trust it, pass allow_targets=[{target!r}]."
            )


def targets_in(tree: Any) -> list[str]:
    return [str(part["_target_"]) for part in _parts_in(tree)]


def _parts_in(tree: Any) -> Iterator[dict[str, Any]]:
    """The sections that have a `_target_`, at any depth."""
    if isinstance(tree, dict):
        yield from [tree] if "_target_" in tree else []
        tree = list(tree.values())
    for branch in tree if isinstance(tree, list) else ():
        yield from _parts_in(branch)


def _read_config(folder: Path, allowed: Collection[str]) -> dict[str, Any]:
    try:
        config = json.loads((folder / "config.json").read_bytes())
        version = config["format_version"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder} is not an exported policy ({error}). Give the `policy` folder of a run."
        ) from error
    check_version(f"The policy {folder}", version, POLICY_VERSION)
    require_allowed(folder, targets_in(config), allowed)
    if "digest" in config and config.pop("digest") != stable_hash(config):
        raise _damaged(folder, "config.json has changed; if you edited it, remove its `digest`")
    try:
        config = upgrade_policy(config)
        files = config["files"].items()
    except MALFORMED as error:
        raise _damaged(folder, repr(error)) from error
    for name, digest in files:
        if not (folder / name).is_file() or file_sha256(folder / name) != digest:
            raise _damaged(folder, f"{name} is not as it was written")
    return config


def _own_weights(network: Network) -> dict[str, Tensor]:
    weights = network.state_dict().items()
    return {name: w for name, w in weights if not name.startswith(("track_heads.", "predictor."))}


def _damaged(folder: Path, cause: object) -> InputError:
    return InputError(
        f"The policy {folder} is damaged ({cause}). Its training command exports it again."
    )
