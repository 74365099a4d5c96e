"""Diffusion Policy's head (Chi et al. 2023): a U-Net along time denoises a chunk of actions."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from trackpolicy.common.errors import InputError, import_extra
from trackpolicy.policy.layers import ExactLinear, fourier_features, masked_mean

_OCTAVES = 6
_TIME_WIDTH = 128
_GROUPS = 8
_SAMPLERS = ("ddim", "ddpm")
_PREDICTIONS = ("v_prediction", "epsilon", "sample")


class DiffusionHead(nn.Module):
    def __init__(
        self,
        context_width: int,
        horizon: int,
        action_size: int,
        width: int = 64,
        depth: int = 2,
        kernel: int = 5,
        sampler: str = "ddim",
        noise_levels: int = 100,
        steps: int = 10,
        prediction: str = "v_prediction",
        clip: float | None = None,
        draws: int = 1,
    ) -> None:
        """The U-Net has `depth` levels, the first of `width` channels and each next of twice that.

        `steps` of the `noise_levels` sample a chunk, whose normalized values stay within ±`clip`.
        `draws` noises share each encoded observation.
        """
        super().__init__()
        if sampler not in _SAMPLERS or prediction not in _PREDICTIONS:
            raise InputError(
                f"policy.head takes a sampler of {', '.join(_SAMPLERS)} and a prediction of "
                f"{', '.join(_PREDICTIONS)}, not {sampler} and {prediction}."
            )
        if width % _GROUPS or kernel % 2 == 0 or not 1 <= steps <= noise_levels:
            raise InputError(
                f"policy.head needs a width that {_GROUPS} divides, an odd kernel, and 1 to "
                f"noise_levels steps, not {width}, {kernel} and {steps}."
            )
        self.chunk_shape = (horizon, action_size)
        self.noise_levels, self.prediction, self.draws = noise_levels, prediction, draws
        self.sampler, self.clip = sampler, clip
        self.scheduler = import_extra("diffusers", "diffusion").DDPMScheduler(
            noise_levels,
            beta_schedule="squaredcos_cap_v2",
            prediction_type=prediction,
            clip_sample=clip is not None,
            clip_sample_range=clip,
            timestep_spacing="trailing",  # so that few steps still start from pure noise
        )
        self.scheduler.set_timesteps(steps)
        # For some counts, rounding makes diffusers add a level of -1, which it reads as pure noise.
        self.levels: list[int] = self.scheduler.timesteps[:steps].tolist()
        self.scheduler.set_timesteps(timesteps=self.levels)
        self.embed_level = nn.Sequential(
            ExactLinear(2 * _OCTAVES, _TIME_WIDTH), nn.Mish(), nn.Linear(_TIME_WIDTH, _TIME_WIDTH)
        )
        channels = [width * 2**level for level in range(depth)]
        self.unet = _Unet(action_size, channels, context_width + _TIME_WIDTH, kernel)

    def loss(self, context: Tensor, actions: Tensor, mask: Tensor) -> Tensor:
        """`context` is (B, C); `actions` and their `mask` are (B, horizon, A)."""
        context, actions, mask = (
            torch.cat([each] * self.draws) for each in (context, actions, mask)
        )
        noise = torch.randn_like(actions)
        levels = torch.randint(self.noise_levels, (len(actions),), device=actions.device)
        noisy = self.scheduler.add_noise(actions, noise, levels)
        if self.prediction == "v_prediction":
            target = self.scheduler.get_velocity(actions, noise, levels)
        else:
            target = noise if self.prediction == "epsilon" else actions
        return masked_mean((self._predict(context, noisy, levels) - target).square(), mask)

    def sample(self, context: Tensor, generator: torch.Generator) -> Tensor:
        """One chunk (B, horizon, A) for each context. `generator` is on the CPU."""
        chunk = torch.randn(len(context), *self.chunk_shape, generator=generator).to(context.device)
        for level, following in pairwise([*self.levels, -1]):
            predicted = self._predict(context, chunk, chunk.new_full((len(chunk),), level))
            if self.sampler == "ddim":
                chunk = self._ddim_step(chunk, predicted, level, following)
            else:
                chunk = self.scheduler.step(predicted, level, chunk, generator).prev_sample
        return chunk

    def _ddim_step(self, chunk: Tensor, predicted: Tensor, level: int, following: int) -> Tensor:
        """`chunk` (B, horizon, A) at the noise level `following`, of which -1 has no noise.

        diffusers' DDIM goes down by a fixed stride, and so misses the next level unless `steps`
        divides `noise_levels`.
        """
        alphas = self.scheduler.alphas_cumprod
        signal, spread = alphas[level] ** 0.5, (1 - alphas[level]) ** 0.5
        if self.prediction == "v_prediction":
            clean, noise = signal * chunk - spread * predicted, signal * predicted + spread * chunk
        elif self.prediction == "epsilon":
            clean, noise = (chunk - spread * predicted) / signal, predicted
        else:
            clean, noise = predicted, (chunk - signal * predicted) / spread
        if self.clip is not None:
            clean = clean.clamp(-self.clip, self.clip)
        if following < 0:
            return clean
        return alphas[following] ** 0.5 * clean + (1 - alphas[following]) ** 0.5 * noise

    def _predict(self, context: Tensor, chunk: Tensor, levels: Tensor) -> Tensor:
        level = self.embed_level(fourier_features(levels[:, None] / self.noise_levels, _OCTAVES))
        return self.unet(chunk.mT, torch.cat([context, level], dim=1)).mT.float()


class _Unet(nn.Module):
    """Maps (B, A, T) to the same shape, for any T, given a condition (B, C)."""

    def __init__(self, action_size: int, channels: list[int], condition: int, kernel: int) -> None:
        super().__init__()
        steps = list(pairwise(channels))
        self.first = _Stage(action_size, channels[0], condition, kernel)
        self.halve = nn.ModuleList(nn.Conv1d(few, few, 3, 2, 1) for few, _ in steps)
        self.down = nn.ModuleList(_Stage(few, many, condition, kernel) for few, many in steps)
        self.middle = _Stage(channels[-1], channels[-1], condition, kernel)
        steps.reverse()
        self.up = nn.ModuleList(_Stage(2 * many, few, condition, kernel) for few, many in steps)
        self.double_up = nn.ModuleList(nn.ConvTranspose1d(few, few, 4, 2, 1) for few, _ in steps)
        self.last = nn.Sequential(
            _convolution(channels[0], channels[0], kernel), nn.Conv1d(channels[0], action_size, 1)
        )

    def forward(self, chunk: Tensor, condition: Tensor) -> Tensor:
        skips = [self.first(chunk, condition)]
        for halve, down in zip(self.halve, self.down, strict=True):
            skips.append(down(halve(skips[-1]), condition))
        features = self.middle(skips[-1], condition)
        for up, double in zip(self.up, self.double_up, strict=True):
            features = up(torch.cat([features, skips.pop()], dim=1), condition)
            features = double(features)[..., : skips[-1].shape[-1]]
        return self.last(features + skips.pop())


class _Stage(nn.Module):
    """Two residual blocks, in each of which the condition scales and shifts the channels."""

    def __init__(self, inputs: int, outputs: int, condition: int, kernel: int) -> None:
        super().__init__()
        self.before = nn.ModuleList(_convolution(n, outputs, kernel) for n in (inputs, outputs))
        self.after = nn.ModuleList(_convolution(outputs, outputs, kernel) for _ in range(2))
        self.modulation = nn.Linear(condition, 4 * outputs)
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv1d(inputs, outputs, 1)

    def forward(self, features: Tensor, condition: Tensor) -> Tensor:
        modulation = self.modulation(condition)[..., None].chunk(4, dim=1)
        residual = self.shortcut(features)
        blocks = zip(self.before, self.after, modulation[:2], modulation[2:], strict=True)
        for before, after, gain, bias in blocks:
            features = residual = residual + after(before(features) * (1 + gain) + bias)
        return features


def _convolution(inputs: int, outputs: int, kernel: int) -> nn.Module:
    convolution = nn.Conv1d(inputs, outputs, kernel, padding=kernel // 2)
    return nn.Sequential(convolution, nn.GroupNorm(_GROUPS, outputs), nn.Mish())
