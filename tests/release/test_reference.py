"""The pages that docs/generate.py writes from the code."""

import runpy
from dataclasses import dataclass, field

import pytest

from support.commands import ROOT

GENERATE = runpy.run_path(str(ROOT / "docs/generate.py"))


@pytest.mark.parametrize("name", GENERATE["PAGES"])
def test_a_generated_page_is_up_to_date(name):
    page = (ROOT / "docs" / name).read_text("utf-8")

    assert page == GENERATE["PAGES"][name](), f"docs/{name} is stale. Run `make docs`."


@dataclass
class Section:
    plain: int = 0
    short: int = 1  # on its line
    wrapped: dict = field(  # of the whole
        default_factory=dict,  # of a part
    )


def test_each_key_gets_its_own_comment():
    assert GENERATE["field_comments"](Section) == {
        "plain": "",
        "short": "on its line",
        "wrapped": "of the whole",
        "wrapped.default_factory": "of a part",
    }
