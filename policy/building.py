"""Making the parts of a network from their configs."""

from importlib import import_module
from types import ModuleType
from typing import Any

from torch import nn

from trackpolicy.datasets.errors import InputError


def build_module(config: dict[str, Any], *arguments: Any) -> Any:
    """Construct the class that `config["_target_"]` names, with the rest as its options."""
    options = {key: value for key, value in config.items() if key != "_target_"}
    module, _, name = config["_target_"].rpartition(".")
    try:
        constructor = getattr(import_module(module), name)
        if not (isinstance(constructor, type) and issubclass(constructor, nn.Module)):
            raise TypeError("it is not a torch module")
        return constructor(*arguments, **options)
    except (ImportError, AttributeError, TypeError) as error:
        raise InputError(
            f"Cannot build {config['_target_']}: {error}. Check its config."
        ) from error


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"This policy needs {module} ({error}). In the checkout: pip install '.[{extra}]'"
        ) from error
