"""Drafts that say who is writing them, so that those of a killed process can be removed."""

import os
import socket
import time
from pathlib import Path

import psutil

_ABANDONED_AFTER_SECONDS = 24 * 3600


def owner_mark() -> str:
    """For a draft's name, after which no + may follow."""
    return f"+{socket.gethostname()}+{os.getpid()}+"


def is_abandoned(draft: Path) -> bool:
    _, host, pid, _ = draft.name.rsplit("+", 3)
    if host != socket.gethostname():
        last_write = max(path.stat().st_mtime for path in [draft, *draft.rglob("*")])
        return time.time() - last_write > _ABANDONED_AFTER_SECONDS
    try:
        # A killed rank stays a zombie until it is reaped, which in a container may be never.
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)
