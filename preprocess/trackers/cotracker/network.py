"""CoTracker3's computation, arranged so that no large intermediate is ever held whole.

Positions here are x and y in cells of the finest feature map. A state is (points, frames, 4):
a position, then the logits of visibility and of confidence.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trackpolicy.datasets.images import Size

# Feature maps from fine to coarse, each (slots, height, width, channels). A slot holds a frame.
Pyramid = list[Tensor]

_PATCH = 49  # samples around a point, 7 x 7
_SUPPORT_GRID_SIDE = 6
_MOTION_OCTAVES = 10
_TOKENS_PER_FRAME = 2048  # encoding a frame takes about the memory of correlating this many


@dataclass(frozen=True)
class CoTrackerNetwork:
    """The steps of tracking, on an upstream model that `layers.adapt` has prepared."""

    model: Any
    device: torch.device
    dtype: torch.dtype
    resolution: Size
    iterations: int
    chunk: int  # tokens worked on at once, a token being one point in one frame
    fused: bool = False  # correlate in Triton's kernel
    compiled: bool = False  # run the functions at the end of this module through torch.compile

    def cells_per_pixel(self, size: Size) -> Tensor:
        """The scale (2,) from x and y in a frame of `size` to cells. Corners stay aligned."""
        ratios = [
            (new - 1) / max(old - 1, 1) for new, old in zip(self.resolution, size, strict=True)
        ]
        return torch.tensor(ratios[::-1]) / self.model.stride

    def support_grid(self) -> Tensor:
        """Points (36, 2) that give the model a view of the whole scene, whatever is queried."""
        from cotracker.models.core.model_utils import get_points_on_a_grid

        return get_points_on_a_grid(_SUPPORT_GRID_SIDE, self.resolution)[0] / self.model.stride

    def empty_pyramid(self, slots: int) -> Pyramid:
        height, width = (side // self.model.stride for side in self.resolution)
        return [
            self._empty(slots, height >> level, width >> level, self.model.latent_dim)
            for level in range(self.model.corr_levels)
        ]

    def blank_templates(self, points: int) -> Tensor:
        """Zeros in the shape that `templates` returns."""
        shape = (points, self.model.corr_levels, self._template_rows, self.model.latent_dim)
        return self._empty(*shape).zero_()

    def encode(self, frames: np.ndarray, pyramid: Pyramid, slot: int) -> None:
        """Write the features of `frames`, uint8 (T, H, W, 3), into `pyramid` from `slot` on."""
        for part in self._chunks(len(frames), _TOKENS_PER_FRAME):
            images = torch.from_numpy(frames[part]).to(self.device, non_blocking=True)
            images = functional.interpolate(
                images.permute(0, 3, 1, 2).float(),
                self.resolution,
                mode="bilinear",
                align_corners=True,
            )
            images = (images / 127.5 - 1).to(self.dtype)
            if self.compiled:  # only the count varies, so the other sizes can be compiled in
                torch._dynamo.maybe_mark_dynamic(images, 0)
            levels = self._step(_features, dynamic=None)(self.model, images)
            for stored, maps in zip(pyramid, levels, strict=True):
                stored[slot + part.start : slot + part.stop] = maps

    def templates(self, pyramid: Pyramid, slots: Tensor, xy: Tensor) -> Tensor:
        """How the points `xy` (N, 2) look in their `slots` (N,): (N, levels, rows, channels)."""
        slots, xy = slots.to(self.device), xy.to(self.device)
        levels = [self._patches(maps, slots, xy / 2**level) for level, maps in enumerate(pyramid)]
        return functional.pad(torch.stack(levels, 1), (0, 0, 0, self._template_rows - _PATCH))

    def refine(self, pyramid: Pyramid, slots: Tensor, templates: Tensor, state: Tensor) -> Tensor:
        """Improve `state` (N, T, 4), whose frames lie in `slots` (T,). The result is on the CPU."""
        former = self.model.updateformer
        points, frames, _ = state.shape
        slots, state = slots.to(self.device), state.to(self.device)
        clock = self.model.interpolate_time_embed(state, frames)
        extent = state.new_tensor([pyramid[0].shape[2], pyramid[0].shape[1]])
        # Sums stay in fp32, and so do the heads: bf16 would round a long move by whole pixels.
        tokens = state.new_empty(points + former.num_virtual_tracks, frames, former.hidden_size)
        for _ in range(self.iterations):
            with torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16):
                for part in self._chunks(points, frames):
                    matches = self._matches(pyramid, slots, templates[part], state[part, :, :2])
                    self._step(_embed)(former, matches, state[part], clock, extent, tokens[part])
                tokens[points:] = former.virual_tracks[0]  # upstream's spelling
                self._attend(tokens)
            real = tokens[:points]
            state = state + torch.cat([former.flow_head(real), former.vis_conf_head(real)], -1)
        return state.cpu()

    def _matches(
        self, pyramid: Pyramid, slots: Tensor, templates: Tensor, xy: Tensor
    ) -> list[Tensor]:
        """How the surroundings of `xy` (N, T, 2) match the templates: (N, T, 256) a level."""
        return [
            self.model.corr_mlp(self._scores(maps, slots, xy / 2**level, templates[:, level]))
            for level, maps in enumerate(pyramid)
        ]

    def _scores(self, maps: Tensor, slots: Tensor, xy: Tensor, templates: Tensor) -> Tensor:
        """Each sample around `xy` (N, T, 2) against each of its template's: (N, T, 49 * rows)."""
        if self.fused:
            from trackpolicy.preprocess.trackers.cotracker.kernel import correlate

            return correlate(maps, slots, xy, templates)
        # One product a point, since all of its frames meet the same template.
        scores = self._patches(maps, slots, xy).flatten(1, 2) @ templates.mT
        return scores.view(*xy.shape[:2], -1)

    def _patches(self, maps: Tensor, slots: Tensor, xy: Tensor) -> Tensor:
        """Bilinear 7 x 7 patches (..., 49, channels) around `xy` (..., 2), x varying slowest.

        A sample is a weighted sum of four rows of a table, which `embedding_bag` computes in one
        pass over contiguous memory. `grid_sample` strides across the maps once a channel.
        """
        _, height, width, channels = maps.shape
        radius = self.model.corr_radius
        corner = xy.floor()
        reach = corner.long()[..., None] + torch.arange(-radius, radius + 2, device=self.device)
        columns = reach[..., 0, :].clamp(0, width - 1)  # borders repeat
        rows = (reach[..., 1, :].clamp(0, height - 1) + slots[..., None] * height) * width
        cells = (columns[..., :, None] + rows[..., None, :]).unfold(-2, 2, 1).unfold(-2, 2, 1)
        shares = torch.stack([1 - (xy - corner), xy - corner], -1)
        weights = (shares[..., 0, :, None] * shares[..., 1, None, :]).to(maps.dtype)
        samples = functional.embedding_bag(
            cells.reshape(-1, 4),
            maps.view(-1, channels),
            per_sample_weights=weights[..., None, None, :, :].expand(cells.shape).reshape(-1, 4),
            mode="sum",
        )
        return samples.view(*xy.shape[:-1], (2 * radius + 1) ** 2, channels)

    def _attend(self, tokens: Tensor) -> None:
        """Run the transformer in place on `tokens` (N + virtual tracks, T, width).

        Attention over time never mixes tracks, and attention over space never mixes frames, so
        cutting each along the other axis changes nothing.
        """
        former = self.model.updateformer
        tracks, frames, _ = tokens.shape
        for over_time, *over_space in zip(
            former.time_blocks,
            former.space_virtual2point_blocks,
            former.space_virtual_blocks,
            former.space_point2virtual_blocks,
            strict=True,
        ):
            for part in self._chunks(tracks, frames):
                self._step(_attend_over_time)(over_time, tokens[part])
            for part in self._chunks(frames, tracks):
                scenes = tokens[:, part].transpose(0, 1)
                self._step(_attend_over_space)(*over_space, former.virual_tracks, scenes)

    def _step(self, function: Callable[..., Any], dynamic: bool | None = True) -> Any:
        return _compile(function, dynamic=dynamic) if self.compiled else function

    @property
    def _template_rows(self) -> int:
        """A patch's samples, and the zeros that `layers.align` has made room for."""
        return self.model.corr_mlp.fc1.in_features // _PATCH

    def _chunks(self, count: int, tokens_each: int) -> Iterator[slice]:
        size = max(1, self.chunk // tokens_each)
        return (slice(start, min(start + size, count)) for start in range(0, count, size))

    def _empty(self, *shape: int) -> Tensor:
        return torch.empty(shape, dtype=self.dtype, device=self.device)


_compile = cache(torch.compile)


def _features(model: Any, images: Tensor) -> Pyramid:
    """The pyramid of `images` (T, 3, H, W), which range from -1 to 1."""
    levels = [functional.normalize(model.fnet(images).float(), dim=1, eps=1e-6)]
    while len(levels) < model.corr_levels:
        levels.append(functional.avg_pool2d(levels[-1], 2))
    return [maps.permute(0, 2, 3, 1).to(images.dtype) for maps in levels]


def _embed(
    former: Any, matches: list[Tensor], state: Tensor, clock: Tensor, extent: Tensor, out: Tensor
) -> None:
    """Make tokens `out` (N, T, width) of the logits, the matches, and the motion over `extent`."""
    from cotracker.models.core.cotracker.cotracker3_online import posenc

    xy = state[..., :2]
    steps = torch.cat([xy[:, :1], xy, xy[:, -1:]], 1).diff(dim=1) / extent
    motion = posenc(torch.cat([-steps[:, 1:], steps[:, :-1]], -1), 0, _MOTION_OCTAVES)
    inputs = torch.cat([state[..., 2:], *matches, motion], -1).add_(clock)
    layer = former.input_transform
    inputs = inputs.to(layer.weight.dtype)
    if zeros := layer.in_features - inputs.shape[2]:
        inputs = functional.pad(inputs, (0, zeros))
    out.copy_(layer(inputs))


def _attend_over_time(block: Any, tracks: Tensor) -> None:
    """Update `tracks` (N, T, width) in place."""
    tracks.copy_(block(tracks))


def _attend_over_space(collect: Any, mix: Any, spread: Any, seeds: Tensor, scenes: Tensor) -> None:
    """Update `scenes` (T, N + virtual tracks, width) in place. Points meet only virtual tracks."""
    points = scenes.shape[1] - seeds.shape[1]  # `seeds` (1, virtual tracks, 1, width)
    real = scenes[:, :points].contiguous()
    virtual = mix(collect(scenes[:, points:].contiguous(), real))
    scenes[:, :points], scenes[:, points:] = spread(real, virtual), virtual
