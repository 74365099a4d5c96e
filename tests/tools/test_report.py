"""The page is tested in Chromium and Firefox, opened as a file with the network off."""

import base64
import io
import json
import re

import av
import cv2
import numpy as np
import pytest

from support.footage import filmed, store_of
from support.frames import painted_frames, read_index, read_indices
from trackpolicy.cli import main
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.sources.base import SourceEpisode
from trackpolicy.datasets.tracks import Segment, Tracks
from trackpolicy.tools.output import CONTENTS
from trackpolicy.tools.report import report

MARKUP = '</script><script>window.ran = 1</script><img src=x onerror="window.ran = 1"><!-- $data'
LENGTHS = {"ep2": 30, "ep10": 9, "<b>ep</b>": 120, "ep1": 14}


def actions_of(length):
    steps = np.arange(length)
    return np.column_stack([steps, np.sin(steps / 5 + length), np.full(length, 2)])


def episode_of(length, instruction="wipe the table"):
    """Its one tracked point is at x = 10 + step / 2, y = 30, and is hidden at step 20."""
    steps = np.arange(length)
    xy = np.column_stack([10 + steps / 2, np.full(length, 30)]).astype(np.float32)[:, None]
    point = Segment.whole(Tracks(xy, steps[:, None] != 20), "<i>tip</i>")
    return filmed(
        {"<u>top</u>": painted_frames(length), "side": painted_frames(steps + 500)},
        arrays={"action": actions_of(length), "joint_pos": -1.0 * steps[:, None]},
        columns={"action": ["<s>x</s>", "y", "z"]},
        instruction=instruction,
        fps=29.97,
        tracks={"marks": {"side": [point]}},
    )


def data_in(page, name="report"):
    return json.loads(re.search(f'id="{name}">(.*?)</script>', page.read_text())[1])


@pytest.fixture(scope="module")
def page_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    episodes = {name: episode_of(length) for name, length in LENGTHS.items()}
    episodes["ep2"].instruction = MARKUP
    episodes["ep1"].arrays["action"][6, 1] = np.nan
    episodes["blind"] = SourceEpisode(40, arrays={"action": actions_of(40)}, instruction="feel")
    store = store_of(folder / "<b>store", episodes)
    assert main(["report", str(store.path), "--out", str(folder / "out")]) == 0
    assert {file.name for file in (folder / "out").iterdir()} == {"index.html", CONTENTS}
    return folder / "out/index.html"


@pytest.fixture
def page(browser, page_file):
    problems = []
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on("console", lambda message: message.type == "error" and problems.append(message))
        page.on(
            "request", lambda r: r.url.startswith(("file:", "blob:", "data:")) or problems.append(r)
        )
        page.goto(page_file.as_uri())
        settle(page)
        yield page
    assert not problems


def settle(page):
    page.wait_for_function("() => player.video.readyState >= 2 && !player.video.seeking")
    page.evaluate(
        "() => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
    )


def scrub(page, step):
    page.locator("#scrub").fill(str(step))
    settle(page)


def shown_indices(page):
    """The numbers painted on the two cameras, read from a screenshot."""
    box = page.evaluate("""() => {
        for (const name of document.querySelectorAll("#stage span")) name.hidden = true;
        $("#stage").scrollIntoView({ block: "nearest" });
        const { x, y, width, height } = $("#stage").getBoundingClientRect();
        return { x, y, width, height };
    }""")
    png = page.screenshot(clip=box)
    picture = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR)
    return [read_index(half) for half in np.array_split(picture, 2, axis=1)]


def dot_in_side_camera(page):
    """Where the overlay's opaque dot is, in that camera's stored pixels."""
    centre = page.evaluate("""() => {
        const { width, height } = player.canvas;
        const { data } = player.canvas.getContext("2d").getImageData(0, 0, width, height);
        let x = 0, y = 0, n = 0;
        for (let i = 0; i < width * height; i++) {
            if (data[4 * i + 3] < 255) continue;
            [x, y, n] = [x + i % width + 0.5, y + Math.floor(i / width) + 0.5, n + 1];
        }
        return n ? [(width - x / n) / height, y / n / height] : null;
    }""")
    return centre and [95.5 - 48 * centre[0], 48 * centre[1] - 0.5]


def plotted(page):
    return page.locator(".trace output").all_text_contents()


def column(page, number):
    return page.locator(f"#episodes tbody td:nth-child({number})").all_text_contents()


