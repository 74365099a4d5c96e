"""Cameras in HDF5: raw pixels, or one JPEG or PNG a row, padded or not."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import h5py
import numpy as np
import simplejpeg

from trackpolicy.datasets.guards import as_input_error
from trackpolicy.datasets.limits import check_frame_size
from trackpolicy.datasets.sources.hdf5.file import open_file, read, where
from trackpolicy.datasets.sources.image_files import JPEG, PNG, decode, measurements
from trackpolicy.datasets.sources.pixels import PixelLayout, pixel_layout

_JPEG_END = b"\xff\xd9"
_BLOCK_BYTES, _LARGEST_BLOCK_BYTES = 4 * 2**20, 256 * 2**20
_ENCODED_ROWS = 32  # read together, where a row's size is unknown


def raw_layout(dataset: h5py.Dataset, rows: range) -> PixelLayout | None:
    """How `dataset` holds uncompressed pictures, of one camera or (T, cameras, ...) of several."""
    shape = dataset.shape
    if len(shape) == 5 and shape[1] <= 16:
        shape = (shape[0], *shape[2:])
    return pixel_layout(
        shape, dataset.dtype, lambda: np.stack(_samples(dataset, rows)), where(dataset)
    )


def encoding(dataset: h5py.Dataset, rows: range) -> str | None:
    """ "picture" if each row is an image file, "depth" if that is a 16-bit PNG, or else None."""
    dtype = dataset.dtype
    padded = (
        dataset.ndim == 2 and dtype.kind in "iu" and dtype.itemsize == 1 and dataset.shape[1] > 64
    )
    if not padded and not (dataset.ndim == 1 and dtype.kind in "OSV" and not dtype.names):
        return None
    for row in map(_as_bytes, _samples(dataset, rows)):  # several, since one may be damaged
        if row.startswith(PNG):
            return "depth" if row[24:26] == b"\x10\x00" else "picture"
        if row.startswith(JPEG):
            return "picture"
    return "picture" if dataset.name.lower().endswith(("_jpeg", "_jpg")) else None


def depth_maps(dataset: h5py.Dataset, rows: range) -> np.ndarray:
    """uint16 (T, H, W), from one PNG a row."""
    files = list(_files(dataset, rows))
    return measurements(files, np.dtype(np.uint16), where(dataset))[..., 0]


def _samples(dataset: h5py.Dataset, rows: range) -> list[np.ndarray]:
    positions = sorted({rows[0], rows[len(rows) // 2], rows[-1]})
    return [read(dataset, range(row, row + 1))[0] for row in positions]


def _as_bytes(row: object) -> bytes:
    if isinstance(row, bytes):
        return bytes(row)
    return row.tobytes() if isinstance(row, np.ndarray | np.void) else b""


def _blocks(dataset: h5py.Dataset, rows: range) -> Iterator[np.ndarray]:
    """`rows` in runs that end where chunks do, so that each chunk is decompressed once."""
    row_bytes = max(1, dataset.nbytes // len(dataset))
    chunk = dataset.chunks[0] if dataset.chunks else 1
    step = chunk * max(1, _BLOCK_BYTES // (chunk * row_bytes))
    step = _ENCODED_ROWS if dataset.dtype.kind == "O" else step
    step = min(step, max(1, _LARGEST_BLOCK_BYTES // row_bytes))
    for start in range(rows.start - rows.start % step, rows.stop, step):
        yield read(dataset, range(max(start, rows.start), min(start + step, rows.stop)))


def _files(dataset: h5py.Dataset, rows: range) -> Iterator[bytes]:
    return (_as_bytes(row) for block in _blocks(dataset, rows) for row in block)


def raw_frames(
    path: Path, key: str, rows: range, layout: PixelLayout, view: int | None
) -> Iterator[np.ndarray]:
    with open_file(path) as file:
        for block in _blocks(file[key], rows):
            yield from layout.to_rgb(block if view is None else block[:, view], f"{path}:{key}")


def encoded_frames(
    path: Path, key: str, rows: range, swapped: bool
) -> Iterator[np.ndarray | bytes]:
    """`swapped` files had RGB given to an encoder that expects BGR. Others' JPEGs pass through."""
    with open_file(path) as file:
        for step, content in enumerate(_files(file[key], rows)):
            label = f"Frame {step} of {path}:{key}"
            if content.startswith(PNG):
                bgr = decode(content, cv2.IMREAD_COLOR, label)
                yield bgr if swapped else cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)
            else:
                yield _jpeg(content, swapped, label)


def _jpeg(padded: bytes, swapped: bool, label: str) -> np.ndarray | bytes:
    end = padded.rfind(_JPEG_END)
    with as_input_error(ValueError, f"{label} is damaged", "Copy the file again."):
        if end < 0 or not padded.startswith(JPEG):
            raise ValueError("it is cut short" if padded.startswith(JPEG) else "it is no JPEG")
        jpeg = padded[: end + len(_JPEG_END)]
        height, width, _, _ = simplejpeg.decode_jpeg_header(jpeg)
        check_frame_size(height, width, label)
        return simplejpeg.decode_jpeg(jpeg, "BGR", strict=True) if swapped else jpeg
