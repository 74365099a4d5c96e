"""JPEG, PNG and TIFF files that a data set holds in its records, tables or arrays."""

import io
import struct
from collections.abc import Iterable, Iterator
from typing import Any

import cv2
import numpy as np
import simplejpeg

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.limits import check_array_size, check_frame_size

JPEG = b"\xff\xd8\xff"
PNG = b"\x89PNG\r\n\x1a\n"
_TIFF = (b"II*\x00", b"MM\x00*")


def is_measurement(file: bytes) -> bool:
    """Whether it has more than 8 bits to a value, as a depth map has."""
    if file.startswith(_TIFF):
        return _tiff(file, "A TIFF").mode.startswith(("I", "F"))
    return file.startswith(PNG) and file[24:25] == b"\x10"


def is_image_file(content: bytes) -> bool:
    return content.startswith((JPEG, PNG))


def picture(file: bytes, where: str) -> np.ndarray | bytes:
    """A JPEG as it is, and a PNG as uint8 RGB (H, W, 3). A declared format may be wrong."""
    if file.startswith(JPEG):
        return file
    return cv2.cvtColor(decode(file, cv2.IMREAD_COLOR, where), cv2.COLOR_BGR2RGB)


def frames(files: Iterable[bytes], where: str) -> Iterator[np.ndarray | bytes]:
    """Each file's `picture`, one at a time, since an episode may not fit in memory."""
    for index, file in enumerate(files):
        label = f"{where}, frame {index}"
        if index == 0:  # the others must have its size
            _size(file, label)
        yield picture(file, label)


def measurements(files: list[bytes], dtype: np.dtype, where: str) -> np.ndarray:
    """Depth maps or masks with their exact values: (T, H, W, C)."""
    check_array_size((len(files), *_size(files[0], where)), dtype.itemsize, where)
    first = _measurement(files[0], dtype, f"{where}, frame 0")
    values = np.empty((len(files), *first.shape), first.dtype)
    for index, file in enumerate(files):
        image = _measurement(file, dtype, f"{where}, frame {index}") if index else first
        if (image.shape, image.dtype) != (first.shape, first.dtype):
            raise _damaged(f"{where}, frame {index}", "it differs from the first in size or type")
        values[index] = image
    return values


def _measurement(file: bytes, dtype: np.dtype, where: str) -> np.ndarray:
    image = np.atleast_3d(decode(file, cv2.IMREAD_UNCHANGED, where))
    if image.shape[2] >= 3:
        image[..., [0, 2]] = image[..., [2, 0]]  # OpenCV gives blue first
    if dtype == np.float32 and image.shape[2] == 4 and image.dtype == np.uint8:
        return image.view(np.float32)  # a float's four bytes are stored as four channels
    return image


def decode(file: bytes, flags: int, where: str) -> np.ndarray:
    """As `cv2.imdecode` with these `flags`, once the header is known to be sound."""
    _size(file, where)
    image = cv2.imdecode(np.frombuffer(file, np.uint8), flags)
    if image is None:
        raise _damaged(where, "it cannot be decoded")
    return image


def _size(file: bytes, where: str) -> tuple[int, int]:
    """Height and width from the header, refused if absurd."""
    if file.startswith(_TIFF):
        width, height = _tiff(file, where).size
        check_frame_size(height, width, where)
        return height, width
    if not is_image_file(file):
        raise _damaged(where, "it is neither JPEG nor PNG" if file else "it is empty")
    try:
        if file.startswith(PNG):
            width, height = struct.unpack_from(">II", file, 16)
        else:
            height, width, *_ = simplejpeg.decode_jpeg_header(file)
    except (ValueError, struct.error) as error:
        raise _damaged(where, "its header cannot be read") from error
    check_frame_size(height, width, where)
    return height, width


def _tiff(file: bytes, where: str) -> Any:
    """Its header."""
    from PIL import Image

    try:
        return Image.open(io.BytesIO(file), formats=["TIFF"])
    except (OSError, Image.DecompressionBombError) as error:
        raise _damaged(where, "its header cannot be read") from error


def _damaged(where: str, cause: str) -> InputError:
    return InputError(f"{where} is a damaged image: {cause}. Repair or exclude the episode.")
