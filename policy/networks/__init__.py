"""Networks, one to a module, chosen by `_target_`. docs/extending.md shows how to write one."""

from trackpolicy.datasets.spec.batch import Batch
from trackpolicy.datasets.spec.data_spec import DataSpec
from trackpolicy.policy.networks.base import Network
from trackpolicy.policy.normalizer import Normalizer

__all__ = ["Batch", "DataSpec", "Network", "Normalizer"]
