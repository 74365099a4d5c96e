"""Training batches by number."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from trackpolicy.common.hashing import stable_seed
from trackpolicy.datasets.loading.pools import Endings, pools
from trackpolicy.datasets.loading.sampling import in_turn, shares, shuffled
from trackpolicy.datasets.loading.synthesis import Synthesis, Synthesize, Synthesizer
from trackpolicy.datasets.spec.batch import Batch, concatenate, make_batch
from trackpolicy.datasets.spec.data_spec import DataSpec
from trackpolicy.datasets.windows import WindowDataset


@dataclass(frozen=True)
class Batches:
    """Batch k holds samples k * batch_size onwards of one endless, weighted stream.

    Everything in it follows from `seed` and k.
    """

    spec: DataSpec
    windows: list[WindowDataset]  # one for each store
    weights: list[float]
    batch_size: int
    seed: int
    training: bool = True  # otherwise evaluation's view of the frames
    on_device: bool = False  # leave the pixels for `augment_on_device`
    endings: Endings = field(default_factory=Endings)
    synthesis: Synthesis = field(default_factory=Synthesis)
    synthesizer: Synthesize | None = None  # in place of those of `synthesis`

    def __getitem__(self, number: int) -> Batch:
        rng = np.random.default_rng(stable_seed(self.seed, "batch", number))
        stores = [store for store, windows in enumerate(self.windows) if len(windows)]
        weights = [self.weights[store] for store in stores]
        starts, stops = (shares(k * self.batch_size, weights) for k in (number, number + 1))
        pieces = [
            self._piece(store, np.arange(start, stop), rng)
            for store, start, stop in zip(stores, starts, stops, strict=True)
            if stop > start
        ]
        return replace(concatenate(pieces), seed=stable_seed(self.seed, "noise", number))

    @cached_property
    def _pools(self) -> list[list[np.ndarray]]:
        return [pools(windows, self.endings) for windows in self.windows]

    @cached_property
    def _synthesizers(self) -> list[Synthesizer]:
        actions = self.spec.actions
        points = self.spec.image_points.keys() - {*actions.state_keys}
        state = [key for key in self.spec.fields.arrays if key not in points]
        return [
            Synthesizer(windows, self.synthesis, state, actions.rotations, robot)
            for windows, robot in zip(self.windows, self.spec.embodiments, strict=False)
        ]

    def _piece(self, store: int, positions: np.ndarray, rng: np.random.Generator) -> Batch:
        spec, windows = self.spec, self.windows[store]
        if self._pools[store]:
            indices = in_turn(positions, self._pools[store], self.seed + store)
        else:
            indices = shuffled(positions, len(windows), self.seed + store)
        window = windows.batch(indices, rng)
        (self.synthesizer or self._synthesizers[store])(window, indices, rng)
        if spec.uses_language:
            records = (windows.records[number] for number in windows.locate(indices)[0])
            window["instruction"] = np.array([record.instruction or "" for record in records])
        return make_batch(spec, store, window, rng if self.training else None, self.on_device)