def test_scrubbing_keeps_frames_tracks_and_plots_on_one_step(page):
    page.click("#samples button[value='2']")
    for step in (119, 37, 38, 0):
        scrub(page, step)
        assert shown_indices(page) == [step, 500 + step]
        assert dot_in_side_camera(page) == pytest.approx([10 + step / 2, 30], abs=0.2)
        x, y, joint = map(float, plotted(page))
        assert [x, y] == pytest.approx(actions_of(120)[step, :2], abs=1e-3)
        assert joint == -step
        assert page.locator(".playhead").last.get_attribute("x1") == str(step)
    scrub(page, 20)
    assert dot_in_side_camera(page) is None


@pytest.mark.parametrize(("episode", "last"), [(0, 29), (4, 39)], ids=["filmed", "no camera"])
def test_playing_moves_the_playhead_to_the_end(page, episode, last):
    page.click(f"#samples button[value='{episode}']")
    settle(page)
    page.evaluate("""() => {
        window.seen = [];
        const value = document.querySelector(".trace output");
        const watcher = new MutationObserver(() => seen.push(Number(value.textContent)));
        watcher.observe(value, { childList: true });
    }""")
    page.select_option("#speed", "0.5" if episode == 0 else "2")
    page.click("#play")
    page.wait_for_function(f"() => player.step === {last} && player.video.paused")
    settle(page)
    seen = page.evaluate("() => seen")
    assert seen == sorted(seen)
    assert set(seen) - {0, last}
    assert (seen[-1], page.inner_text("#play")) == (last, "Play")
    if episode == 0:
        assert shown_indices(page)[0] == last
        assert dot_in_side_camera(page) == pytest.approx([10 + last / 2, 30], abs=0.2)


def test_pausing_leaves_frames_tracks_and_plots_on_one_step(page):
    page.click("#samples button[value='2']")
    settle(page)
    page.click("#play")
    page.wait_for_function("() => player.step > 21 && !player.video.pause()")
    page.wait_for_selector("#play:text('Play')")
    settle(page)
    step = int(plotted(page)[0])
    assert shown_indices(page)[0] == step
    assert dot_in_side_camera(page) == pytest.approx([10 + step / 2, 30], abs=0.2)


def test_tracks_switch_off_and_stay_off_in_the_next_episode(page):
    switch = page.locator("#track-sets input")
    assert dot_in_side_camera(page)
    switch.uncheck()
    assert dot_in_side_camera(page) is None
    page.click("#samples button[value='1']")
    settle(page)
    assert dot_in_side_camera(page) is None
    switch.check()
    assert dot_in_side_camera(page)


def test_text_from_the_data_stays_text(page):
    assert page.text_content("#instruction") == MARKUP == column(page, 3)[0]
    text = page.inner_text("body")
    for name in ("<b>store", "<b>ep</b>", "<u>top</u>", "<i>tip</i>", "<s>x</s>"):
        assert name in text
    assert page.title() == "<b>store"
    assert page.locator("b, u, s, img[onerror]").count() == 0
    assert page.evaluate("() => window.ran") is None


def test_the_table_sorts_and_filters(page):
    page.click("#episodes th:has-text('Steps') button")
    assert column(page, 4) == ["9", "14", "30", "40", "120"]
    page.click("#episodes th:has-text('Steps') button")
    assert column(page, 4) == ["120", "40", "30", "14", "9"]
    page.click("#episodes th:has-text('Episode') button")
    page.fill("#filter", "WIPE ep1")
    assert column(page, 1) == ["3", "1"]  # ep1, then ep10


def test_a_finding_leads_to_its_step_and_the_address_leads_back(page):
    error = page.locator("#kinds details", has=page.locator(".error")).first
    error.locator("summary").click()
    error.get_by_role("button", name="episode 3 · action · step 6").click()
    settle(page)
    assert (shown_indices(page)[0], plotted(page)[1]) == (6, "NaN")
    assert page.locator(".trace.named span").all_text_contents() == ["y"]
    page.keyboard.press("ArrowRight")
    page.wait_for_url("**#episode=3&step=7")
    page.reload()
    settle(page)
    assert shown_indices(page)[0] == 7


def test_firefox_keeps_frames_and_tracks_on_one_step(firefox_tab, page_file):
    def agree(step):
        settle(page)
        assert shown_indices(page) == [step, 500 + step]
        assert dot_in_side_camera(page) == pytest.approx([10 + step / 2, 30], abs=0.2)

    page = firefox_tab
    page.goto(f"{page_file.as_uri()}#episode=2&step=50")
    agree(50)
    for step in (119, 37, 38, 21):
        page.evaluate(f"() => player.seek({step})")
        agree(step)
    page.evaluate("() => $('#play').click()")
    page.wait_for_function("() => player.step > 25 && !player.video.pause()")
    page.wait_for_function("() => $('#play').textContent === 'Play'")
    settle(page)
    agree(page.evaluate("() => player.step"))


