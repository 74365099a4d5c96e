"""Seeing a planar task from the rigid object that it moves."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.spec.batch import Batch
from trackpolicy.datasets.spec.data_spec import DataSpec
from trackpolicy.policy.features.base import EpisodeArrays, Feature, with_obs

_GOAL = "ends"  # among the statistics of its array, which travel with the weights
_ARC = 0.7  # how far jitter's turn moves the points, beside its shift along one axis
_NEAR = 0.05  # of the object's radius; the way to go is linear below it, then logarithmic


class ObjectFrame(Feature):
    """Features and axes that turn with an object, given as an array of points (N, 2) on it.

    A push does the same wherever the object lies, so in these axes one demonstration teaches it
    for every pose. The goal is where the points lie, on average, when demonstrations end.
    """

    def __init__(self, spec: DataSpec, key: str, origin: str | None, jitter: float) -> None:
        """`jitter` is the deviation of `jittered`, as a share of the way to the goal."""
        super().__init__()
        shape = spec.fields.arrays.get(key, ())
        points = spec.image_points.get(key)
        is_projected = points and points.track_set and not points.names
        if shape[1:] != (2,) or shape[0] < 2 or is_projected or spec.embodiments[1:]:
            raise InputError(
                f"policy.object={key} must be an input or a detected array of two or more points "
                "(N, 2), in a run on one store."
            )
        planar = spec.fields.action_size == 2 and spec.actions.mode != "absolute"
        if not (planar and origin and spec.fields.arrays.get(origin) == (2,)):
            raise InputError(
                "policy.object needs policy.origin, and relative or delta actions of two numbers "
                "along the points' axes."
            )
        self.key, self._origin, self._jitter = key, origin, jitter
        self.width = 4 + 2 * shape[0]
        self.goal: Tensor  # (N, 2)
        self.register_buffer("goal", torch.zeros(shape), persistent=False)
        self._statistics = spec.embodiments[0].statistics[key]
        if _GOAL in self._statistics:
            self._set_goal()

    def fit(self, episodes: EpisodeArrays) -> None:
        ends = np.array([values[-1] for values in episodes(self.key)], np.float64)
        self._statistics[_GOAL] = ends.mean(axis=0).ravel().tolist()
        self._set_goal()

    def supervise(self, batch: Batch) -> tuple[Batch, dict[str, Tensor]]:
        """Actions are displacements, which turn from the world's axes to the object's."""
        actions = torch.view_as_real(_complex(batch.action) * self._turn(batch.obs).conj())
        batch = replace(batch, action=actions)
        return with_obs(batch, self.jittered(batch.obs)) if self.training else batch, {}

    def restore(self, actions: Tensor, batch: Batch) -> Tensor:
        return torch.view_as_real(_complex(actions) * self._turn(batch.obs))

    def forward(self, batch: Batch) -> Tensor:
        """(B, width): origin and goal as the object sees them, and each point's way to go."""
        points, origin = (_complex(batch.obs[key][:, -1]) for key in (self.key, self._origin))
        goal = _complex(self.goal)
        others = torch.stack([origin, goal.mean().expand_as(origin)], dim=1)
        seen = (others - points.mean(dim=1, keepdim=True)) * self._turn(batch.obs).conj()
        # The last few percent of the way decide success, and would vanish on a linear scale.
        remaining = torch.view_as_real((goal - points) / (_NEAR * self._radius)).asinh()
        return torch.cat([torch.view_as_real(seen / self._radius), remaining], dim=1).flatten(1)

    def jittered(self, obs: dict[str, Tensor]) -> dict[str, Tensor]:
        """The object and the origin moved and turned together, at random.

        Far from the goal, a slightly different pose calls for the same push. Near it, precision
        matters, and so the noise shrinks with the distance.
        """
        points, origin = (_complex(obs[key]) for key in (self.key, self._origin))
        now = points[:, -1:]  # (B, 1, N)
        spread = self._jitter * (now - _complex(self.goal)).abs().mean(dim=2, keepdim=True)
        x, y, arc = spread * torch.randn(3, *spread.shape, device=spread.device)
        centre, turn = now.mean(dim=2, keepdim=True), torch.exp(1j * _ARC * arc / self._radius)
        both = torch.cat([points, origin[..., None]], dim=2)
        moved = torch.view_as_real((both - centre) * turn + centre + torch.complex(x, y))
        return {self.key: moved[:, :, :-1], self._origin: moved[:, :, -1]}

    def _set_goal(self) -> None:
        self.goal.copy_(torch.tensor(self._statistics[_GOAL]).view_as(self.goal))
        self._radius = max(float(_complex(self.goal).std(correction=0)), 1e-6)

    def _turn(self, obs: dict[str, Tensor]) -> Tensor:
        """Unit complex (B, 1): the rotation that best takes the goal's pose to the present one."""
        points, goal = _complex(obs[self.key][:, -1]), _complex(self.goal)
        fit = (points * (goal - goal.mean()).conj()).sum(dim=1, keepdim=True)
        return torch.polar(torch.ones_like(fit.real), fit.angle())


def _complex(xy: Tensor) -> Tensor:
    return torch.complex(xy[..., 0].float(), xy[..., 1].float())
