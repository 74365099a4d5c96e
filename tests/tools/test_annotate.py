import json
import re
import signal
import threading
import urllib.error
import urllib.request
from contextlib import closing

import numpy as np
import pytest

from support.commands import TRACKPOLICY, finish, start
from support.spots import carrying, clicked, scene
from support.stores import camera, ingest
from trackpolicy.cli import main
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.points.finders.detector import DetectorFinder
from trackpolicy.points.finders.patches import PatchFinder
from trackpolicy.tools.annotate.server import AnnotationServer
from trackpolicy.tools.annotate.session import Annotation
from trackpolicy.tools.recordings import Recordings

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=20_000)
CUP, BOWL = carrying(0)[1][0]
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture
def store(tmp_path):
    """Episode e2 has no cup."""
    episodes = [carrying(seed)[0] for seed in range(4)]
    episodes[2].cameras["top"] = camera([scene(bowl=(50, 20))] * 8)
    ingest(episodes[:3], tmp_path / "store")  # so that the last has a part of its own
    return ingest(episodes, tmp_path / "store").path


class Paused(DetectorFinder):
    """It waits after its first draft."""

    def __init__(self):
        super().__init__(steps=60)
        self.go, self.searches = threading.Event(), 0

    def drafts(self, *arguments):
        self.searches += 1
        for draft in super().drafts(*arguments):
            yield draft
            assert self.go.wait(120)


class Tab:
    def __init__(self, page, file):
        self.page, self.file = page, file

    def at(self, xy):
        box = self.page.locator("#frame").bounding_box()
        return np.array([box["x"], box["y"]]) + (np.array(xy) + 0.5) * box["width"] / 64

    def click(self, xy):
        self.page.mouse.click(*self.at(xy))

    def drag(self, start, end):
        self.page.mouse.move(*self.at(start))
        self.page.mouse.down()
        self.page.mouse.move(*self.at(end), steps=3)
        self.page.mouse.up()

    def open(self, episode):
        self.page.select_option("#episode", episode)
        self.page.get_by_alt_text(f"{episode}, top, step 0").wait_for()

    def saved(self):
        """By episode, the points in the file, to the nearest pixel."""
        expect(self.page.locator("#saved")).to_have_class("good")
        return {
            frame["episode"]: {n: xy and [*map(round, xy)] for n, xy in frame["points"].items()}
            for frame in json.loads(self.file.read_text())["frames"]
        }

    def find(self):
        self.page.click("#find")
        expect(self.page.locator("#status")).to_contain_text("found")
        return self.page.inner_text("#status")


@pytest.fixture
def opened(browser, store, tmp_path):
    """Gives tabs on one server, which it starts at the first call."""
    servers, pages, errors, file = [], [], [], tmp_path / "points.json"

    def new_tab(finder=None, width=1200, **options):
        if not servers:
            annotation = Annotation(lambda: Recordings(store), file, finder or PatchFinder())
            servers.append(AnnotationServer(annotation))
            threading.Thread(target=servers[0].serve_forever, args=[0.01]).start()
        pages.append(page := browser.new_page(viewport={"width": width, "height": 900}, **options))
        page.on("pageerror", errors.append)
        page.goto(servers[0].url.removesuffix("/"))
        page.wait_for_function("document.querySelector('#frame img').naturalWidth")
        return Tab(page, file)

    yield new_tab
    for page in pages:
        page.close()
    with closing(servers[0].annotation), servers[0]:
        servers[0].shutdown()
    assert not errors