@pytest.mark.parametrize(
    "clicked", ["#samples button[value='2']", "#track-sets input", "#scrub", "#copy"]
)
def test_the_keys_work_after_a_click(page, clicked):
    page.click("#samples button[value='2']")
    page.click(clicked)
    settle(page)
    step, checked = page.evaluate("() => player.step"), page.is_checked("#track-sets input")
    for key in ("ArrowRight", "ArrowRight", "ArrowLeft"):
        page.keyboard.press(key)
    assert page.evaluate("() => player.step") == step + 1
    page.keyboard.press("Space")
    page.wait_for_function(f"() => player.step > {step + 1}")
    assert page.is_checked("#track-sets input") == checked


def test_the_keys_leave_the_player_alone_when_it_is_off_screen(page):
    page.set_viewport_size({"width": 900, "height": 300})
    page.click("#contents")
    page.keyboard.press("ArrowRight")
    assert page.evaluate("() => player.step") == 0


def test_a_copied_link_leads_to_the_player_as_it_was(page):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.click("#samples button[value='2']")
    scrub(page, 33)
    page.uncheck("#track-sets input")
    page.click("#copy")
    page.wait_for_selector("#copy:text('Copied')")
    link = page.evaluate("() => navigator.clipboard.readText()")

    page.goto("about:blank")
    page.goto(link)
    settle(page)

    assert abs(page.locator("#player").bounding_box()["y"]) < 1
    assert shown_indices(page)[0] == 33 and dot_in_side_camera(page) is None


def test_a_link_takes_an_id_and_says_what_it_cannot_show(page, page_file, tmp_path):
    page.goto(f"{page_file.as_uri()}#episode=ep10&step=4")
    page.wait_for_selector("#episode-name:text('Episode 1 · ep10')")
    few = report(page_file.parents[1] / "<b>store", tmp_path / "out", sample=0, episodes=["ep2"])
    for wanted, notice in (("1", "--episodes ep10"), ("ep77", "has no episode ep77")):
        page.goto(f"{few.as_uri()}#episode={wanted}")
        page.wait_for_selector(f"#notice:has-text('{notice}')")


def test_the_filter_finds_what_a_finding_prints(page):
    for text in ("episode 3", "episode 3 · action · step 6", "NaN at step 6"):
        page.fill("#filter", text)
        assert column(page, 1) == ["3"]


def test_a_drag_goes_on_beyond_its_trace(page):
    page.click("#samples button[value='2']")
    page.locator(".trace svg").first.hover()
    page.mouse.down()
    page.mouse.move(page.viewport_size["width"] - 1, 5)
    assert page.evaluate("() => player.step") == 119


def test_after_back_the_controls_show_what_is_applied(page):
    page.select_option("#speed", "4")
    page.fill("#filter", "ep10")
    page.goto("about:blank")
    page.go_back()
    settle(page)
    assert float(page.input_value("#speed")) == page.evaluate("() => player.video.playbackRate")
    assert len(column(page, 1)) == (1 if page.input_value("#filter") else 5)


def test_a_constant_column_is_listed_and_a_histogram_has_counts(page):
    assert page.locator("#constants td").all_text_contents() == [
        "action",
        "2: 2, z",
    ]  # one episode has no names
    assert page.locator("#histograms figure").first.locator(".count").all_text_contents() == [
        "1",
        "0",
    ]


def test_episodes_that_were_left_out_are_listed_with_their_reasons(tmp_path):
    (data := tmp_path / "data").mkdir()
    for name, length in (("a", 6), ("b", 2), ("c", 7)):
        np.savez(data / f"{name}.npz", actions=actions_of(length))
    store, long = tmp_path / "store", "mapping.episodes.min_length=5"
    assert main(["preprocess", str(data), f"store={store}", long, "tracker=none"]) == 0
    assert main(["clean", str(store), "--drop", "c"]) == 0

    dropped, skipped = data_in(report(store, tmp_path / "out"))["leftOut"]

    assert dropped == ["Dropped", "c", "dropped by hand"]
    assert skipped[:2] == ["Skipped", "b"] and "short" in skipped[2]


