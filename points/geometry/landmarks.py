"""Where the demonstrations' points lay in 3-D, and how far new pixels say that they have moved.

Lengths are in centimetres. There are K demonstrations, padded to T steps, and N points over all
cameras. An anchor is the object or the goal, in that order.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from trackpolicy.points.geometry.algebra import solved
from trackpolicy.points.geometry.turning import APART_CM

_RAY_ERROR_CM = 0.5  # by which a ray misses its point
_DEPTH_ERROR_CM = 1.0
_RIGID_CM = 8.0  # the most by which the moves of one thing's points differ


class Landmarks(NamedTuple):
    origins: Tensor  # (N, 3): of each point's camera
    inverses: Tensor  # (N, 3, 3): from x, y and 1 to the direction of that pixel's ray
    rest: Tensor  # (K, N, 3): where each lies until it is touched
    places: Tensor  # (K, T, N, 3)
    resting: Tensor  # bool (K, T, N): whether it is seen at rest
    held: Tensor  # bool (K, T, N): whether it is seen to go with the hand, as in the others
    slopes: Tensor  # (N, 3): how each point's reading in a depth map changes as it moves, if any
    depths: Tensor  # (K, N): that reading at rest, or 0
    marks: Tensor  # bool (K, 2, N): the points that show each anchor's displacement
    follows: Tensor  # (K, 3): 1 along the axes on which the goal goes with the object, or else 0
    usual: Tensor  # (K, 2, 3): what each displacement is taken to be, where pixels do not tell
    certainty: Tensor  # (K, 2, 3, 3): the inverse of its covariance
    misfit: Tensor  # (K,): the square of how far its points disagree with its hand's path
    symmetry: Tensor  # (K,): the sides from which the object is gripped alike, or 0 for no turning

    def rays(self, xy: Tensor) -> Tensor:
        """Unit vectors (B, N, 3) through the pixels (B, N, 2)."""
        rays = (self.inverses[..., :2] * xy[:, :, None]).sum(3) + self.inverses[..., 2]
        return rays / rays.square().sum(2, keepdim=True).sqrt()

    def across(self, rays: Tensor, places: Tensor) -> Tensor:
        """(..., N, 3): the shortest way from each of the `places` to its ray."""
        away = self.origins - places
        return away - rays * (away * rays).sum(-1, keepdim=True)

    def turns(self, rays: Tensor, seen: Tensor) -> Tensor:
        """(B, K) radians about z: the object's, from where its `seen` points meet their plane."""
        reach = (self.rest[..., 2] - self.origins[:, 2]) / rays[:, None, :, 2]
        now = (self.origins + rays[:, None] * reach[..., None])[..., :2]
        own = (self.marks[:, 0] & seen[:, None])[..., None]
        count = own.sum(2, keepdim=True).clamp(min=1)
        then = (self.rest[..., :2] - (self.rest[..., :2] * own).sum(2, keepdim=True) / count) * own
        now = torch.where(own, now, 0)
        across = (then[..., 0] * now[..., 1] - then[..., 1] * now[..., 0]).sum(2)
        tells = (then.square().sum((2, 3)) > 2 * APART_CM**2) & (self.symmetry > 0)
        return torch.where(tells, torch.atan2(across, (then * now).sum((2, 3))), 0)

    def believed(self, rays: Tensor, seen: Tensor) -> Tensor:
        """bool (B, K, 2, N): the marks that are `seen` (B, N), less those that are outvoted.

        A finder may take something else for a hidden point. So where one camera's points of an
        anchor disagree, the most that agree are believed, and in a tie those that moved least.
        """
        misses, own = self.across(rays[:, None], self.rest), self.marks & seen[:, None, None]
        peers = own[..., None, :] & (self.origins[:, None] == self.origins).all(2)
        gaps = (misses[:, :, None] - misses[:, :, :, None]).square().sum(4)[:, :, None]
        agree = gaps < _RIGID_CM**2
        votes = (peers & agree).sum(4) + 1 / (2 + misses.square().sum(3))[:, :, None]
        return own & ~(peers & ~agree & (votes[..., None, :] > votes[..., None])).any(4)

    def displacements(self, rays: Tensor, depths: Tensor, seen: Tensor) -> Tensor:
        """(B, K, 2, 3): the likeliest move of each anchor that puts its points on their `rays`.

        Two cameras triangulate. With one, an anchor keeps its height, unless that varied in the
        demonstrations. `depths` (B, N) are 0 where there is no reading.
        """
        flat = torch.eye(3, device=rays.device) - rays[..., None] * rays[:, :, None]
        misses, marks = self.across(rays[:, None], self.rest), self.believed(rays, seen)
        own = marks / _RAY_ERROR_CM**2  # (B, K, 2, N)
        matrices = self.certainty + (own @ flat.flatten(2)[:, None]).unflatten(3, (3, 3))
        is_read = (depths[:, None] > 0) & (self.depths > 0)
        read = (marks & is_read[:, :, None]) / _DEPTH_ERROR_CM**2
        read = read / self.slopes.square().sum(1).clamp(min=1e-12)
        along = self.slopes[:, None] * self.slopes[..., None]
        matrices = matrices + (read @ along.flatten(1)).unflatten(3, (3, 3))
        pulls = own @ misses + read @ ((depths[:, None] - self.depths)[..., None] * self.slopes)
        moves: list[Tensor] = []
        for anchor in range(2):
            usual = self.usual[:, anchor] + (self.follows * moves[0] if moves else 0)
            pull = pulls[:, :, anchor] + (self.certainty[:, anchor] * usual[..., None, :]).sum(-1)
            moves.append(solved(matrices[:, :, anchor], pull))
        return torch.stack(moves, 2)
