import os
import shutil

import pytest

from support.firefox import firefox

QUIET = "--disable-background-networking --disable-component-update --disable-sync --disable-quic"


def installed(*names):
    if program := next(filter(None, map(shutil.which, names)), None):
        return program
    missing = pytest.fail if os.environ.get("TRACKPOLICY_TEST_BROWSER") else pytest.skip
    return missing(f"needs {names[0]} on PATH")


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    program = installed("chromium", "chromium-browser")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=QUIET.split())


@pytest.fixture
def firefox_tab(tmp_path):
    with firefox(installed("firefox-esr", "firefox"), tmp_path) as tab:
        yield tab
