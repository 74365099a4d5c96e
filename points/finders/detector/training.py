"""Training the detector: first on the clicks, and then also on what it is sure of elsewhere."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch

from trackpolicy.points.finders.detector.crops import Crops
from trackpolicy.points.finders.detector.labels import Label
from trackpolicy.points.finders.detector.network import HeatmapNetwork, heatmap_loss

_BATCH = 32
_LEARNING_RATE = 6e-3
_ROUNDS = (0.4, 0.2, 0.2, 0.2)  # shares of the steps. The frames are labelled anew between them
_MINED_EVERY, _MINED_FRAMES = 50, 8  # steps; frames in which false peaks are looked for
_FAINT = 0.2  # a lower peak is not even false
_SURE, _MARGIN = 0.7, 0.3  # a label's probability, and by how much it beats any other peak
_REACH, _REACH_PX = 0.12, 24.0  # from a label to the next: a share of the width, and at most
_SAME_PX = 2.0


def train_detector(
    clicks: list[Label], clips: Iterable[Sequence[np.ndarray]], steps: int, seed: int
) -> Iterator[tuple[float, HeatmapNetwork]]:
    """The share of the steps that is done, and the network so far.

    `clips` are frames of whole episodes, in order. They are not read before they are needed.
    """
    rng, read = np.random.default_rng(seed), list[Sequence[np.ndarray]]()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = HeatmapNetwork(len(clicks[0].places))
    optimizer = Adam(network)
    for label in clicks[:_MINED_FRAMES]:
        label.add_things()
    starts, crops = np.cumsum(_ROUNDS[:-1]) * steps // 1, Crops(clicks, [], rng)
    for step in range(steps):
        if step and (step in starts or step % _MINED_EVERY == 0):
            yield step / steps, (folded := network.folded())
            if step in starts:
                read = read or [*clips]
                found = [x for clip in read for x in _sure_labels(folded, clip, clicks[0].radii)]
                crops = Crops(clicks, found, rng)
            drawn = rng.integers(len(crops.labels), size=2 * _MINED_FRAMES)
            for number in {*drawn[:_MINED_FRAMES], *drawn[_MINED_FRAMES:] % len(clicks)}:
                _add_false_peaks(label := crops.labels[number], *_peaks(folded, label.frame))
        frames, *labels = map(torch.from_numpy, crops.batch(_BATCH))
        with torch.enable_grad():
            loss = heatmap_loss(network(frames), *labels)
        optimizer.step(loss, _LEARNING_RATE * min((step + 1) / 20, 1, 2.5 * (1 - step / steps)))
    yield 1.0, network.folded()


class Adam:
    """PyTorch's own takes two seconds to import its compiler, before `annotate` shows anything."""

    def __init__(self, network: torch.nn.Module) -> None:
        self._weights, self._steps = [*network.parameters()], 0
        self._moments = [torch.zeros(2, *weight.shape) for weight in self._weights]

    @torch.no_grad()
    def step(self, loss: torch.Tensor, rate: float) -> None:
        self._steps += 1
        rate *= (1 - 0.99**self._steps) ** 0.5 / (1 - 0.9**self._steps)
        slopes = torch.autograd.grad(loss, self._weights)
        for weight, slope, (mean, square) in zip(self._weights, slopes, self._moments, strict=True):
            spread = square.lerp_(slope.square(), 0.01).sqrt().add_(1e-8)
            weight.addcdiv_(mean.lerp_(slope, 0.1), spread, value=-rate)


def _peaks(network: HeatmapNetwork, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    with torch.inference_mode():
        xy, probability = network.peaks(torch.from_numpy(frame.astype(np.float32)))
    return xy.numpy() @ [1, 1j], probability.numpy()


def _sure_labels(
    network: HeatmapNetwork, clip: Sequence[np.ndarray], radii: np.ndarray
) -> Iterator[Label]:
    peaks, heights = map(np.stack, zip(*(_peaks(network, frame) for frame in clip), strict=True))
    best, rival = heights[..., 0], heights[..., 1:].max(axis=2)
    places = np.where((best >= _SURE) & (best - rival >= _MARGIN), peaks[..., 0], np.nan)
    reach = min(_REACH_PX, _REACH * clip[0].shape[1])
    places, beneath = np.transpose([_continuous(own, reach) for own in places.T], (1, 2, 0))
    known = np.isfinite(places) | np.isfinite(beneath)
    for step in np.flatnonzero(known.any(axis=1)).tolist():
        covered = {int(n): [beneath[step, n]] for n in np.flatnonzero(np.isfinite(beneath[step]))}
        label = Label(clip[step], places[step], known[step], radii, twins=covered)
        _add_false_peaks(label, peaks[step], heights[step])
        yield label


def _continuous(places: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """Of one point's sure `places` (T,), those that it can have reached from one to the next.

    Also where it lies in between, if it is seen there before and after. It is then nowhere else.
    """
    kept, beneath = np.full((2, len(places)), np.nan, complex)
    firsts = np.flatnonzero(np.abs(np.diff(places)) < reach)
    last = firsts[0] if len(firsts) else len(places)
    for step in range(last, len(places)):
        if (gap := abs(places[step] - places[last])) < reach * min(3, (step - last or 1) ** 0.5):
            beneath[last + 1 : step] = places[last] if gap < _SAME_PX else np.nan
            kept[step], last = places[step], step
    return kept, beneath


def _add_false_peaks(label: Label, peaks: np.ndarray, heights: np.ndarray) -> None:
    for point in np.flatnonzero(label.known).tolist():
        label.add_rivals(point, peaks[point, heights[point] > _FAINT])
