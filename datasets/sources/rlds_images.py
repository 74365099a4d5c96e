"""The image files inside an RLDS record."""

import struct
from collections.abc import Iterator

import cv2
import numpy as np
import simplejpeg

from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.sources import guards

_JPEG = b"\xff\xd8\xff"
_PNG = b"\x89PNG\r\n\x1a\n"


def is_image_file(content: bytes) -> bool:
    return content.startswith((_JPEG, _PNG))


def frames(files: list[bytes], where: str) -> Iterator[np.ndarray | bytes]:
    """JPEG files as they are, and others as uint8 RGB (H, W, 3). Declared formats may be wrong."""
    _size(files[0], f"{where}, frame 0")
    for index, file in enumerate(files):
        if file.startswith(_JPEG):
            yield file
        else:
            bgr = _decode(file, cv2.IMREAD_COLOR, f"{where}, frame {index}")
            yield cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)


def measurements(files: list[bytes], dtype: np.dtype, where: str) -> np.ndarray:
    """Depth maps or masks with their exact values: (T, H, W, C)."""
    guards.check_array_size((len(files), *_size(files[0], where)), dtype.itemsize, where)
    first = _measurement(files[0], dtype, f"{where}, frame 0")
    values = np.empty((len(files), *first.shape), first.dtype)
    for index, file in enumerate(files):
        image = _measurement(file, dtype, f"{where}, frame {index}") if index else first
        if (image.shape, image.dtype) != (first.shape, first.dtype):
            raise _damaged(f"{where}, frame {index}", "it differs from the first in size or type")
        values[index] = image
    return values


def _measurement(file: bytes, dtype: np.dtype, where: str) -> np.ndarray:
    image = np.atleast_3d(_decode(file, cv2.IMREAD_UNCHANGED, where))
    if image.shape[2] >= 3:
        image[..., [0, 2]] = image[..., [2, 0]]  # OpenCV gives blue first
    if dtype == np.float32 and image.shape[2] == 4 and image.dtype == np.uint8:
        return image.view(np.float32)  # a float's four bytes are stored as four channels
    return image


def _decode(file: bytes, flags: int, where: str) -> np.ndarray:
    _size(file, where)
    image = cv2.imdecode(np.frombuffer(file, np.uint8), flags)
    if image is None:
        raise _damaged(where, "it cannot be decoded")
    return image


def _size(file: bytes, where: str) -> tuple[int, int]:
    """Height and width from the header, refused if absurd."""
    if not is_image_file(file):
        raise _damaged(where, "it is neither JPEG nor PNG" if file else "it is empty")
    try:
        if file.startswith(_PNG):
            width, height = struct.unpack_from(">II", file, 16)
        else:
            height, width, *_ = simplejpeg.decode_jpeg_header(file)
    except (ValueError, struct.error) as error:
        raise _damaged(where, "its header cannot be read") from error
    guards.check_frame_size(height, width, where)
    return height, width


def _damaged(where: str, cause: str) -> InputError:
    return InputError(f"{where} is a damaged image: {cause}. Repair or exclude the episode.")
