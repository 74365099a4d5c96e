"""Reading and writing video files."""

from trackpolicy.datasets.video.probe import VideoInfo, probe
from trackpolicy.datasets.video.reader import VideoReader
from trackpolicy.datasets.video.timing import align_to_steps
from trackpolicy.datasets.video.write import write_video

__all__ = ["VideoInfo", "VideoReader", "align_to_steps", "probe", "write_video"]
