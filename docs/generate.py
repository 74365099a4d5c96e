"""Write docs/keys.md and docs/commands.md from the code: python docs/generate.py

A key is described by the comment on its line, a group's choice by the comment at the top of its
file, and a flag by its help. To reword one of these pages, change that text and run this again.
"""

import argparse
import ast
import dataclasses
import inspect
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import yaml
from omegaconf import OmegaConf

from trackpolicy.cli import VERBS
from trackpolicy.cli.stage_help import help_text
from trackpolicy.configs.schema import Config

DOCS = Path(__file__).resolve().parent
CONFIGS = DOCS.parent / "configs"
NOTICE = "<!-- `make docs` writes this page from the code. Do not edit it. -->"

KEYS_INTRODUCTION = """# Config keys

This page lists every key with its default, and then the [groups](#groups). A task or a recipe may
change a default, and `--cfg job` prints the values that a command would use.
[Configuration](configuration.md) shows how to set them."""
GROUPS_INTRODUCTION = """## Groups

A group selects a file of settings, as in `policy=diffusion`. The keys that a choice adds are listed
under it. Its file also shows which defaults it changes."""
COMMANDS_INTRODUCTION = """# Commands

This page has the `--help` of each command. `python train.py` is the same as `trackpolicy train`.
The exit code is 2 for bad input, 3 if some episodes failed, and 130 after an interruption."""

# The page that explains a section's keys at length.
EXPLAINED_IN = {
    "mapping": "mapping.md",
    "mapping.episodes": "mapping.md#episode-filters",
    "ingest": "store.md#frames",
    "tracks": "tracking.md",
    "data": "training.md#windows",
    "data.synthesis": "training.md#synthesis",
    "data.split": "training.md#splits",
    "data.actions": "training.md#actions",
    "data.tracks": "policies.md#tracks",
    "augment": "training.md#augmentation",
    "normalize": "training.md#normalization",
    "policy": "policies.md",
    "policy.limits": "arm.md#limits",
    "optimizer": "training.md#the-loop",
    "eval": "evaluation.md",
}


class Key(NamedTuple):
    name: str
    default: Any
    comment: str

    def bullet(self) -> str:
        value = yaml.safe_dump([self.default], default_flow_style=True, width=1000, sort_keys=False)
        return f"- `{self.name}={value.strip()[1:-1]}`" + f": {self.comment}" * bool(self.comment)


def comment_in(lines: list[str]) -> str:
    return next((found[1] for line in lines if (found := re.search(r"\s# (.+)", line))), "")


def field_comments(cls: type) -> dict[str, str]:
    """By field, and by `field.keyword` for the arguments of a call that makes its default."""
    lines = (source := inspect.getsource(cls)).splitlines()
    comments = {}
    for node in ast.parse(source).body[0].body:
        if isinstance(node, ast.AnnAssign):
            keywords = [k for k in getattr(node.value, "keywords", ()) if k.lineno > node.lineno]
            end = keywords[0].lineno - 1 if keywords else node.end_lineno
            comments[node.target.id] = comment_in(lines[node.lineno - 1 : end])
            for keyword in keywords:
                comments[f"{node.target.id}.{keyword.arg}"] = comment_in(
                    [lines[keyword.lineno - 1]]
                )
    return comments


def schema_comments(cls: type, prefix: str = "") -> dict[str, str]:
    comments = {prefix + name: text for name, text in field_comments(cls).items()}
    for field in dataclasses.fields(cls):
        if dataclasses.is_dataclass(field.type):
            comments |= schema_comments(field.type, f"{prefix}{field.name}.")
    return comments


def schema_sections() -> dict[str, list[Key]]:
    """The keys of each section. A class that `_target_` selects is listed with its options."""
    comments, sections = schema_comments(Config), {}

    def add(tree: dict[str, Any], section: str, prefix: str) -> None:
        for key, value in tree.items():
            name = prefix + key
            if isinstance(value, dict) and value and "_target_" not in value:
                add(value, name, f"{name}.")
                continue
            if isinstance(value, dict):
                value = {option: each for option, each in value.items() if option != "_target_"}
            sections.setdefault(section, []).append(Key(name, value, comments.get(name, "")))

    add(OmegaConf.to_container(OmegaConf.structured(Config)), "", "")
    return sections


