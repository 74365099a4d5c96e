"""What the episodes of one part have in common."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from trackpolicy.datasets.hashing import stable_hash
from trackpolicy.datasets.images import FrameTransform
from trackpolicy.datasets.store.frames import CameraSchema


@dataclass(frozen=True)
class ArraySchema:
    dtype: str  # a NumPy name, or "str"
    shape: tuple[int, ...]  # of one step
    columns: list[str] | None  # names along the last axis


@dataclass(frozen=True)
class Schema:
    cameras: dict[str, CameraSchema]
    arrays: dict[str, ArraySchema]
    timestamps: bool  # whether the source recorded them
    known_tracks: list[str]  # the sets that came with the source

    @cached_property
    def fingerprint(self) -> str:
        return stable_hash(asdict(self))

    @classmethod
    def from_json(cls, schema: dict[str, Any]) -> "Schema":
        """The inverse of `dataclasses.asdict`."""
        cameras = {name: camera_from_json(camera) for name, camera in schema["cameras"].items()}
        arrays = {
            key: ArraySchema(array["dtype"], tuple(array["shape"]), array["columns"])
            for key, array in schema["arrays"].items()
        }
        return cls(cameras, arrays, schema["timestamps"], schema["known_tracks"])


def camera_from_json(camera: dict[str, Any]) -> CameraSchema:
    transform = FrameTransform(**camera["transform"])
    return CameraSchema(
        tuple(camera["size"]), camera["codec"], tuple(camera["source_size"]), transform
    )
