"""Arrays that wait on disk for a second pass, since all together may not fit in memory."""

import os
import pickle
from typing import IO

import numpy as np


class Spool:
    """An array for each episode id, in a nameless temporary `file`."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._offsets: dict[str, int] = {}

    def save(self, episode: str, values: np.ndarray) -> None:
        self._offsets[episode] = self._file.seek(0, os.SEEK_END)
        pickle.dump(values, self._file)

    def load(self, episode: str) -> np.ndarray:
        self._file.seek(self._offsets[episode])
        return pickle.load(self._file)
