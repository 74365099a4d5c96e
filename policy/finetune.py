"""Starting from another network's weights, and keeping some of them as they are.

Names are a part's and then the path within it, as in `encoder.wrist.backbone`.
"""

import logging
from collections.abc import Sequence
from fnmatch import fnmatchcase

from trackpolicy.common.errors import InputError
from trackpolicy.policy.networks import Network

log = logging.getLogger(__name__)


def load_matching(network: Network, donor: Network) -> None:
    """Copy each tensor whose name and shape agree, and list what that leaves."""
    if network.spec.has_actions != donor.spec.has_actions:
        raise InputError(
            "policy.init must be a policy for a policy, and a track predictor for a track "
            "predictor. A policy reads a predictor with policy.tracks=guided policy.predictor=DIR."
        )
    offered = {name: part.state_dict() for name, part in donor.parts().items()}
    loaded: list[str] = []
    fresh: list[str] = []
    for name, part in network.parts().items():
        own, theirs = part.state_dict(), offered.get(name, {})
        fitting = {k: v for k, v in theirs.items() if k in own and own[k].shape == v.shape}
        part.load_state_dict(fitting, strict=False)
        layers = dict.fromkeys(f"{name}.{k}".rpartition(".")[0] for k in own if k not in fitting)
        if fitting:
            loaded.append(f"{name} (in part)" if layers else name)
            fresh += layers
        elif own:
            fresh.append(name)
    if not loaded:
        raise InputError(
            "No weight of policy.init fits this network. Use the settings in its config.json."
        )
    log.info("Loaded: %s", ", ".join(loaded))
    log.info("Initialised: %s", ", ".join(fresh) or "nothing")
    if unused := [name for name in offered if offered[name] and name not in network.parts()]:
        log.info("Left behind: %s", ", ".join(unused))


def freeze(network: Network, patterns: Sequence[str]) -> None:
    """Fix the weights and the running statistics of all that lies under `patterns`."""
    parts = {name: part for name, part in network.parts().items() if part.state_dict()}
    modules = [pair for name, part in parts.items() for pair in part.named_modules(prefix=name)]
    for pattern in patterns:
        matched = [module for name, module in modules if fnmatchcase(f"{name}.", f"{pattern}.*")]
        if not matched:
            raise InputError(f"policy.freeze names {pattern!r}. The parts are {', '.join(parts)}.")
        for module in matched:
            module.requires_grad_(False).eval()
    trained = sum(weight.numel() for weight in network.parameters() if weight.requires_grad)
    if not trained:
        raise InputError("policy.freeze leaves nothing to train. Name fewer parts.")
    log.info(f"Frozen: {', '.join(patterns)}; {trained:,} parameters still train")
