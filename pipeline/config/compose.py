"""From overrides to a complete config, with Hydra's complaints made short."""

import difflib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import cache
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any
from unittest import mock

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.config_source import ConfigSource
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import ConfigKeyError, OmegaConfBaseException, ValidationError

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import as_path
from trackpolicy.common.formats import leaves, with_defaults
from trackpolicy.common.urls import refuse_credentials
from trackpolicy.configs.schema import Config
from trackpolicy.datasets.store.format import recorded_ingest
from trackpolicy.migrations import CHECKPOINT_VERSION, upgrade_config
from trackpolicy.pipeline.config.sections import is_within

CONFIGS = "trackpolicy.configs"

OmegaConf.register_new_resolver("packaged", lambda name: str(files(CONFIGS) / name), replace=True)

_PATH_KEYS = (
    "source",
    "corrections",
    "videos",
    "store",
    "run_dir",
    "calibration",
    "exclude",
    "points",
    "checkpoint",
    "eval.checkpoint",
    "tracker.checkpoint",
    "robot.urdf",
    "robot.calibration",
)
_OPEN = (  # sections that take further keys
    *("reader", "tracker", "queries", "finder", "network", "trainer", "logger", "task.env"),
    *("policy.head", "policy.encoder", "data.aliases", "data.image_points", "normalize.per_key"),
    *("mapping.cameras", "mapping.arrays", "eval.suite"),
)
_TYPES = {
    "Integer": "a whole number",
    "Float": "a number",
    "bool": "true or false",
    "List": "a list",
}


def configure(*overrides: str, config_dir: str | PathLike[str] | None = None) -> DictConfig:
    """The config of `python train.py OVERRIDES --config-dir CONFIG_DIR`. It writes nothing."""
    words = spelled_out(list(overrides))
    if config_dir is not None:
        words.append(f"hydra.searchpath=[{_quoted(f'file://{as_path(config_dir)}')}]")
    with explained(), _own_hydra():
        cfg = hydra.compose("config", words, return_hydra_config=True)
        HydraConfig.instance().set_config(cfg)
        with open_dict(cfg):
            del cfg["hydra"]
        return complete(cfg)


def spelled_out(words: list[str]) -> list[str]:
    """A command line with its paths quoted, and with the task that its data implies."""
    for word in words:  # before Hydra prints and saves them
        refuse_credentials(word)
    words = [_quote_path(word, is_sweep=bool({"-m", "--multirun"} & {*words})) for word in words]
    words = [re.sub(r"^checkpoint=(?!\{)", "eval.checkpoint=", word) for word in words]
    given = {word.partition("=")[0].lstrip("+"): word.partition("=")[2] for word in words}
    if given.keys() & {"task", "experiment", "--config-name", "-cn"}:
        return words
    if "run_dir" in given and (as_path(given["run_dir"].strip("'\"")) / "config.yaml").exists():
        words = [re.sub(r"^(?=task\.env\.)", "++", word) for word in words]  # the run's own keys
    recorded = recorded_ingest(as_path(given["store"].strip("'\""))) if "store" in given else None
    if "source" not in given and (not recorded or recorded["settings"]["format"] == "demo"):
        return words
    first = next(number for number, word in enumerate(words) if "=" in word and word[0] != "-")
    return [*words[:first], "task=custom", *words[first:]]


def complete(cfg: DictConfig) -> DictConfig:
    """Check what Hydra has just composed, and add all that a stage needs to know of Hydra."""
    if OmegaConf.get_type(cfg) is not Config:  # a whole file, such as a run's config.yaml
        cfg = whole_config(cfg)
    if OmegaConf.is_missing(cfg.task, "name"):
        raise InputError(
            "The task's file must have `# @package _global_` near its top, and a `task:` "
            "section with a `name`."
        )
    for key in _PATH_KEYS:
        if OmegaConf.select(cfg, key) == "":  # as from `run_dir=$UNSET`: the current folder
            raise InputError(f"{key}= is empty. Give a path, or leave it out.")
    job = HydraConfig.get()
    _refuse_unread(cfg, job.overrides.task)
    sweep = Path(job.runtime.output_dir).parent.name if job.mode == RunMode.MULTIRUN else None
    with open_dict(cfg):
        cfg.command = {
            "format_version": CHECKPOINT_VERSION,
            "overrides": [word.replace("${", r"\${") for word in job.overrides.task],
            "tracker": job.runtime.choices.get("tracker"),
            "sweep": sweep,
            "swept": _swept_keys(Path(job.runtime.output_dir).parent) if sweep else [],
        }
    for key, value in leaves(_unresolved(cfg)):
        if isinstance(value, str) and re.search(r"\$\{(hydra|now):", value):
            OmegaConf.update(cfg, key, OmegaConf.select(cfg, key))  # only Hydra can resolve it
    return cfg


def whole_config(file: Any) -> DictConfig:
    """A run's config.yaml of any release, or a user's own file, with the keys that it lacks."""
    values = _unresolved(file) if OmegaConf.is_config(file) else file
    return OmegaConf.create(with_defaults(upgrade_config(values), default_config()))


def default_config() -> dict[str, Any]:
    """The schema's defaults, before any group or override."""
    return _unresolved(_structured(Config))


