"""Reads that tests send to another process, which has to import them by name."""

import numpy as np

from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.video import VideoReader


def read_every_way(backend, path, order, stride=1):
    """`stride` thins out the pixels, which are costly to send back."""
    thin = np.s_[:, ::stride, ::stride]
    with VideoReader(path, backend) as video:
        one_by_one = np.concatenate([video.frames_at([index]) for index in order])
        frames, times = video.read_all()
        return {
            "shape": frames.shape,
            "all": frames[thin],
            "times": times,
            "one_by_one": one_by_one[thin],
            "by_index": video.frames_at(order)[thin],
            "by_time": video.frames_at_times(times[order].astype(np.float32), tolerance=0)[thin],
        }


def read_until_error(backend, path):
    frames = []
    try:
        with VideoReader(path, backend) as video:
            for frame in video:
                frames.append(frame)
    except InputError as error:
        return frames, str(error)
    return frames, ""
