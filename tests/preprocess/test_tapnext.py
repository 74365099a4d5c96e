import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from trackpolicy.datasets.errors import InputError
from trackpolicy.preprocess.trackers.tapnext import TapNext


class Bright(torch.nn.Module):
    """With upstream's conventions: its first point is the red spot, and the others stand still."""

    def __init__(self, image_size):
        super().__init__()
        self.size, self.gain = image_size, torch.nn.Parameter(torch.zeros(()))

    def forward(self, video, query_points=None, state=None):
        assert video.shape == (1, 1, *self.size, 3) and video.min() == -1
        queries = query_points if state is None else state
        red = video[0, 0, ..., 0] + 1
        axes = torch.cartesian_prod(*(torch.arange(side) + 0.5 for side in self.size))
        yx = queries[:, None, :, 1:].clone()
        yx[0, 0, 0] = self.gain * red.flatten() @ axes / red.sum()
        return yx, None, torch.ones(1, 1, queries.shape[1], 1), queries


def test_its_conventions_hold_on_frames_that_are_not_square(tmp_path, monkeypatch):
    monkeypatch.setitem(
        sys.modules, "tapnet.tapnext.tapnext_torch", SimpleNamespace(TAPNext=Bright)
    )
    torch.save({"state_dict": {"tapnext.gain": torch.ones(())}}, tmp_path / "w.pt")
    frames = np.zeros((4, 32, 128, 3), np.uint8)
    for step, frame in enumerate(frames):
        frame[10 + step, 100 - 7 * step, 0] = 255

    tracks = TapNext(tmp_path / "w.pt", "cpu").track(frames, [[0, 100, 10], [2, 90, 5]])

    np.testing.assert_allclose(
        tracks.xy[:, 0], [[100 - 7 * t, 10 + t] for t in range(4)], atol=0.02
    )
    np.testing.assert_allclose(tracks.xy[:, 1], [[90, 5]] * 4, atol=1e-4)
    assert tracks.visible[:, 1].tolist() == [False, False, True, True]
    with pytest.raises(InputError, match=r"tracker\.checkpoint"):
        TapNext().settings()