_structured = cache(OmegaConf.structured)  # it takes a tenth of a second


def known_keys() -> list[str]:
    """With each group's default."""
    with _own_hydra():
        return [name for name, _ in leaves(_unresolved(hydra.compose("config")))]


def group_choices() -> dict[str, list[str]]:
    groups = (each for each in files(CONFIGS).iterdir() if each.is_dir() and each.name[0] != "_")
    return {
        group.name: sorted(Path(f.name).stem for f in group.iterdir() if f.name.endswith(".yaml"))
        for group in groups
    }


@contextmanager
def explained() -> Iterator[None]:
    """Whatever Hydra, OmegaConf or YAML objects to becomes an InputError."""
    try:
        with mock.patch.object(ConfigSource, "_get_header_dict", staticmethod(_header)):
            yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeDecodeError) as error:
        raise InputError(_explain(error)) from error


def _header(text: str, read: Any = ConfigSource._get_header_dict) -> Any:
    """Hydra itself seeks `# @package` only until a byte order mark, a comment or `---`."""
    return read("\n".join(re.findall(r"^\ufeff?\s*(#\s*@package .*)", text, re.MULTILINE)))


@contextmanager
def _own_hydra() -> Iterator[None]:
    """Hydra's state is global, and the caller may be a Hydra application itself."""
    app, job = GlobalHydra.instance(), HydraConfig.instance()
    theirs, app.hydra = (app.hydra, job.cfg), None
    try:
        with hydra.initialize_config_module(CONFIGS, version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra, job.cfg = theirs


def _swept_keys(sweep: Path) -> list[str]:
    """A job is told only its own values."""
    if not (file := sweep / "multirun.yaml").exists():
        return []
    words = yaml.safe_load(file.read_bytes())["hydra"]["overrides"]["task"]
    parsed = zip(words, OverridesParser.create().parse_overrides(words), strict=True)
    return [word.partition("=")[0] for word, override in parsed if override.is_sweep_override()]


def _refuse_unread(cfg: DictConfig, words: list[str]) -> None:
    """A key that + adds to a closed section does nothing, unless another key refers to it."""
    kind = OmegaConf.get_type(cfg)
    for key in (word.lstrip("+").partition("=")[0] for word in words if word[0] == "+"):
        parent: Any = kind if is_dataclass(kind) else Config
        for name in key.split("."):
            own = (
                {each.name: each.type for each in fields(parent)} if is_dataclass(parent) else None
            )
            if own is None or OmegaConf.select(cfg, key, default=...) is ...:  # open, or a group
                break
            if name not in own and f"${{{key}" not in str(_unresolved(cfg)):
                raise InputError(f"Nothing reads the key {key!r}. {_hint(key)}")
            parent = own.get(name)


def _unresolved(cfg: DictConfig) -> Any:
    return OmegaConf.to_container(cfg)


def _quote_path(word: str, is_sweep: bool) -> str:
    """Hydra's grammar rejects accents and brackets unless they are quoted."""
    key, _, value = word.partition("=")
    is_plain = value in ("", "null") or value[0] in "'\"{" or (is_sweep and "," in value)
    is_text = key[:1] != "-" and not value.isascii() and value[0] not in "[{"
    is_text |= key.endswith(".instruction") and bool(re.search(r"[][(){},=]", value))
    return word if not (key in _PATH_KEYS or is_text) or is_plain else f"{key}={_quoted(value)}"


def _quoted(text: str) -> str:
    return "'{}'".format(text.replace("'", r"\'"))


def _explain(error: Exception) -> str:
    text = str(error).partition("\nConfig search path")[0].strip()
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        if name.startswith("submitit_") and "submitit_slurm" not in error.options:
            return f"{group}={name} needs a plug-in. Run `pip install '.[slurm]'` in the checkout."
        return f"There is no {group} {name!r}. Choose from: {', '.join(error.options)}."
    if mistyped := re.match(r"Could not override '([^']+)'", text):
        key = mistyped[1]
        more = f" To give it another option, write +{key}=..." * is_within(key, *_OPEN)
        return f"The config has no key {key!r}. {_hint(key)}{more}"
    cause = error.__cause__ or error.__context__
    if isinstance(cause, ConfigKeyError):
        key = str(cause.full_key)
        return f"A config file sets {key!r}, which is no key. {_hint(key)}"
    if isinstance(cause, ValidationError):
        reason = str(cause).splitlines()[0]
        advice = [f": give {kind}" for name, kind in _TYPES.items() if name in reason]
        return f"{cause.full_key or text} has the wrong type{''.join(advice[:1])} ({reason})."
    return f"Cannot read the config: {' '.join(line.strip() for line in text.splitlines()[:4])}"


def _hint(key: str) -> str:
    known = known_keys()
    sections = {name.rpartition(".")[0] for name in known}
    same_name = [name for name in known if name.endswith(f".{key}") and "network" not in name]
    same_name.sort(
        key=lambda name: (name.count("."), name.startswith(("eval", "mapping", "tracks")))
    )
    close = same_name[:1] or difflib.get_close_matches(key, sorted({*known, *sections}), n=1)
    return f"Did you mean {close[0]}?" if close and close != [key] else "See --help for the keys."
