"""Live steps as they would come back from a store, so that a network reads both alike."""

import numpy as np

from trackpolicy.datasets.images import resize
from trackpolicy.datasets.spec.fields import INSTRUCTION, Window
from trackpolicy.datasets.spec.image_points import unpack_points
from trackpolicy.datasets.spec.schema import Schema
from trackpolicy.policy.networks import Network


def live_window(network: Network, schema: Schema, history: dict[str, np.ndarray]) -> Window:
    """From (B, n_obs_steps, ...) of each input. Points are packed, and depth is read at them."""
    spec, size = network.spec, len(next(iter(history.values())))
    steps = (size, spec.n_obs_steps)
    obs = {}
    for camera, loaded in spec.fields.cameras.items():
        obs[camera] = np.zeros((*steps, *loaded, 3), np.uint8)
        for index in np.ndindex(steps) if camera in history else ():
            ingested = schema.cameras[camera].transform(history[camera][index])
            obs[camera][index] = resize(ingested, loaded)
    known = {*schema.cameras, *schema.arrays, *history}
    present = {key: np.full(size, key in known) for key in (*obs, *spec.fields.arrays)}
    window: Window = {"obs": obs, "present": present, "visible": {}}
    for key, shape in spec.fields.arrays.items():
        if key in spec.found_points:
            unpack_points(window, key, history.get(key, np.zeros((*steps, shape[0], 4), "f4")))
            continue
        values = history[key].reshape(*steps, -1) if key in history else np.zeros((*steps, 0))
        obs[key] = padded(values, shape).reshape(*steps, *shape)
        if key in network.hideable:
            window["visible"][key] = np.asarray(np.isfinite(obs[key]).all(axis=-1))
            obs[key] = np.nan_to_num(obs[key], posinf=0, neginf=0)
    obs |= {each.depth: history[each.depth] for each in spec.found_points.values() if each.depth}
    if spec.uses_language:
        window["instruction"] = history[INSTRUCTION].reshape(size, -1)[:, -1]
    return window


def padded(values: np.ndarray, shape: int | tuple[int, ...]) -> np.ndarray:
    """Zeros after the last axis, up to the size that the largest robot of a mix has."""
    wide = np.zeros((*values.shape[:-1], int(np.prod(shape))), np.float32)
    wide[..., : values.shape[-1]] = values
    return wide
