"""Tab completion in bash: `eval "$(trackpolicy completion)"`"""

import os
from collections.abc import Iterable

from trackpolicy.cli import VERBS

# The shell runs the command with the line in COMP_LINE. With no answer, it completes a path.
HOOK = 'complete -o default -o nospace -C "trackpolicy completion" trackpolicy'


def main(argv: list[str]) -> int:
    if "COMP_LINE" in os.environ:
        line = os.environ["COMP_LINE"][: int(os.environ["COMP_POINT"])]
        print(*sorted(_completions(line.split(" ")[1:])), sep="\n")
    else:
        print(f"usage: trackpolicy completion\n\n{__doc__}" if argv else HOOK)
    return 0


def _completions(words: list[str]) -> Iterable[str]:
    *before, word = words
    if not before:
        return (f"{verb} " for verb in VERBS if verb.startswith(word))
    if before[0] not in ("train", "preprocess", "eval") or "/" in word:
        return ()
    from trackpolicy.pipeline.config.compose import group_choices, known_keys

    key, equals, value = word.partition("=")
    if equals:  # the shell takes = for the start of a word
        return (f"{name} " for name in group_choices().get(key, ()) if name.startswith(value))
    keys = [f"{name}=" for name in (*group_choices(), *known_keys()) if name.startswith(key)]
    ends = (name.find(".", len(key)) + 1 or None for name in keys)  # a section at a time
    return {name[:end] for name, end in zip(keys, ends, strict=True)}
