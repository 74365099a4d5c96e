"""Finding the depth map that a replay needs, if the data has one."""

import logging
from dataclasses import replace

from trackpolicy.datasets.loading.training_data import TrainingData
from trackpolicy.datasets.spec.data_spec import DataSpec
from trackpolicy.datasets.spec.schema import ArraySchema
from trackpolicy.datasets.windows import WindowDataset
from trackpolicy.pipeline.warping import Warping
from trackpolicy.points.geometry.depth import with_depth
from trackpolicy.points.geometry.landmarks import Landmarks
from trackpolicy.points.points import Points

log = logging.getLogger(__name__)


def read_depth(data: TrainingData, warping: Warping, inputs: object) -> tuple[DataSpec, Landmarks]:
    """Only where heights vary and one camera must tell them, and `inputs` are not listed."""
    spec, windows, landmarks = data.spec, data.train[0], warping.landmarks
    if len(spec.found_points) > 1 or not landmarks.usual[..., 2].any():
        return spec, landmarks
    ((name, points),), (robot,) = spec.found_points.items(), spec.embodiments
    camera = windows.stored_name(points.camera)
    episodes = [windows.store.episode(windows.records[each.episode]) for each in warping.origins]
    steps = [each.steps for each in warping.origins]
    seen_by = robot.schema.cameras[points.camera], warping.scene.cameras[camera].camera
    for key, array in _depth_maps(windows).items() if inputs is None else ():
        found = [Points.of(each.segments(camera, points.track_set)[0]) for each in episodes]
        if read := with_depth(landmarks, episodes, steps, found, key, *seen_by):
            log.info(f"Heights vary, so the policy also reads {key}. To do without, list `inputs`.")
            schema = replace(robot.schema, arrays=robot.schema.arrays | {key: array})
            own = spec.image_points | {name: replace(points, depth=key)}
            spec = replace(spec, embodiments=[replace(robot, schema=schema)], image_points=own)
            return spec, read
    log.warning(
        "The object or its goal lies at heights that vary, which one camera cannot see, so the "
        "policy takes the likeliest. A second camera or a depth map would tell."
    )
    return spec, landmarks


def _depth_maps(windows: WindowDataset) -> dict[str, ArraySchema]:
    """Those that every training episode has."""
    first, *others = (windows.store.part(record.part).schema.arrays for record in windows.records)
    return {
        key: array
        for key, array in first.items()
        if "depth" in key.lower() and len(array.shape) > 1 and array.shape[2:] in ((), (1,))
        if all(each.get(key) == array for each in others)
    }
