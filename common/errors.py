"""The error that is written for the user."""

from importlib import import_module
from typing import Any


class InputError(ValueError):
    """Input that the user can correct. The message gives the cause and the fix.

    Commands print it without a traceback.
    """


def describe(error: BaseException) -> str:
    """One message for an error, with its type unless it was written for the user."""
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def import_extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module}, which failed to import ({error}). "
            f"Run `pip install '.[{extra}]'` in the checkout."
        ) from error
