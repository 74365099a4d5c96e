"""LeRobot's observations as ours, through the control loop."""

from typing import Any

import numpy as np
import torch
from lerobot.policies.pretrained import PreTrainedPolicy
from torch import Tensor

from lerobot_policy_trackpolicy.configuration_trackpolicy import TrackpolicyConfig
from trackpolicy.policy.remote import ControlLoop, PolicyError


class TrackpolicyPolicy(PreTrainedPolicy):
    config_class = TrackpolicyConfig
    name = "trackpolicy"

    def __init__(self, config: TrackpolicyConfig, **_: Any) -> None:
        super().__init__(config)
        remote = config.connect()
        if (names := remote.metadata["columns"].get("action")) != config.action_feature_names:
            raise PolicyError(
                f"{config.url} now serves the joints {names}, not {config.action_feature_names}. "
                "Run `python -m lerobot_policy_trackpolicy` again."
            )
        _refuse_other_joints()
        self._inputs = remote.metadata["inputs"]
        self._loop = ControlLoop(remote, timeout=config.timeout)

    @classmethod
    def from_pretrained(cls, _: Any, *, config: Any, **__: Any) -> "TrackpolicyPolicy":
        """The weights are the server's."""
        return cls(config)

    def reset(self) -> None:
        self._loop.reset()

    def drop_queued_actions(self) -> None:
        self._loop.drop_plan()

    def select_action(self, batch: dict[str, Any], **_: Any) -> Tensor:
        batch = batch | {"instruction": batch["task"]}
        observation = {key: _unbatched(batch[key]) for key in self._inputs if key in batch}
        return torch.from_numpy(self._loop.step(observation))[None]

    def predict_action_chunk(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError("It plans ahead by itself. Use --inference.type=sync.")

    def forward(self, *_: Any) -> Any:
        raise NotImplementedError("Train this policy with trackpolicy.")

    get_optim_params = forward


def _refuse_other_joints() -> None:
    """LeRobot matches joints of other names by position, and tells a policy nothing of them."""
    from lerobot.rollout import context

    align = context._align_to_checkpoint_order

    def checked(features: dict[str, Any], names: list[str] | None, *, what: str) -> Any:
        if what == "action" and names and {*features} != {*names}:
            raise PolicyError(
                f"The robot has the joints {[*features]}, but the policy has {names}. Use the "
                "robot that recorded its demonstrations, or rename their columns and train again."
            )
        return align(features, names, what=what)

    context._align_to_checkpoint_order = checked


def _unbatched(value: Tensor | list[str] | str) -> np.ndarray | str:
    """LeRobot's frames are floats (1, C, H, W) from 0 to 1."""
    if not isinstance(value, Tensor):
        return value if isinstance(value, str) else value[0]
    if value.ndim == 4:
        value = (value * 255).round().byte().permute(0, 2, 3, 1)
    return value[0].cpu().numpy()
