"""Reading video that has come to harm."""

import cv2
import numpy as np
import pytest

from densekit.errors import InputError
from densekit.video import Video

FRAMES = 60


@pytest.fixture
def clip(tmp_path):
    """Each frame is a JPEG of one grey, four times its index."""
    path = tmp_path / "clip.avi"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, (32, 32))
    for index in range(FRAMES):
        writer.write(np.full((32, 32, 3), 4 * index, dtype=np.uint8))
    writer.release()
    return path


def start_of_frame(data, index):
    return len(b"\xff\xd8".join(data.split(b"\xff\xd8")[: index + 1]))


def indices_in(path):
    return [round(frame.mean() / 4) for frame in Video(path)]


def test_a_truncated_video_gives_the_frames_that_it_has(clip, caplog):
    assert indices_in(clip) == list(range(FRAMES))
    assert not caplog.text
    data = clip.read_bytes()
    clip.write_bytes(data[: start_of_frame(data, 40) + 4])
    assert indices_in(clip) == list(range(40))
    assert "announces 60 frames, and has 40" in caplog.text


def test_damage_on_the_way_is_not_taken_for_the_end(clip):
    data = bytearray(clip.read_bytes())
    start = start_of_frame(data, 5)
    end = data.index(b"\xff\xd9", start)
    data[start:end] = bytes(end - start)
    clip.write_bytes(data)
    with pytest.raises(InputError, match=r"clip\.avi is damaged at frame 6"):
        indices_in(clip)
