"""The `ffmpeg` program, which keeps the decoder out of this process."""

import functools
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from trackpolicy.datasets.video.backends.base import (
    BackendError,
    DecodingError,
    FrameRun,
    SeekingDecoder,
)
from trackpolicy.datasets.video.probe import CONTAINERS

_FRAME_LINE = re.compile(r"showinfo.* n: *\d+ pts: *(-?\d+|NOPTS) .* s:(\d+)x(\d+) ")


class FFmpegDecoder(SeekingDecoder):
    defaults: ClassVar[dict[str, Any]] = {"threads": 1, "program": "ffmpeg"}
    seek_cost = 100

    def open(self) -> None:
        program = self.options["program"]
        if shutil.which(program) is None:
            raise BackendError(
                f"there is no program {program!r} (install FFmpeg, or give `program`)"
            )
        if not re.search(rf"^ D.V... {self.info.codec} ", _ask(program, "-codecs"), re.MULTILINE):
            raise BackendError(f"this build of {program} does not decode {self.info.codec}")

    def _command(self, keyframe: int) -> list[str]:
        program, threads = self.options["program"], self.options["threads"]
        seek = f"-seek_timestamp 1 -noaccurate_seek -ss {self.info.times[keyframe] + 1e-6:.6f}"
        sync = "-fps_mode" if "-fps_mode" in _ask(program, "-h", "long") else "-vsync"
        reading = (
            "-hide_banner -nostdin -nostats -loglevel level+info -xerror -err_detect explode "
            f"-copyts -noautorotate -format_whitelist {CONTAINERS} -threads {threads} "
            f"-filter_threads 1 {seek if keyframe else ''}"
        )
        writing = (
            f"-map 0:V:0 -vf showinfo=checksum=0,setpts=N/TB {sync} passthrough "
            "-sws_flags bilinear -pix_fmt rgb24 -f rawvideo -threads 1 pipe:1"
        )
        return [program, *reading.split(), "-i", f"file:{self.info.path}", *writing.split()]

    def _frames_from(self, keyframe: int) -> FrameRun:
        height, width = self.info.size[:: -1 if self.info.quarter_turns % 2 else 1]
        # The pixels come through a pipe. The log, written first, says which frame they are.
        with (
            tempfile.NamedTemporaryFile() as sink,
            Path(sink.name).open(errors="replace") as log,
            subprocess.Popen(self._command(keyframe), stdout=subprocess.PIPE, stderr=sink) as child,
        ):
            frame = np.empty((height, width, 3), np.uint8)
            try:
                while child.stdout.readinto(frame.data) == frame.nbytes:  # type: ignore[union-attr]
                    shown = next(filter(None, map(_FRAME_LINE.search, log)), None)
                    if shown is None:
                        raise DecodingError("ffmpeg does not say which frame it gave")
                    if (int(shown[3]), int(shown[2])) != (height, width):
                        raise DecodingError(f"its size changes to {shown[2]}x{shown[3]}")
                    tick = float(self.info.time_base or 0)
                    yield None if shown[1] == "NOPTS" else int(shown[1]) * tick, frame.copy
                if child.wait():
                    log.seek(0)
                    causes = re.findall(r"\[(?:error|fatal)\] (.*)", log.read())
                    raise DecodingError("; ".join(causes[:2]) or f"exit code {child.returncode}")
            finally:
                child.kill()


@functools.cache
def _ask(program: str, *arguments: str) -> str:
    try:
        answer = subprocess.run([program, *arguments], capture_output=True, text=True, check=True)
    except subprocess.CalledProcessError as error:
        raise BackendError(f"{program} fails to run: {error.stderr.strip()[-300:]}") from error
    except OSError as error:
        raise BackendError(f"{program} fails to run: {error}") from error
    return answer.stdout
