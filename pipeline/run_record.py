"""A checkpoint's file, and what it records of its run."""

import zipfile
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import torch

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import atomic_file
from trackpolicy.common.formats import check_version
from trackpolicy.datasets.loading.splits import Split
from trackpolicy.datasets.spec.data_spec import DataSpec
from trackpolicy.migrations import CHECKPOINT_VERSION, upgrade_checkpoint
from trackpolicy.pipeline.run_folder import read_run_config


@dataclass(frozen=True)
class RunRecord:
    """What a checkpoint fixes beyond the weights, whatever stores and defaults do later."""

    settings: dict[str, Any]
    spec: DataSpec
    splits: list[Split]  # these two have an entry for each store
    track_sets: list[str | None]
    content: str  # identifies the episodes' frames and arrays
    trained_on: list[str] | None  # the digests of the first store's training episodes, if known
    reads_words: bool  # what policy.language=auto decided
    kept: dict[str, Any]  # by dotted key, the defaults that it began with, if they have changed

    @classmethod
    def of(cls, checkpoint: dict[str, Any]) -> "RunRecord":
        run = {each.name: checkpoint["trackpolicy"][each.name] for each in fields(cls)}
        spec, splits = DataSpec.from_json(run["spec"]), [Split(**each) for each in run["splits"]]
        return replace(cls(**run), spec=spec, splits=splits)

    def to_plain(self) -> dict[str, Any]:
        return {"format_version": CHECKPOINT_VERSION, **_plain(asdict(self))}


def write_untrained(path: Path, network: torch.nn.Module, run: RunRecord) -> None:
    """The checkpoint of a network that needs no training, so that its run is like any other."""
    weights = network.state_dict(prefix="ema.")
    with atomic_file(path) as draft, draft.open("wb") as file:
        torch.save({"global_step": 0, "state_dict": weights, "trackpolicy": run.to_plain()}, file)


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Load tensors and plain values, and nothing that could run code."""
    try:
        checkpoint = _load(path)
        version = checkpoint["trackpolicy"]["format_version"]
    except Exception as error:  # a damaged pickle can raise anything
        other = path.with_name("best.ckpt" if path.name == "last.ckpt" else "last.ckpt")
        try:
            good = f"{other} is sound, at step {_load(other)['global_step']}. Copy it over this one"
        except Exception:
            good = "No other checkpoint of the run is sound. Restore a copy"
        raise InputError(
            f"Cannot read {path}: it is damaged or not trackpolicy's "
            f"({type(error).__name__}). {good}, or give a new run_dir."
        ) from error
    check_version(f"The checkpoint {path}", version, CHECKPOINT_VERSION)
    config = path.with_name("config.yaml")
    checkpoint["trackpolicy"] = upgrade_checkpoint(
        checkpoint["trackpolicy"], lambda: read_run_config(config) if config.exists() else None
    )
    return checkpoint


def load_average(network: torch.nn.Module, checkpoint: dict[str, Any], path: Path) -> None:
    """The average of the weights over training, which is what acts."""
    weights = checkpoint["state_dict"].items()
    try:
        network.load_state_dict({n[4:]: w for n, w in weights if n.startswith("ema.")})
    except RuntimeError as error:
        raise InputError(f"{path} is not of this run. Give its own run_dir.") from error


def _plain(tree: Any) -> Any:
    """With tuples for named ones, whose classes a checkpoint may not name."""
    if isinstance(tree, dict):
        return {key: _plain(value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return (list if isinstance(tree, list) else tuple)(map(_plain, tree))
    return tree


def _load(path: Path) -> dict[str, Any]:
    with zipfile.ZipFile(path) as archive:
        if member := archive.testzip():  # torch.load does not look at the checksums
            raise zipfile.BadZipFile(member)
    return torch.load(path, map_location="cpu", weights_only=True)
