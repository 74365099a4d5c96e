"""Reading and writing video files."""

from trackpolicy.datasets.video.write import write_video

__all__ = ["write_video"]
