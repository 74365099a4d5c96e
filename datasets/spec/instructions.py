"""When two instructions are the same."""

import re

_FILLERS = {"a", "an", "the", "please"}


def words_of(instruction: str) -> list[str]:
    """Those that carry its meaning, in order and in lower case."""
    words = re.findall(r"\w+|[^\w\s.,!?]", instruction.casefold())
    return [word for word in words if word not in _FILLERS]
