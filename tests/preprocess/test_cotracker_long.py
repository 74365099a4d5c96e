"""Long clips and scarce memory."""

import threading
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from support.cotracker import drifting_clip, random_queries, seeded_checkpoint
from support.stores import MemorySource, counting_episode, prepare
from trackpolicy.preprocess.queries import Uniform
from trackpolicy.preprocess.trackers.cotracker import CoTracker, CoTrackerOnline
from trackpolicy.preprocess.trackers.cotracker.network import CoTrackerNetwork
from trackpolicy.preprocess.trackers.cotracker.sweeps import sweep_offline, sweep_online
from trackpolicy.preprocess.tracking import EpisodeTracker

pytestmark = pytest.mark.usefixtures("weights_read_once")


class Oracle:
    """A network for frames that are their own number, in which all moves one cell a frame.

    Like the real one, it needs a point's template and a guess near the point.
    """

    def __init__(self):
        self.encoded = []

    def empty_pyramid(self, slots):
        return torch.full((slots,), torch.nan)

    def blank_templates(self, points):
        return torch.full((points, 2), torch.nan)

    def support_grid(self):
        return torch.zeros(3, 2)

    def encode(self, frames, pyramid, slot):
        self.encoded += frames.tolist()
        pyramid[slot : slot + len(frames)] = torch.from_numpy(frames)

    def templates(self, pyramid, slots, xy):
        return xy - pyramid[slots][..., None]

    def refine(self, pyramid, slots, templates, state):
        truth = templates[:, None] + pyramid[slots][:, None]
        found = ((truth - state[..., :2]).abs() <= 1).all(2).any(1)[:, None, None]
        return torch.where(found, torch.nn.functional.pad(truth, (0, 2), value=9), state)


@st.composite
def clips(draw):
    length = draw(st.integers(1, 60))
    starts = torch.tensor(draw(st.lists(st.integers(0, length - 1), min_size=1, max_size=5)))
    origin = 100.0 * torch.arange(2 * len(starts)).view(-1, 2)
    age = torch.arange(length) - starts[:, None]
    return (
        np.arange(length, dtype=np.uint8),
        starts,
        origin,
        origin[:, None] + age[..., None],
        age >= 0,
    )


@given(clips(), st.integers(2, 20), st.booleans())
def test_offline_windows_hand_every_point_over(clip, window, backward):
    frames, starts, origin, truth, begun = clip

    xy, visible = sweep_offline(Oracle(), frames, starts, origin, True, window, backward)

    assert torch.equal(visible, begun | backward)
    assert torch.equal(xy[visible], truth[visible])


@given(clips(), st.booleans())
def test_online_covers_any_length_and_encodes_each_frame_once(clip, support_grid):
    frames, starts, origin, truth, begun = clip
    network = Oracle()

    xy, visible = sweep_online(network, frames, starts, origin, support_grid)

    assert torch.equal(visible, begun)
    assert torch.equal(xy[visible], truth[visible])
    assert network.encoded == frames.tolist()


def test_the_backward_pass_shares_the_forward_features():
    network, frames = Oracle(), np.arange(20, dtype=np.uint8)

    sweep_offline(network, frames, torch.tensor([10]), torch.zeros(1, 2), True, 20, True)

    assert network.encoded == frames.tolist()


def test_the_next_frames_are_decoded_while_the_last_are_encoded():
    second_read, waits = threading.Event(), []

    class Clip(list):
        def __getitem__(self, index):
            if index.start:
                second_read.set()
            return np.array(super().__getitem__(index), np.uint8)

    network = Oracle()
    network.encode = lambda *_: waits.append(second_read.wait(10))

    sweep_online(network, Clip(range(16)), torch.tensor([0]), torch.zeros(1, 2), False)

    assert waits == [True, True]


class Memory(TorchDispatchMode):
    """Counts the bytes in live tensors. Past `limit`, the CPU's allocator refuses."""

    def __init__(self, limit=float("inf")):
        super().__init__()
        self.limit, self.live, self.peak = limit, {}, 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            storage = tensor.untyped_storage()
            if id(storage) not in self.live:
                self.live[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.live.pop, id(storage))
        if (total := sum(self.live.values())) > self.limit:
            torch.empty(2**60, dtype=torch.uint8)
        self.peak = max(self.peak, total)
        return result


class LazyClip:
    """Any number of frames, of which only those asked for exist."""

    def __init__(self, length):
        self.loop = drifting_clip(10)
        self.shape, self.longest_read = (length, *self.loop.shape[1:]), 0

    def __len__(self):
        return self.shape[0]

    def __getitem__(self, index):
        numbers = np.arange(len(self))[index]
        self.longest_read = max(self.longest_read, numbers.size)
        return self.loop[numbers % 10]


