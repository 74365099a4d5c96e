"""Where the server is, and the order of the joints."""

import os
from dataclasses import dataclass

from lerobot.configs.policies import PreTrainedConfig

from trackpolicy.policy.remote import RemotePolicy


@PreTrainedConfig.register_subclass("trackpolicy")
@dataclass
class TrackpolicyConfig(PreTrainedConfig):
    url: str = "ws://127.0.0.1:8000"
    timeout: float = 2.0  # seconds that a reply may take
    action_feature_names: list[str] | None = None
    push_to_hub: bool = False

    # It is never trained.
    observation_delta_indices = action_delta_indices = reward_delta_indices = None

    def connect(self) -> RemotePolicy:
        return RemotePolicy(self.url, os.environ.get("TRACKPOLICY_API_KEY"))

    def get_optimizer_preset(self) -> None:
        raise NotImplementedError("Train this policy with trackpolicy.")

    def get_scheduler_preset(self) -> None:
        return None

    def validate_features(self) -> None:
        """The server checks each observation."""
