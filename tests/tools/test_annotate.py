import json
import re
import signal
import urllib.error
import urllib.request

import numpy as np
import pytest

from support.commands import TRACKPOLICY, finish, start
from support.spots import carrying, scene
from support.stores import camera, ingest


@pytest.fixture
def served(tmp_path):
    """The page's address, and the points file. Episode e2 has no cup."""
    episodes = [carrying(seed)[0] for seed in range(4)]
    episodes[2].cameras["top"] = camera([scene(bowl=(50, 20))] * 8)
    store, file = ingest(episodes, tmp_path / "store"), tmp_path / "points.json"
    process = start([*TRACKPOLICY, "annotate", store.path, "--out", file])
    try:
        yield re.search(r"http://127\.0\.0\.1\S+", process.stdout.readline())[0], file
    finally:
        process.send_signal(signal.SIGINT)
        finish(process)


def on_screen(page, xy):
    box = page.locator("#frame").bounding_box()
    return np.array([box["x"], box["y"]]) + (np.array(xy) + 0.5) * box["width"] / 64


def saved(page, file):
    page.click("#save")
    page.wait_for_function("/found/.test(document.querySelector('#status').textContent)")
    return json.loads(file.read_text())["frames"]


def test_points_are_clicked_named_moved_found_and_corrected(browser, served):
    url, file = served
    page, (cup, bowl) = browser.new_page(viewport={"width": 1200, "height": 900}), carrying(0)[1][0]
    page.goto(url)
    page.wait_for_selector("#camera option", state="attached")

    page.mouse.click(*on_screen(page, cup))
    page.fill("#points input", "<b>cup é")
    page.keyboard.press("Enter")
    page.mouse.click(*on_screen(page, (32, 60)))
    page.click("#undo")
    page.mouse.click(*on_screen(page, bowl + 4))
    page.mouse.down()
    page.mouse.move(*on_screen(page, bowl))
    page.mouse.up()
    (frame,) = saved(page, file)

    assert (frame["episode"], frame["step"], frame["camera"]) == ("e0", 0, "top")
    assert list(frame["points"]) == ["<b>cup é", "point 1"]
    assert np.abs(np.array([*frame["points"].values()]) - [cup, bowl]).max() < 0.2
    assert page.locator("#found .card p").first.inner_text().startswith("e2")
    assert "In 1 of 4" in page.inner_text("#status")

    page.locator("#found .card button").first.click()
    page.wait_for_function("document.querySelector('#episode').value === 'e2'")
    page.locator("#zoom").fill("1.25")
    page.evaluate("document.querySelector('#viewport').scrollTo(1000, 0)")
    page.mouse.move(*on_screen(page, (50, 20)))
    page.mouse.down()
    page.mouse.move(*on_screen(page, (51, 21)))
    page.mouse.up()
    corrected = saved(page, file)[1]

    assert corrected["episode"] == "e2"
    assert corrected["points"] == {"point 1": pytest.approx([51, 21], abs=0.2)}
    page.reload()
    page.wait_for_selector("#points input")
    assert page.locator("#points input").first.input_value() == "<b>cup é"


def test_the_server_needs_its_secret_and_keeps_no_bad_points(served):
    url, file = served
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    frame = {"episode": 0, "step": 0, "camera": "top", "points": {"cup": [99, 1]}}
    body = json.dumps({"frames": [frame]}).encode()

    for address, code in ((url.rsplit("/", 2)[0] + "/guess/save", 404), (url + "save", 400)):
        with pytest.raises(urllib.error.HTTPError) as refusal:
            direct.open(address, body)
        assert refusal.value.code == code
    assert b"off the frame" in refusal.value.read() and not file.exists()
