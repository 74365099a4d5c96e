"""Moving the files of dropped episodes out of a source, and back. Nothing is ever deleted."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import write_json
from trackpolicy.datasets.guards import path_within, read_json
from trackpolicy.tools.recordings import Recordings

_LEDGER = "moved.json"  # the file of each episode id, below the source and below the trash
_SUFFIXES = {"hdf5": [""], "videos": [""], "npz": [".npz", ".NPZ"]}  # after the id


def trash_folder(source: Path) -> Path:
    """Beside the source, where no reader finds it again."""
    return Path(f"{source.resolve()}.trash")


def own_files(data: Recordings, ids: Iterable[str]) -> dict[str, Path]:
    """The file of each episode. Raises unless each has one that holds nothing else."""
    if data.format not in _SUFFIXES or not data.path.is_dir():
        raise InputError(
            f"--trash needs a folder with a file for each episode (HDF5, NPZ or video), but "
            f"{data.path} is {'a store' if data.store is not None else 'not one'}. "
            "Leave the flag out: the exclusion list alone keeps episodes from being used."
        )
    files = {}
    for episode in ids:
        file = _own_file(data, episode)
        if file is None:
            raise InputError(
                f"Episode {episode} shares its file with others, so --trash cannot move it. "
                "Leave the flag out: the exclusion list alone keeps it from being used."
            )
        if (target := trash_folder(data.path) / file.relative_to(data.path)).exists():
            raise InputError(f"{target} is already in the trash. Move or rename it first.")
        files[episode] = file
    return files


def move_to_trash(source: Path, files: dict[str, Path]) -> None:
    if not files:
        return
    folder = trash_folder(source)
    names = {episode: file.relative_to(source).as_posix() for episode, file in files.items()}
    write_json(folder / _LEDGER, _ledger(folder) | names)  # first, so that a kill loses no file
    for name in names.values():
        _move(source / name, folder / name)


def take_back(source: Path, ids: Iterable[str]) -> None:
    folder = trash_folder(source)
    ledger = _ledger(folder)
    names = [ledger.pop(episode) for episode in ids if episode in ledger]
    moves = [(path_within(folder, name), path_within(source, name)) for name in names]
    moves = [(old, new) for old, new in moves if old.exists() or old.is_symlink()]
    for old, new in moves:
        if new.exists():
            raise InputError(f"{old} cannot go back, since {new} exists again. Rename one of them.")
    for old, new in moves:
        _move(old, new)
    if names:
        write_json(folder / _LEDGER, ledger)


def _own_file(data: Recordings, episode: str) -> Path | None:
    names = episode.split("/")  # an id may go on to name a group within its file
    for depth in range(1, len(names) + 1):
        stem = "/".join(names[:depth])
        for suffix in _SUFFIXES[data.format]:
            file = data.path / (stem + suffix)
            if (suffix == "" or stem == episode) and file.is_file():
                others = (one for one in data.listed if one != episode)
                shared = not suffix and any(one.startswith(f"{stem}/") for one in others)
                return None if shared else file
    return None


def _ledger(folder: Path) -> dict[str, str]:
    return read_json(folder / _LEDGER) if (folder / _LEDGER).exists() else {}


def _move(old: Path, new: Path) -> None:
    new.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(old, new)
