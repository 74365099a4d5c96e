"""Making the objects that the config names by `_target_`."""

from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from trackpolicy.common.errors import InputError

Target = dict[str, Any]  # a `_target_` and its options


def build(target: Target) -> Any:
    """It lets the class's own error through."""
    try:
        return instantiate(target, _convert_="all")
    except InstantiationException as error:
        cause: BaseException = error
        while isinstance(cause, InstantiationException) and cause.__cause__:
            cause = cause.__cause__
        if isinstance(cause, TypeError | ImportError):
            name = target["_target_"]
            raise InputError(f"Cannot build {name}: {cause}. Check its config.") from error
        raise cause from None
