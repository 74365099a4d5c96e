"""From the keys under `policy` to the features that they ask for."""

from collections.abc import Collection
from typing import Any

from torch import nn

from trackpolicy.common.errors import InputError
from trackpolicy.datasets.spec.data_spec import DataSpec
from trackpolicy.policy.building import build_module
from trackpolicy.policy.features.arrays import ArrayFeatures
from trackpolicy.policy.features.cameras import CameraFeatures
from trackpolicy.policy.features.detection import DetectedPoints
from trackpolicy.policy.features.guides import TrackGuide
from trackpolicy.policy.features.hand import HandPlace
from trackpolicy.policy.features.language import LanguageFeatures, TextEncoder
from trackpolicy.policy.features.object_frame import ObjectFrame
from trackpolicy.policy.features.points import PointFeatures


def build_features(
    spec: DataSpec,
    *,
    encoder: dict[str, Any] | None,
    detector: dict[str, Any] | None,
    origin: str | None,
    tokens: Collection[str],
    point_encoder: dict[str, Any] | None,
    guide_grid: int,
    object: str | None,
    object_jitter: float,
    subtract_background: bool = False,
    crop_cm: float | None = None,
    text: TextEncoder | None = None,
    predictor: Any = None,
) -> dict[str, nn.Module | None]:
    """Modules in the order in which they run, by the names that their weights are saved under."""
    fields = spec.fields
    if unknown := set(tokens) - spec.image_points.keys():
        raise InputError(
            f"policy.tokens names {min(unknown)!r}. It must be an input or a detected array, "
            "and listed in data.image_points."
        )
    if origin and spec.image_points and all(each.centred for each in spec.image_points.values()):
        raise InputError(
            "policy.origin measures only points that data.image_points lists. Set it to null."
        )
    if (tokens or predictor) and not point_encoder:
        raise InputError("policy.tokens and policy.tracks=guided need a policy.point_encoder.")
    if crop_cm and not subtract_background:
        raise InputError("policy.crop_cm needs policy.subtract_background=true, or else null.")
    detected = [DetectedPoints(spec, k, detector) for k in fields.arrays if k not in spec.inputs]
    unread = fields.cameras.keys() - {points.camera for points in detected}
    if unread and not (encoder or predictor):
        raise InputError(
            f"Nothing reads camera {min(unread)!r}. Add encoder=cnn, or leave it out of `inputs`."
        )
    language = LanguageFeatures(text) if text else None
    words = language.width if language else 0
    cameras = [
        CameraFeatures(spec, key, build_module(encoder), words, subtract_background, crop_cm)
        for key in fields.cameras
        if encoder
    ]
    arrays = [
        PointFeatures(spec, key, origin, point_encoder if key in tokens else None)
        if key in spec.image_points
        else ArrayFeatures(spec, key)
        for key in fields.arrays
    ]
    guides = [
        TrackGuide(spec, camera, predictor, guide_grid, point_encoder or {})
        for camera in fields.cameras
        if predictor
    ]
    return {
        "detected": nn.ModuleList(detected),
        "language": language,
        "hand": HandPlace(spec.hand) if spec.hand else None,
        "features": nn.ModuleList([*cameras, *arrays]),
        "predictor": predictor and predictor.requires_grad_(False).eval(),
        "guides": nn.ModuleList(guides),
        "object": ObjectFrame(spec, object, origin, object_jitter) if object else None,
    }
