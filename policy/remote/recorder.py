"""Saving episodes as they happen, from another thread, so that no step waits for the disk."""

import atexit
import itertools
import os
import queue
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.messages import pack
from trackpolicy.datasets.spec.rollout_file import SUFFIX, VERSION, is_frame

_SYNC_SECONDS = 0.5
_BACKLOG_BYTES = 2**28
_QUALITY = 95


class Recorder:
    """Each episode is one file in `folder`, as `datasets.spec.rollout_file` describes it."""

    def __init__(self, folder: str | os.PathLike[str], header: Mapping[str, Any]) -> None:
        try:
            import simplejpeg
        except ImportError as error:
            raise InputError("Recording needs simplejpeg. Run `pip install simplejpeg`.") from error
        self._encode, self._header = simplejpeg.encode_jpeg, {"version": VERSION, **header}
        self._folder = Path(folder).expanduser()
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot record in {folder} ({error}). Give another.") from error
        self.path: Path | None = None  # of the episode that is being recorded, or else the last
        self._steps: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._writer: threading.Thread | None = None
        self._form: dict[str, tuple[int, ...]] = {}
        self._failure: Exception | None = None

    @property
    def is_recording(self) -> bool:
        return self._writer is not None

    def add(self, step: dict[str, Any]) -> None:
        """It keeps the arrays, which must not change. It raises if earlier steps were not saved."""
        size = sum(each.nbytes for each in step["observation"].values())
        if self._steps.qsize() * size > _BACKLOG_BYTES:
            self._failure = OSError("the disk or the processor is too slow for these frames")
        self._require_sound()
        form = {k: v.shape for k, v in (step["observation"] | {"action": step["action"]}).items()}
        if self._writer and form != self._form:
            raise InputError(f"This step has {form}, but its episode began with {self._form}.")
        if not self._writer:
            self._form = form
            self._writer = threading.Thread(target=self._write, daemon=True)
            self._writer.start()
            atexit.register(self.end)  # or the steps that still wait would be lost
        self._steps.put(step)

    def end(self, **facts: Any) -> None:
        """Wait until the episode is on disk. Later calls add more `facts` about it."""
        if writer := self._writer:
            atexit.unregister(self.end)
            self._steps.put(None)
            writer.join()
            self._writer, self._steps = None, queue.SimpleQueue()
        try:
            self._require_sound()
        finally:
            self._failure = None
        if self.path and facts:
            with self.path.open("ab") as file:
                file.write(pack({"facts": facts}))

    def _require_sound(self) -> None:
        if self._failure:
            raise InputError(
                f"Recording in {self._folder} has failed: {self._failure}. The earlier steps are "
                "kept."
            ) from self._failure

    def _write(self) -> None:
        try:
            with self._new_file() as file:
                file.write(pack(self._header))
                synced = time.monotonic()
                for step in iter(self._steps.get, None):
                    seen = {key: self._coded(value) for key, value in step["observation"].items()}
                    file.write(pack(step | {"observation": seen}))
                    file.flush()
                    if time.monotonic() > synced + _SYNC_SECONDS:
                        os.fsync(file.fileno())
                        synced = time.monotonic()
                os.fsync(file.fileno())
        except Exception as error:
            self._failure, self.path = error, None

    def _new_file(self) -> BinaryIO:
        """After all that are there, even if another robot records into the same folder."""
        numbers = (each.stem.removeprefix("episode_") for each in self._folder.glob(f"*{SUFFIX}"))
        first = max((int(number) for number in numbers if number.isdecimal()), default=-1) + 1
        for number in itertools.count(first):
            self.path = self._folder / f"episode_{number:06d}{SUFFIX}"
            try:
                return self.path.open("xb")
            except FileExistsError:
                continue
        raise AssertionError

    def _coded(self, values: np.ndarray) -> np.ndarray | bytes:
        return self._encode(values, _QUALITY, "RGB", "444") if is_frame(values) else values