def test_points_are_clicked_named_moved_found_and_corrected(opened):
    page = (tab := opened()).page

    tab.click(CUP)
    page.fill("#points .name", "<b>cup é")  # with no Enter, and the next click still counts
    tab.click((32, 60))
    page.click("#undo")
    tab.click(BOWL + 4)
    tab.drag(BOWL + 4, BOWL)

    assert [*tab.saved()["e0"]] == ["<b>cup é", "point 1"]
    (frame,) = json.loads(tab.file.read_text())["frames"]
    assert (frame["step"], frame["camera"], frame["size"]) == (0, "top", [64, 64])
    assert np.abs(np.array([*frame["points"].values()]) - [CUP, BOWL]).max() < 0.2
    assert page.inner_text("#clicked") == "e0, top, step 0: <b>cup é, point 1"
    assert "In 1 of 4" in tab.find()
    assert re.match("e2.*no <b>cup é", page.locator("#found .card p").first.inner_text())

    page.locator("#found .card button").first.click()
    expect(page.locator("#episode")).to_have_value("e2")
    tab.drag((50, 20), (52, 23))

    assert tab.saved()["e2"] == {"point 1": [52, 23]}
    expect(page.locator("#status")).to_contain_text("changed since")
    page.click("#undo")
    assert "e2" not in tab.saved()


def test_a_point_is_removed_from_one_frame_or_all_or_marked_as_not_showing(opened):
    page = (tab := opened()).page
    expect(page.locator("#find")).to_have_css("opacity", "0.45")
    tab.click((10, 10))
    tab.open("e1")
    tab.click((20, 20))
    tab.open("e2")
    page.get_by_role("button", name="Does not show here").click()
    here, there = {"point 1": [10, 10]}, {"point 1": [20, 20]}
    assert tab.saved() == {"e0": here, "e1": there, "e2": {"point 1": None}}

    page.get_by_role("button", name="Remove from this frame").click()
    assert tab.saved() == {"e0": here, "e1": there}
    page.select_option("#placing", "")
    tab.open("e3")
    expect(page.locator("#placing")).to_have_value("")
    page.get_by_role("button", name="Remove from all frames").click()
    assert tab.saved() == {}


def test_the_keyboard_alone_places_nudges_and_types_a_point_and_zoom_keeps_it_in_view(opened):
    page = (tab := opened()).page

    page.focus("#add")
    for key in ("Enter", "Shift+ArrowLeft", "ArrowDown"):
        page.keyboard.press(key)
    assert np.allclose(tab.saved()["e0"]["point 1"], [21.5, 32.5], atol=0.5)
    for axis, value in (("x", "40"), ("y", "9")):
        page.get_by_label(axis, exact=True).fill(value)
    page.locator("#zoom").fill("6")

    assert tab.saved() == {"e0": {"point 1": [40, 9]}}
    view = page.locator("#viewport").bounding_box()
    middle = view["x"] + view["width"] / 2, view["y"] + view["height"] / 2
    assert tab.at((40, 9)) == pytest.approx(middle, abs=10)


def test_on_a_phone_the_page_fits_a_tap_places_and_a_swipe_scrolls(opened):
    page = (tab := opened(width=360, has_touch=True)).page

    page.touchscreen.tap(*tab.at((62, 1)))
    page.fill("#points .name", "a long name")
    frame, label = (page.locator(each).bounding_box() for each in ("#frame", "#frame .mark span"))
    assert label["x"] + label["width"] < frame["x"] + frame["width"] and label["y"] > frame["y"]
    tab.find()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.locator("#zoom").fill("3")
    page.evaluate("scrollTo(0, 0); document.querySelector('#viewport').scrollTo(0, 0)")
    x, y = tab.at((16, 10))
    touches = [("touchMove" if n else "touchStart", [{"x": x - 20 * n, "y": y}]) for n in range(9)]
    screen = page.context.new_cdp_session(page)
    for kind, points in (*touches, ("touchEnd", [])):
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    page.wait_for_function("document.querySelector('#viewport').scrollLeft > 100", timeout=20_000)
    assert tab.saved() == {"e0": {"a long name": [62, 1]}}


