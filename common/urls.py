"""Telling a URL from a path, and keeping credentials out of both commands and messages."""

import re

from trackpolicy.common.errors import InputError

_SCHEME = r"[A-Za-z][\w+.-]+://"
# A login before the host, a query such as a signature, or a Hugging Face token anywhere.
_CREDENTIALS = re.compile(rf"{_SCHEME}(?:[^/]*@|.*:.*@|.*\?|.*hf_[A-Za-z0-9]{{30}})")
_SECRET_PARTS = re.compile(r"(?<=://)[^/\s]*@|(?<=\S)\?[^\s'\"]+")


def is_url(value: object) -> bool:
    return isinstance(value, str) and bool(re.match(_SCHEME, value))


def refuse_credentials(text: str) -> None:
    """Commands are recorded in configs, checkpoints and logs. The error does not repeat `text`."""
    if _CREDENTIALS.search(text):
        raise InputError(
            "A URL holds a login, a token or a query, which would be saved with the run. Remove "
            "it, and give credentials in the environment, such as HF_TOKEN or AWS_ACCESS_KEY_ID."
        )


def without_credentials(message: str) -> str:
    """A library's message may quote a signed URL to which it was redirected."""
    return _SECRET_PARTS.sub("", message)
