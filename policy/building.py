"""Making the parts of a network from their configs."""

from importlib import import_module
from typing import Any

from torch import nn

from trackpolicy.common.errors import InputError


def build_module(config: dict[str, Any], *arguments: Any) -> Any:
    """Construct the class that `config["_target_"]` names, with the rest as its options."""
    options = {key: value for key, value in config.items() if key != "_target_"}
    try:
        return module_class(config["_target_"])(*arguments, **options)
    except (ImportError, AttributeError, TypeError) as error:
        raise _cannot_build(config["_target_"], error) from error


def module_class(target: str) -> Any:
    module, _, name = target.rpartition(".")
    try:
        found = getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise _cannot_build(target, error) from error
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise _cannot_build(target, "it is not a torch module")
    return found


def _cannot_build(target: str, cause: object) -> InputError:
    return InputError(f"Cannot build {target}: {cause}. Check its config.")
