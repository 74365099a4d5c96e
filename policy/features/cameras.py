"""A camera's frames, through an image encoder."""

from typing import Any

from torch import Tensor

from trackpolicy.datasets.spec.batch import Batch
from trackpolicy.datasets.spec.data_spec import DataSpec
from trackpolicy.policy.features.base import History
from trackpolicy.policy.features.language import LANGUAGE_EMBEDDING, Film
from trackpolicy.policy.normalizer import Normalizer


class CameraFeatures(History):
    def __init__(self, spec: DataSpec, key: str, encoder: Any, language_width: int) -> None:
        super().__init__()
        self.key, self.width = key, encoder.width * spec.n_obs_steps + 1
        self.normalizer = Normalizer(spec, key)
        self.encoder = encoder
        self.film = Film(language_width, encoder.channels) if language_width else None

    def steps(self, batch: Batch) -> Tensor:
        frames = batch.obs[self.key]
        planes = self.normalizer.planes(frames, batch.embodiment)
        if not self.film:
            return self.encoder(planes).unflatten(0, frames.shape[:2])
        language = batch.obs[LANGUAGE_EMBEDDING].repeat_interleave(frames.shape[1], dim=0)
        maps = self.film(self.encoder.maps(planes), language)
        return self.encoder.locate(maps).unflatten(0, frames.shape[:2])
