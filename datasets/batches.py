"""Training batches by number: sampled, augmented, and with actions as the model sees them."""

from dataclasses import dataclass

import numpy as np

from trackpolicy.datasets.hashing import stable_seed
from trackpolicy.datasets.sampling import shares, shuffled
from trackpolicy.datasets.spec import DataSpec
from trackpolicy.datasets.windows import Batch, WindowDataset


@dataclass(frozen=True)
class Batches:
    """Batch k holds samples k * batch_size onwards of one endless, weighted stream.

    Beyond a window's keys it has `robot` (B,), the store of each sample, and `seed`, for the
    model's noise. Everything in it follows from `seed` and k.
    """

    spec: DataSpec
    windows: list[WindowDataset]  # one for each store
    weights: list[float]
    batch_size: int
    seed: int
    training: bool = True  # otherwise evaluation's view of the frames
    on_device: bool = False  # leave the pixels for `augment_on_device`

    def __getitem__(self, number: int) -> Batch:
        rng = np.random.default_rng(stable_seed(self.seed, "batch", number))
        robots = [robot for robot, windows in enumerate(self.windows) if len(windows)]
        weights = [self.weights[robot] for robot in robots]
        starts, stops = (shares(k * self.batch_size, weights) for k in (number, number + 1))
        pieces = [
            self._piece(robot, np.arange(start, stop), rng)
            for robot, start, stop in zip(robots, starts, stops, strict=True)
            if stop > start
        ]
        return _join(pieces) | {"seed": stable_seed(self.seed, "noise", number)}

    def _piece(self, robot: int, positions: np.ndarray, rng: np.random.Generator) -> Batch:
        spec, windows = self.spec, self.windows[robot]
        batch = windows.batch(shuffled(positions, len(windows), self.seed + robot), rng)
        points = spec.point_scales(robot)
        # The state as recorded, even if augmentation is about to move it as an image point.
        state = batch["obs"][spec.actions.state][:, -1] if spec.actions.mode != "absolute" else None
        batch["action"] = spec.actions.encode(batch["action"], batch["previous_action"], state)
        augment_rng = rng if self.training else None
        spec.augmentation(batch, spec.fields.cameras, points, augment_rng, self.on_device)
        for key in spec.image_points:  # for stores that lack the camera
            unseen = np.zeros(batch["obs"][key].shape[:-1], bool)
            batch.setdefault("visible", {}).setdefault(key, unseen)
        return batch | {"robot": np.full(len(positions), robot)}


def _join(pieces: list[Batch]) -> Batch:
    if len(pieces) == 1:
        return pieces[0]
    return {
        key: (_join if isinstance(value, dict) else np.concatenate)([p[key] for p in pieces])
        for key, value in pieces[0].items()
    }