def test_nothing_is_lost_to_a_reload_a_stopped_command_or_a_second_tab(opened):
    first, second = opened(), opened()
    page = first.page
    first.click((10, 10))
    first.saved()

    page.route("**/save", lambda route: route.abort())
    page.fill("#points .name", "cup")
    expect(page.locator("#saved")).to_contain_text("Not saved. The command has stopped")
    with page.expect_download() as download:
        page.click("#download")
    assert [*json.loads(download.value.path().read_text())["frames"][0]["points"]] == ["cup"]
    page.once("dialog", lambda dialog: dialog.accept())
    page.reload()
    page.unroute("**/save")
    expect(page.locator("#points .name")).to_have_value("cup")
    assert first.saved() == {"e0": {"cup": [10, 10]}}

    second.click((30, 30))
    expect(second.page.locator("#saved")).to_contain_text("Not saved. Another tab")
    assert first.saved() == {"e0": {"cup": [10, 10]}}
    second.page.click("#mine")
    assert second.saved() == {"e0": {"point 1": [30, 30]}}
    first.click((50, 50))
    page.click("#theirs")
    expect(page.locator("#clicked")).to_have_text("e0, top, step 0: point 1")
    page.click("#undo")
    assert first.saved() == {"e0": {"cup": [10, 10], "point 1": [50, 50]}}


def test_first_results_show_while_it_learns_and_the_editor_stays_usable(opened):
    page = (tab := opened(finder := Paused())).page
    tab.click(CUP)

    try:
        page.dblclick("#find")
        expect(page.locator("#found .card")).to_have_count(4)
        assert 0 < page.evaluate("document.querySelector('#progress').value") < 1
        tab.open("e1")
        tab.click((5, 60))
        assert tab.saved()["e1"] == {"point 1": [5, 60]}
        expect(page.locator("#status")).to_contain_text("changed since")
    finally:
        finder.go.set()

    expect(page.locator("#progress")).to_be_hidden()
    expect(page.locator("#found .picture:visible")).to_have_count(8)
    assert finder.searches == 1


def test_a_damaged_episode_and_a_dropped_one_are_named_and_the_rest_are_shown(opened, store):
    clicked(store.with_name("points.json"), {}, {"episode": "e1"})
    assert main(["clean", str(store), "--drop", "e1"]) == 0
    part = store / "parts" / EpisodeStore(store).records[-1].part
    files = (file for file in part.rglob("*") if "top" in file.parts and file.is_file())
    content = (frames := max(files, key=lambda file: file.stat().st_size)).read_bytes()
    frames.write_bytes(content[:2000] + bytes(600) + content[2600:])  # the first frame is left
    page = (tab := opened()).page

    expect(page.locator("#clicked .warning")).to_contain_text("e1 is excluded")
    tab.find()

    assert {t[:2] for t in page.locator("#found .card p").all_inner_texts()} == {"e0", "e2", "e3"}
    assert page.inner_text("#failures").startswith("e3 cannot be read")
    tab.click((30, 60))
    assert [*tab.saved()] == ["e0", "e1"]
    page.get_by_role("button", name="Remove these clicks").click()
    assert [*tab.saved()] == ["e0"]


def test_the_command_takes_an_empty_file_needs_its_secret_and_keeps_no_bad_points(store, tmp_path):
    (file := tmp_path / "points.json").touch()
    frame = {"episode": 0, "step": 0, "camera": "top", "points": {"cup": [99, 1]}}
    body = json.dumps({"frames": [frame], "expected": [[]]}).encode()

    process = start([*TRACKPOLICY, "annotate", store, "--out", file])
    try:
        url = re.search(r"http://127\.0\.0\.1\S+", process.stdout.readline())[0]
        for address, code in ((url.rsplit("/", 2)[0] + "/guess/save", 404), (url + "save", 400)):
            with pytest.raises(urllib.error.HTTPError) as refusal:
                DIRECT.open(address, body)
            assert refusal.value.code == code
        assert b"off the frame" in refusal.value.read() and not file.read_bytes()
        assert json.load(DIRECT.open(url + "save", body.replace(b"99", b"9"))) == {"saved": True}
    finally:
        process.send_signal(signal.SIGINT)
        finish(process)
    assert json.loads(file.read_text())["frames"][0]["points"] == {"cup": [9, 1]}
