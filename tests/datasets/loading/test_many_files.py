"""Shuffled reading of far more files than may be open."""

import json
import os
import sys

import numpy as np

from support.clips import write_clip
from support.commands import run
from support.stores import counting_episode, ingest


def assert_levels_off(path, files):
    """Later passes hold no more descriptors than the first, and under 100 more bytes a file."""
    output = run([sys.executable, "-m", "support.many_files", path])
    count, (descriptors, memory), *later = map(json.loads, output.splitlines())

    assert count == files and descriptors < 128 and later
    assert all(held <= descriptors and size < memory + 100 * files for held, size in later)


def test_a_store_of_thousands_of_files(tmp_path):
    def arrays(episode):
        return {str(key): np.array([100 * episode + key]) for key in range(64)}

    ingest([counting_episode(1, arrays=arrays(number)) for number in range(32)], tmp_path)
    assert_levels_off(tmp_path, 2048)


def test_a_folder_of_more_videos_than_descriptors(tmp_path):
    first = write_clip(tmp_path / "0.mp4", [7, 8], codec="mpeg4")
    for number in range(1, 300):
        os.link(first, tmp_path / f"{number}.mp4")
    assert_levels_off(tmp_path, 300)
