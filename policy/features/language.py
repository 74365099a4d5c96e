"""Instructions as features, through a frozen text encoder from Hugging Face."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trackpolicy.common.errors import InputError, import_extra
from trackpolicy.datasets.spec.batch import Batch
from trackpolicy.policy.features.base import Feature, with_obs

LANGUAGE_EMBEDDING = "language embedding"  # in `obs`, for other features: (B, width)

_EMBEDDING_LENGTH = 4.0  # instructions are much alike, so unit vectors would differ too little


class TextEncoder:
    """Not a module, so that it stays out of optimizers, averages and checkpoints."""

    def __init__(self, model: str) -> None:
        """`model` is a name on the hub, or a folder."""
        transformers = import_extra("transformers", "language")
        transformers.logging.disable_progress_bar()
        try:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(
                model, trust_remote_code=False
            )
            self._model = transformers.AutoModelForTextEncoding.from_pretrained(
                model, trust_remote_code=False, use_safetensors=True
            )
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot load the text encoder {model}: {str(error).splitlines()[0]} "
                "Give policy.language a model on the hub or a folder, with safetensors weights."
            ) from error
        self.width: int = self._model.config.hidden_size
        self._embedded = {"": np.zeros(self.width, np.float32)}  # an episode may have none
        # Not as a decorator, which would import Triton with this module, and that crashes a
        # process in which MuJoCo has loaded Mesa.
        self.embed = torch.compiler.disable(self._embed)

    def __deepcopy__(self, memo: Any) -> "TextEncoder":
        return self

    def _embed(self, instructions: np.ndarray) -> Tensor:
        """Strings (B,) to unit vectors (B, width). The model sees each string only once."""
        for new in set(instructions.tolist()) - self._embedded.keys():
            tokens = self._tokenizer(new, truncation=True, return_tensors="pt")
            with torch.no_grad(), torch.autocast("cpu", enabled=False):
                mean = self._model(**tokens).last_hidden_state[0].float().mean(dim=0)
            self._embedded[new] = (mean / mean.norm()).numpy()
        return torch.from_numpy(np.stack([self._embedded[each] for each in instructions]))

    def save(self, folder: Path) -> None:
        self._tokenizer.save_pretrained(folder)
        self._model.save_pretrained(folder)


class Film(nn.Module):
    """Lets the instruction choose what an encoder looks for (Perez et al. 2018)."""

    def __init__(self, language_width: int, channels: int) -> None:
        super().__init__()
        self.gain = nn.Linear(language_width, channels)

    def forward(self, maps: Tensor, language_embedding: Tensor) -> Tensor:
        """`maps` is (N, channels, h, w), and `language_embedding` (N, language_width)."""
        return maps * (1 + self.gain(language_embedding))[..., None, None]


class LanguageFeatures(Feature):
    def __init__(self, text: TextEncoder, width: int = 32) -> None:
        super().__init__()
        self.text, self.width = text, width
        self.project = nn.Linear(text.width, width)

    def observe(self, batch: Batch) -> Batch:
        return with_obs(batch, {LANGUAGE_EMBEDDING: self.embed(batch.instruction)})

    def forward(self, batch: Batch) -> Tensor:
        return batch.obs[LANGUAGE_EMBEDDING]

    def parts(self) -> dict[str, nn.Module]:
        return {"language": self}

    def embed(self, instructions: np.ndarray) -> Tensor:
        """Strings (B,) to (B, width)."""
        embedded = self.text.embed(instructions).to(self.project.weight.device)
        return self.project(embedded * _EMBEDDING_LENGTH).float()
