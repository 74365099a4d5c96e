"""The file in which `ControlLoop` records an episode: msgpack maps, one after another.

first  version, fps, columns by key, points by camera, and whether there was a policy
step   time, observation by key, action, intervention, points by camera, faults by key
last   facts, such as success and why it ended. There may be several of these, or none

A frame is the bytes of a JPEG. Points are (N, 4): x, y, the confidence, and 1 if seen.
"""

import numpy as np

SUFFIX, VERSION = ".rollout", 1


def is_frame(values: np.ndarray) -> bool:
    return values.dtype == np.uint8 and values.ndim == 3 and values.shape[2] == 3
