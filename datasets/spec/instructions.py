"""When two instructions are the same."""

import re

_FILLERS = {"a", "an", "the", "please"}


def all_words(instruction: str) -> list[str]:
    """In order and in lower case. A symbol counts as a word, and a sentence's punctuation not."""
    return re.findall(r"\w+|[^\w\s.,!?]", instruction.casefold())


def words_of(instruction: str) -> list[str]:
    """Those that carry its meaning."""
    return [word for word in all_words(instruction) if word not in _FILLERS]
