"""A learned detector's whole step as tensor operations, which ONNX can hold too."""

import torch
from torch import Tensor

from trackpolicy.points.finder import Learned
from trackpolicy.points.finders.detector.following import Memory, follow_peaks
from trackpolicy.points.finders.detector.network import PEAKS, HeatmapNetwork
from trackpolicy.points.finders.detector.refining import Refiner


class DetectorGraph:
    """Frames and places are at the working `size`, which is a height and a width."""

    def __init__(self, learned: Learned) -> None:
        self.size = tuple(learned["size"].tolist())
        self.fresh = Memory.fresh(torch.tensor(learned["usual"]), PEAKS)
        self._corner = torch.tensor(self.size[::-1]) - 0.5
        with torch.random.fork_rng(devices=[]):
            self._network = HeatmapNetwork(len(self.fresh.xy), batch_norm=False)
        keys = self._network.requires_grad_(False).state_dict()
        self._network.load_state_dict({k: torch.tensor(learned[f"weights.{k}"]) for k in keys})
        self._refine = Refiner(torch.tensor(learned["patches"]))

    def __call__(self, frame: Tensor, memory: Memory) -> tuple[Tensor, Tensor, Memory]:
        """From float RGB (H, W, 3): confidence (N,), visibility (N,), and the memory with `xy`."""
        confidence, seen, memory = follow_peaks(self._network.peaks(frame), memory)
        xy = torch.where(seen[:, None], self._refine(frame, memory.xy), memory.xy)
        return confidence, seen, memory._replace(xy=xy.clamp(min=-0.5).minimum(self._corner))