def file_keys(text: str, package: str) -> Iterator[Key]:
    """The values that a group's file sets, without Hydra's own entries and interpolations."""
    lines = text.splitlines()

    def walk(node: yaml.MappingNode, values: dict[str, Any], prefix: str) -> Iterator[Key]:
        for key, child in node.value:
            value = values[key.value]
            if key.value in ("defaults", "_target_", "_convert_") or str(value).startswith("${"):
                continue
            if isinstance(child, yaml.MappingNode) and not child.flow_style:
                yield from walk(child, value, f"{prefix}{key.value}.")
            else:
                yield Key(prefix + key.value, value, comment_in([lines[key.start_mark.line]]))

    if declared := re.search(r"^# @package (\S+)", text, re.MULTILINE):
        package = declared[1]
    if root := yaml.compose(text):
        yield from walk(root, yaml.safe_load(text), "" if package == "_global_" else f"{package}.")


def choice_lines(file: Path, is_default: bool, known: set[str]) -> Iterator[str]:
    group, text = file.parent.name, file.read_text("utf-8")
    header = re.match(r"(#.*\n)*", text)[0]
    summary = " ".join(re.findall(r"^# (?!@package)(.+)", header, re.MULTILINE))
    summary = re.sub(r"docs/([\w-]+\.md)", r"[\1](\1)", summary)
    link = f"[`{group}={file.stem}`](../configs/{group}/{file.name})"
    yield f"- {link}" + " (default)" * is_default + f": {summary}" * bool(summary)
    if group != "experiment":  # these only set the keys of other groups
        for key in file_keys(text, group):
            if key.name not in known and not key.name.startswith(("mapping.", "data.")):
                yield f"    {key.bullet()}"


def keys_page() -> str:
    blocks, sections = [KEYS_INTRODUCTION, NOTICE], schema_sections()
    groups = sorted({file.parent.name for file in CONFIGS.glob("*/*.yaml")})
    for section, keys in sections.items():
        blocks.append(f"## {section or 'Top level'}")
        if section in EXPLAINED_IN:
            blocks.append(f"See [{(page := EXPLAINED_IN[section]).partition('#')[0]}]({page}).")
        blocks.append("\n".join(key.bullet() for key in keys if key.name not in groups))

    blocks.append(GROUPS_INTRODUCTION)
    known = {*sections, *(key.name for keys in sections.values() for key in keys)}
    defaults = yaml.safe_load((CONFIGS / "config.yaml").read_text("utf-8"))["defaults"]
    for group in groups:
        if group != "tuning":  # the task and the head select its file
            blocks.append(f"### The group {group}")
            lines = []
            for file in sorted((CONFIGS / group).glob("*.yaml")):
                lines += choice_lines(file, {group: file.stem} in defaults, known)
            blocks.append("\n".join(lines))
    return "\n\n".join(blocks) + "\n"


def parser_of(verb: str) -> argparse.ArgumentParser:
    """Run the command until it is about to parse its arguments."""
    stop = mock.patch.object(
        argparse.ArgumentParser, "parse_args", autospec=True, side_effect=StopIteration
    )
    with stop as parse_args:
        try:
            import_module(f"trackpolicy.cli.{verb}").main([])
        except StopIteration:
            return parse_args.call_args.args[0]
    raise SystemExit(f"error: trackpolicy {verb} has no parser. Add it to command_blocks.")


def flag_bullet(action: argparse.Action) -> str:
    words = action.option_strings[:1]
    if action.nargs != 0:
        choices = action.choices and f"{{{','.join(action.choices)}}}"
        words.append(choices or action.metavar or action.dest.upper())
        words += ["..."] * (action.nargs in ("+", "*"))
    required = " (required)" * bool(action.required and action.option_strings)
    return f"- `{' '.join(words)}`{required}: {action.help}"


def command_blocks(verb: str) -> list[str]:
    if verb in ("train", "preprocess", "eval"):
        return [f"```text\n{help_text(verb)}\n```"]
    if verb == "completion":
        return [import_module("trackpolicy.cli.completion").__doc__]
    # Unlike `format_help`, this does not depend on the terminal's width or on Python's version.
    parser = parser_of(verb)
    flags = [flag_bullet(action) for action in parser._actions if action.dest != "help"]
    return [" ".join(parser.description.split()), "\n".join(flags)]


def commands_page() -> str:
    blocks = [COMMANDS_INTRODUCTION, NOTICE]
    for verb in VERBS:
        blocks += [f"## {verb}", *command_blocks(verb)]
    return "\n\n".join(blocks) + "\n"


PAGES = {"keys.md": keys_page, "commands.md": commands_page}

if __name__ == "__main__":
    for name, write in PAGES.items():
        (DOCS / name).write_text(write(), "utf-8")
