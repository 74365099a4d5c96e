"""Instructions as features, from their words or through a frozen model from Hugging Face."""

import hashlib
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trackpolicy.common.errors import InputError, import_extra
from trackpolicy.datasets.spec.batch import Batch
from trackpolicy.datasets.spec.instructions import all_words
from trackpolicy.policy.features.base import Feature, with_obs

LANGUAGE_EMBEDDING = "language embedding"  # in `obs`, for other features: (B, width)

_EMBEDDING_LENGTH = 4.0  # instructions are much alike, so unit vectors would differ too little
# Of a model of images and text, by its type, only the half that reads text is loaded and exported.
_TEXT_TOWERS = {
    "clip": "CLIPTextModelWithProjection",
    "siglip": "SiglipTextModel",
    "siglip2": "Siglip2TextModel",
}
_TOWER_OF = "text_tower_of"  # the key under which that half's config keeps the type


class TextEncoder:
    """Not a module, so that it stays out of optimizers, averages and checkpoints."""

    kind: str  # as an export records it
    _arguments: tuple[str, ...] = ()

    def __init__(self, width: int) -> None:
        self.width = width
        self._embedded = {"": np.zeros(width, np.float32)}  # an episode may have none
        # Not as a decorator, which would import Triton with this module, and that crashes a
        # process in which MuJoCo has loaded Mesa.
        self.embed = torch.compiler.disable(self._embed)

    def __deepcopy__(self, memo: Any) -> "TextEncoder":
        return self

    def __reduce__(self) -> Any:
        """For the workers of an evaluation, since `embed` cannot be pickled."""
        return type(self), self._arguments

    def _embed(self, instructions: np.ndarray) -> Tensor:
        """Strings (B,) to unit vectors (B, width). Each string is encoded only once."""
        for new in set(instructions.tolist()) - self._embedded.keys():
            vector = self._encode(new)
            self._embedded[new] = vector / max(float(np.linalg.norm(vector)), 1e-9)
        return torch.from_numpy(np.stack([self._embedded[each] for each in instructions]))

    def _encode(self, instruction: str) -> np.ndarray:
        """float32 (width,)"""
        raise NotImplementedError


class WordEncoder(TextEncoder):
    """A hashed bag of words and word pairs. It tells instructions apart, but knows no synonyms."""

    kind = "words"

    def __init__(self) -> None:
        super().__init__(256)

    def _encode(self, instruction: str) -> np.ndarray:
        words = all_words(instruction)
        terms = [*words, *map(" ".join, pairwise(words))]
        digests = b"".join(hashlib.sha256(t.encode(errors="replace")).digest() for t in terms)
        bits = np.unpackbits(np.frombuffer(digests, np.uint8)).reshape(-1, self.width)
        return (2 * bits.astype(np.float32) - 1).sum(axis=0)


class ModelEncoder(TextEncoder):
    kind = "model"

    def __init__(self, model: str) -> None:
        """`model` is a name on the hub, or a folder."""
        self._arguments = (model,)
        transformers = import_extra("transformers", "language")
        transformers.logging.disable_progress_bar()
        try:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(
                model, trust_remote_code=False
            )
            self._model = _load_model(transformers, model)
        except ImportError as error:  # SigLIP's tokenizer needs a library of its own
            raise InputError(
                f"The text encoder {model} needs another package: {' '.join(str(error).split())}"
            ) from error
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot load the text encoder {model}: {str(error).splitlines()[0]} "
                "Give policy.language a model on the hub or a folder, with safetensors weights."
            ) from error
        super().__init__(len(self._encode("a")) if self._tower else self._model.config.hidden_size)

    @property
    def _tower(self) -> str | None:
        return getattr(self._model.config, _TOWER_OF, None)

    def _encode(self, instruction: str) -> np.ndarray:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            if self._tower:
                return self._as_matched_to_images(instruction)[0].float().numpy()
            tokens = self._tokenizer(instruction, truncation=True, return_tensors="pt")
            return self._model(**tokens).last_hidden_state[0].float().mean(dim=0).numpy()

    def _as_matched_to_images(self, instruction: str) -> Tensor:
        """(1, width). SigLIP was trained on lower case, padded to full length and with no mask."""
        is_clip = self._tower == "clip"
        tokens = self._tokenizer(
            instruction.lower(),
            padding=False if is_clip else "max_length",
            padding_side="right",
            truncation=True,
            max_length=self._model.config.max_position_embeddings,
            return_tensors="pt",
        )
        output = self._model(input_ids=tokens["input_ids"])
        return output.text_embeds if is_clip else output.pooler_output

    def save(self, folder: Path) -> None:
        self._tokenizer.save_pretrained(folder)
        self._model.save_pretrained(folder)


def _load_model(transformers: Any, model: str) -> Any:
    config = transformers.PretrainedConfig.get_config_dict(model)[0]
    kind = config.get(_TOWER_OF) or config.get("model_type")
    if kind not in _TEXT_TOWERS:
        auto = transformers.AutoModel if kind == "mpnet" else transformers.AutoModelForTextEncoding
        return auto.from_pretrained(model, trust_remote_code=False, use_safetensors=True)
    # A whole CLIP states this beside the text tower's config, where the tower does not look.
    options = {key: config[key] for key in ("projection_dim",) if kind == "clip" and key in config}
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # it would list the image tower's weights as unused
    try:
        tower, report = getattr(transformers, _TEXT_TOWERS[kind]).from_pretrained(
            model, use_safetensors=True, output_loading_info=True, **options
        )
    finally:
        transformers.logging.set_verbosity(verbosity)
    if report["missing_keys"]:
        raise ValueError(f"It has no weights for {min(report['missing_keys'])}.")
    setattr(tower.config, _TOWER_OF, kind)
    return tower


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
