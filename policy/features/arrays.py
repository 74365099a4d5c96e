"""An array, such as the robot's state: its numbers in a row."""

import math

from torch import Tensor

from trackpolicy.datasets.spec.batch import Batch
from trackpolicy.datasets.spec.data_spec import DataSpec
from trackpolicy.policy.features.base import History
from trackpolicy.policy.normalizer import Normalizer


class ArrayFeatures(History):
    def __init__(self, spec: DataSpec, key: str) -> None:
        super().__init__()
        self.key, self.width = key, math.prod(spec.fields.arrays[key]) * spec.n_obs_steps + 1
        self.normalizer = Normalizer(spec, key)

    def steps(self, batch: Batch) -> Tensor:
        values = batch.obs[self.key]
        values = values.reshape(*values.shape[:2], -1, self.normalizer.scale.shape[1])
        return self.normalizer(values, batch.embodiment).flatten(2)