def test_histograms_count_every_step_and_no_jump_between_episodes(tmp_path):
    lengths = [5, 50, 7, 50]
    store = store_of(tmp_path / "store", {str(i): episode_of(n) for i, n in enumerate(lengths)})
    data = data_in(report(store.path, tmp_path / "out", sample=0))
    of_lengths, of_distances, *of_actions = data["histograms"]
    assert np.histogram(lengths, of_lengths["edges"])[0].tolist() == of_lengths["counts"]

    actions = np.concatenate([actions_of(length) for length in lengths])
    for histogram, values in zip(of_actions, actions.T[:2], strict=True):
        assert histogram["counts"] == np.histogram(values, 40)[0].tolist()
    assert data["constants"] == {"action": {"z": 2}}
    changes = np.concatenate([np.diff(actions_of(length), axis=0) for length in lengths])
    distances = np.linalg.norm(changes[:, :2] / actions[:, :2].std(axis=0), axis=1)
    counts, edges = np.histogram(distances, 40)
    assert (of_distances["counts"], of_distances["edges"]) == (
        counts.tolist(),
        pytest.approx(edges),
    )


def test_the_player_gets_episodes_that_are_asked_for_or_faulty(tmp_path):
    episodes = {f"ep{length}": episode_of(length) for length in range(3, 12)}
    episodes["ep8"].arrays["action"][1, 0] = np.inf
    store = store_of(tmp_path / "store", episodes)
    data = data_in(report(store.path, tmp_path / "out", sample=3, episodes=["ep10"]))
    assert [sample["index"] for sample in data["samples"]] == [0, 5, 7]
    assert len(data["episodes"]) == 9


def test_damaged_files_are_reported_rather_than_fatal(tmp_path):
    (tmp_path / "data").mkdir()
    np.savez(tmp_path / "data/episode_0.npz", images_top=painted_frames(6), actions=actions_of(6))
    (tmp_path / "data/episode_1.npz").write_bytes(b"PK\x03\x04 cut short")
    data = data_in(report(tmp_path / "data", tmp_path / "out"))
    assert [row["steps"] for row in data["episodes"]] == [6, None]
    assert (data["findings"][0]["episode"], data["findings"][0]["severity"]) == (1, "error")


def test_a_camera_that_breaks_midway_shows_a_notice_and_no_stale_frame(tmp_path):
    store = store_of(tmp_path / "store", {"torn": filmed({"top": painted_frames(range(1, 7))})})
    (shard,) = store.path.glob("parts/*/cameras/*/frames/c.*")
    content = bytearray(shard.read_bytes())
    last = content.rindex(content[:8])  # the header of the last frame
    content[last + 4 : last + 8] = bytes(4)
    shard.write_bytes(content)

    page = report(store.path, tmp_path / "out")
    assert data_in(page)["findings"][0]["severity"] == "error"
    with av.open(io.BytesIO(base64.b64decode(data_in(page, "episode-0")["video"]))) as video:
        *sound, notice = (frame.to_ndarray(format="rgb24") for frame in video.decode(video=0))
    assert read_indices(sound) == [1, 2, 3, 4, 5]
    assert np.median(notice, axis=(0, 1)) == pytest.approx([90, 30, 30], abs=5)


def test_bridges_faults_are_on_its_page(real_data, tmp_path):
    data = data_in(report(real_data / "rlds/bridge/1.0.0", tmp_path / "out", sample=1))
    assert (data["name"], len(data["episodes"])) == ("bridge/1.0.0", 50)
    assert any(f["kind"] == "black_video" and "image_3" in f["key"] for f in data["findings"])
    assert str(real_data) not in (tmp_path / "out/index.html").read_text()


def test_bad_input_is_explained(page_file, tmp_path):
    store = page_file.parents[1] / "<b>store"
    with pytest.raises(InputError, match="--overwrite"):
        report(store, page_file.parent)
    with pytest.raises(InputError, match="has 5"):
        report(store, tmp_path / "out", episodes=[9])
    with pytest.raises(InputError, match="Did you mean 'blind'"):
        report(store, tmp_path / "out", episodes=["blnd"])
    with pytest.raises(InputError, match="negative"):
        report(store, tmp_path / "out", sample=-1)
    assert not any(tmp_path.iterdir())


def test_a_finding_does_not_tell_where_the_data_lies(tmp_path):
    (source := tmp_path / "takes").mkdir()
    np.savez(source / "good.npz", actions=np.zeros((3, 2)))
    (source / "torn.npz").write_bytes((source / "good.npz").read_bytes()[:40])
    page = report(source, tmp_path / "out", sample=0)

    assert any("takes/torn.npz" in finding["message"] for finding in data_in(page)["findings"])
    assert str(tmp_path) not in page.read_text()