def slim(tracker_class=CoTracker, **options):
    """A tracker without its costly layers, which are no part of how memory grows with length."""
    defaults = {"precision": "fp32", "resolution": (64, 64), "iterations": 1, "device": "cpu"}
    checkpoint = seeded_checkpoint(tracker_class.kind)
    tracker = tracker_class(checkpoint, support_grid=False, **defaults | options)
    model = tracker._weights[0]
    model.fnet = torch.nn.Conv2d(3, model.latent_dim, 1, model.stride)
    for blocks in model.updateformer.children():
        if isinstance(blocks, torch.nn.ModuleList):
            del blocks[:]
    return tracker


def peak_memory(tracker, frames, points=1):
    with Memory() as memory:
        tracks = tracker.track(frames, random_queries(points, frames))
    assert len(tracks) == len(frames)
    return memory.peak


@pytest.mark.parametrize(
    ("tracker_class", "options", "length"),
    [(CoTracker, {"window": 100}, 1000), (CoTrackerOnline, {}, 300)],
)
def test_memory_does_not_grow_with_length(tracker_class, options, length, monkeypatch):
    monkeypatch.setattr("trackpolicy.preprocess.trackers.cotracker.network._TOKENS_PER_FRAME", 1)
    tracker, long = slim(tracker_class, **options), LazyClip(length)

    assert peak_memory(tracker, long) < 1.02 * peak_memory(tracker, LazyClip(100))
    assert long.longest_read == 8


def test_running_out_of_memory_shortens_the_window_and_says_so(caplog):
    tracker, frames = slim(), LazyClip(200)
    queries = random_queries(1, frames)
    needed = peak_memory(tracker, frames)

    with Memory(limit=0.7 * needed):
        tracks = tracker.track(frames, queries)

    assert tracker.last_run == {"window": 100, "point_batch": 1, "retries": 1}
    assert "out of memory on cpu with 200 frames by 1 points" in caplog.text
    tracker.window = 100
    np.testing.assert_array_equal(tracks.xy, tracker.track(frames, queries).xy)


def test_when_no_size_fits_the_error_is_plain_and_the_next_episode_is_unharmed(caplog):
    tracker, frames = slim(), LazyClip(128)

    with Memory(limit=1e6) as memory, pytest.raises(MemoryError, match="16 frames by 50 points"):
        tracker.track(frames, random_queries(200, frames))

    tried = [
        record.getMessage().split(" with ")[1].split(" points")[0] for record in caplog.records
    ]
    assert tried == [
        f"{t} frames by {n}" for t, n in [(128, 200), (64, 200), (64, 100), (64, 50), (32, 50)]
    ]
    assert sum(memory.live.values()) < 1e4
    tracker.track(LazyClip(20), random_queries(2, frames))
    assert tracker.last_run == {"window": 20, "point_batch": 2, "retries": 0}


def test_preparation_records_a_retry_and_lists_the_episode_that_never_fits(tmp_path):
    huge = counting_episode(2, size=(1200, 1600))
    source = MemorySource([counting_episode(5), huge, counting_episode(100)])
    tracker = EpisodeTracker(slim(), Uniform(1))
    tracker.tracker.track(LazyClip(1), np.zeros((1, 3)))  # the weights do not count

    with Memory(limit=20e6):
        run = prepare(source, tmp_path / "store", tracker)

    short, failed, long = run.manifest["episodes"]
    assert [e["outcome"] for e in (short, failed, long)] == ["stored", "failed", "stored"]
    assert "ran out of memory" in failed["detail"]
    assert short["tracks"]["set"]["image/retries"] == 0
    assert long["tracks"]["set"]["image/window"] == 50


@pytest.mark.parametrize(
    ("error", "raised"),
    [
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"), MemoryError),
        (
            RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate"),
            MemoryError,
        ),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), RuntimeError),
    ],
)
def test_only_memory_errors_are_retried(error, raised, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr(CoTrackerNetwork, "refine", fail)
    tracker, frames = slim(CoTrackerOnline), LazyClip(2)

    with pytest.raises(raised):
        tracker.track(frames, random_queries(100, frames))

    assert tracker.last_run["retries"] == (raised is MemoryError)


@pytest.mark.gpu
def test_gpu_memory_is_bounded_and_a_shortage_is_survived():
    tracker, peaks = CoTracker(seeded_checkpoint(), window=100, iterations=1, device="cuda:0"), []
    queries = random_queries(500, LazyClip(1))
    for length in (100, 3000):
        torch.cuda.reset_peak_memory_stats(0)
        tracker.track(LazyClip(length), queries)
        peaks.append(torch.cuda.max_memory_allocated(0))
    assert peaks[1] < 1.1 * peaks[0]

    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(0.7 * peaks[0] / total, 0)
    try:
        tracker.track(LazyClip(100), queries)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, 0)
    assert tracker.last_run["retries"] > 0
