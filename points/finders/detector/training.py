"""Training the detector: first on the clicks, and then also on what it is sure of elsewhere."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch

from trackpolicy.points.finders.detector.crops import Crops
from trackpolicy.points.finders.detector.labels import Label
from trackpolicy.points.finders.detector.network import HeatmapNetwork, heatmap_loss
from trackpolicy.points.finders.detector.self_labels import (
    Clip,
    SelfLabels,
    add_false_peaks,
    peaks_of,
)

_BATCH = 32
_LEARNING_RATE = 6e-3
_ROUNDS = (0.4, 0.2, 0.2, 0.2)  # shares of the steps. The frames are labelled anew between them
_MINED_EVERY, _MINED_FRAMES = 50, 8  # steps; frames in which false peaks are looked for


def train_detector(
    clicks: list[Label], clips: Iterable[Clip], steps: int, seed: int
) -> Iterator[tuple[float, HeatmapNetwork]]:
    """The share of the steps that is done, and the network so far.

    `clips` are frames of whole episodes, in order. They are not read before they are needed.
    """
    rng, self_labels = np.random.default_rng(seed), None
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
                self_labels = self_labels or SelfLabels(clicks, [*clips])
                crops = Crops(clicks, [*self_labels(folded)], rng)
            drawn = rng.integers(len(crops.labels), size=2 * _MINED_FRAMES)
            for number in {*drawn[:_MINED_FRAMES], *drawn[_MINED_FRAMES:] % len(clicks)}:
                add_false_peaks(label := crops.labels[number], *peaks_of(folded, label.frame))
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
