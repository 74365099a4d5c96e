"""Training the detector: first on the clicks, and then also on what it is sure of elsewhere."""

from collections.abc import Sequence

import numpy as np
import torch
from tqdm import tqdm

from trackpolicy.points.finders.detector.crops import Crops, Label
from trackpolicy.points.finders.detector.network import HeatmapNetwork, Peaks, heatmap_loss

_BATCH = 32
_LEARNING_RATE = 6e-3
_ROUNDS = (0.4, 0.2, 0.2, 0.2)  # shares of the steps. The frames are labelled anew between them
_MINED_EVERY, _MINED_FRAMES = 50, 8  # steps; frames in which false peaks are looked for
_SURE, _MARGIN = 0.7, 0.3  # a label's probability, and by how much it beats any other peak
_AGREES_PX = 24.0  # with the label in a neighbouring frame
_APART_PX = 8.0


def train_detector(
    clicks: list[Label], clips: Sequence[Sequence[np.ndarray]], steps: int, seed: int
) -> HeatmapNetwork:
    """`clips` are frames of whole episodes, in order."""
    rng = np.random.default_rng(seed)
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(seed)
        network = HeatmapNetwork(len(clicks[0].xy)).to(memory_format=torch.channels_last)
        optimizer = torch.optim.AdamW(network.parameters(), _LEARNING_RATE, foreach=True)
        starts, crops = np.cumsum(_ROUNDS[:-1]) * steps // 1, Crops(clicks, [], rng)
        for step in tqdm(range(steps), "Learning the points", disable=None, leave=False):
            if step in starts:
                folded = network.folded()
                found = [label for clip in clips for label in _sure_labels(folded, clip)]
                crops = Crops(clicks, found, rng)
            elif step and step % _MINED_EVERY == 0:
                folded = network.folded()
                drawn = rng.integers(len(crops.labels), size=_MINED_FRAMES)
                for label in [*clicks, *(crops.labels[number] for number in drawn)]:
                    label.false_peaks += _false_peaks(folded.peaks(label.frame), label.xy)
            factor = min((step + 1) / 20, 1, 2.5 * (1 - step / steps))
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * factor
            frames, xy, known = map(torch.from_numpy, crops.batch(_BATCH))
            optimizer.zero_grad()
            heatmap_loss(network(frames), xy, known).backward()
            optimizer.step()
        return network.folded()


def _sure_labels(network: HeatmapNetwork, clip: Sequence[np.ndarray]) -> list[Label]:
    peaks = [*map(network.peaks, clip)]
    xy = np.array([[*map(_clear_place, own)] for own in peaks])
    agrees = np.linalg.norm(np.diff(xy, axis=0), axis=2) < _AGREES_PX
    xy[~(np.pad(agrees, ((1, 0), (0, 0))) | np.pad(agrees, ((0, 1), (0, 0))))] = np.nan
    return [
        Label(frame, places, _false_peaks(own, places))
        for frame, places, own in zip(clip, xy, peaks, strict=True)
        if np.isfinite(places).any()
    ]


def _clear_place(peaks: Peaks) -> np.ndarray:
    best, second = np.pad(peaks.probability, (0, 2))[:2]
    return peaks.xy[0] if best >= _SURE and best - second >= _MARGIN else np.full(2, np.nan)


def _false_peaks(peaks: list[Peaks], xy: np.ndarray) -> list[complex]:
    return [
        complex(*place)
        for own, true in zip(peaks, xy, strict=True)
        for place in own.xy
        if np.linalg.norm(place - true) > _APART_PX
    ]
