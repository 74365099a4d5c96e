import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.buffers import write_buffer
from support.frames import painted_frame, read_index
from trackpolicy.common.names import natural_key
from trackpolicy.datasets import guards
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.limits import check_length
from trackpolicy.datasets.sources import open_source
from trackpolicy.datasets.sources.search import find_files


@pytest.mark.parametrize("name", ["../x", "a/../../x", "/x", "..\\x", "C:\\x", "s3://x", "a\0"])
def test_named_files_may_not_leave_the_source(tmp_path, name):
    with pytest.raises(InputError, match="outside its folder"):
        guards.path_within(tmp_path, name)


def test_named_files_may_be_links_or_siblings(tmp_path):
    root = tmp_path / "snapshot"
    (root / "train").mkdir(parents=True)
    (tmp_path / "blob").write_text("data")
    (root / "clip").symlink_to("../blob")
    assert (
        guards.check_file(guards.path_within(root, "../clip", root / "train")).read_text() == "data"
    )


@pytest.mark.parametrize("steps", [-1, 2.5, 10**12, "7", None, True, float("nan"), float("inf")])
def test_absurd_lengths(steps):
    with pytest.raises(InputError, match="declares"):
        check_length(steps, "file")


@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 200)), unique=True))
def test_natural_order_is_numeric_order(numbers):
    name = "day{}/demo_{}.h5".format
    names = [name(*pair) for pair in numbers]
    assert sorted(names, key=natural_key) == [name(*pair) for pair in sorted(numbers)]


def test_search_follows_links_once(tmp_path):
    root = tmp_path / "root"
    for name in ("root/z/e10.h5", "root/z/e2.H5", "root/._e1.h5", "away/e3.h5", "beside.h5"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (root / "store").mkdir()
    (root / "store/zarr.json").write_text('{"attributes": {"format": "trackpolicy"}}')
    (root / "store/e4.h5").touch()
    links = {"alias": "z", "z/up": "..", "top": "..", "m": "../away", "n": "../away", "o": "o"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    found = [path.relative_to(root).as_posix() for path in find_files(root, [".h5"])]
    assert found == ["m/e3.h5", "z/e2.H5", "z/e10.h5"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_json_lines_as_editors_save_them(tmp_path, encoding):
    (tmp_path / "f").write_bytes('{"a": "é\u2028"}\r\n\r\n{"a": 2}'.encode(encoding))
    assert guards.read_jsonl(tmp_path / "f") == [{"a": "é\u2028"}, {"a": 2}]


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1"])
def test_json_lines_in_another_encoding_are_refused_with_the_fix(tmp_path, encoding):
    (tmp_path / "f").write_bytes('{"a": "é"}'.encode(encoding))
    with pytest.raises(InputError, match=r"is not UTF-8 text.*Save it as UTF-8"):
        guards.read_jsonl(tmp_path / "f")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "f").write_bytes('{"a": "é"}'.encode(encoding))
    assert guards.read_json(tmp_path / "f") == {"a": "é"}


def test_bytes_that_are_not_utf_8_are_kept_as_escapes():
    values = np.array([["é".encode(), "é".encode("latin-1")], ["é", "\udce9"]], object)
    assert guards.text_array(values).tolist() == [["é", "\\xe9"]] * 2


@pytest.mark.parametrize(("line", "message"), [('{"a":', "Line 2"), ('{"a":1,"a":2}', "twice")])
def test_bad_json_lines(tmp_path, line, message):
    (tmp_path / "f").write_text("{}\n" + line)
    with pytest.raises(InputError, match=message):
        guards.read_jsonl(tmp_path / "f")


@pytest.mark.parametrize(
    ("files", "source", "message"),
    [
        ({"lift.hdf5": "x"}, "lift.hdf", "does not exist. Did you mean 'lift.hdf5'"),
        ({}, ".", "empty folder"),
        ({"notes.txt": "x"}, ".", "not recognised. It holds notes.txt"),
        ({"a.h5": ""}, "a.h5", "is empty"),
        ({"a.h5": "version https://git-lfs.github.com/spec/v1"}, "a.h5", "git lfs pull"),
        ({"zarr.json": '{"attributes": {"format": "trackpolicy"}}'}, ".", "store=, not source="),
    ],
)
def test_what_is_no_source(tmp_path, files, source, message):
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        open_source(tmp_path / source)


@pytest.mark.parametrize("url", ["ftp://host.invalid/set", "https://host.invalid/set.zip"])
def test_a_url_is_refused_with_advice(url):
    with pytest.raises(InputError, match=r"is a URL.*s3://BUCKET.*Download or mount"):
        open_source(url)


def test_misspelt_formats_and_options(tmp_path):
    path = write_buffer(tmp_path / "b")
    with pytest.raises(InputError, match="Did you mean 'replay_buffer'"):
        open_source(path, format="replaybuffer")
    with pytest.raises(InputError, match=r"no option 'ignor'\. Did you mean 'ignore'"):
        open_source(path, ignor=["img"])


def test_a_folder_must_hold_exactly_one_data_set(tmp_path):
    with pytest.raises(InputError, match="not a replay buffer"):
        open_source(tmp_path, format="replay_buffer")
    with pytest.raises(InputError, match="beside videos/"):
        open_source(tmp_path, format="real_robot")
    for name in "ab":
        write_buffer(tmp_path / f"{name}.zarr")
    with pytest.raises(InputError, match=r"several replay buffers \(a.zarr, b.zarr\)"):
        open_source(tmp_path)
    with pytest.raises(InputError, match="has no episode 'episode_99'"):
        open_source(tmp_path / "a.zarr").load("episode_99")


@given(st.integers(0, 4095), st.integers(8, 70), st.integers(24, 130))
def test_painted_indices_read_back(index, height, width):
    assert read_index(painted_frame(index, (height, width))) == index
