import av
import numpy as np
import pytest

from trackpolicy.datasets.video import write_video


@pytest.mark.parametrize("size", [(48, 64), (33, 47), (1, 1)])
def test_frames_come_back_in_order_in_a_format_browsers_play(tmp_path, size):
    colours = [(200, 30, 30), (30, 200, 30), (30, 30, 200)]
    path = tmp_path / "new folder" / "clip.mp4"

    write_video(path, (np.full((*size, 3), colour, np.uint8) for colour in colours), fps=12.5)

    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        assert (stream.codec.name, stream.format.name) == ("h264", "yuv420p")
        assert stream.average_rate == 12.5
        frames = np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(stream)])
    assert frames.shape == (3, size[0] + size[0] % 2, size[1] + size[1] % 2, 3)
    np.testing.assert_allclose(frames.mean((1, 2)), colours, atol=4)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "clip.mp4"
    path.write_bytes(b"old")

    with pytest.raises(ValueError, match="frame 1"):
        write_video(path, [np.zeros((8, 8, 3), np.uint8), np.zeros((8, 6, 3), np.uint8)], 10)
    with pytest.raises(ValueError, match="no frames"):
        write_video(path, [], 10)

    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"
