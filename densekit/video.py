"""Reading and writing video, a frame at a time."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from densekit.errors import InputError
from densekit.files import atomic_path

log = logging.getLogger(__name__)

# FFmpeg would print a line for each frame that it can't decode, without naming the file.
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")

_USUAL_RATE = 25.0
_FRAMES_TRIED_PAST_THE_END = 1000
# A decoder may still hold this many when it meets the broken end of a truncated file.
_FRAMES_HELD_BACK = 32


class Video:
    """Iterating gives each frame as upright (H, W, 3) uint8 RGB.

    A truncated file gives the frames that it has. One that is damaged on the way raises an
    `InputError` there, since the later frames would be smeared and wrongly numbered.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
        if not self._capture.grab():
            raise InputError(
                f"Can't read the video {path}. Copy it again, or convert it to H.264 MP4."
            )
        self.rate = self._capture.get(cv2.CAP_PROP_FPS) or _USUAL_RATE
        # The container's own claim, which may be an estimate.
        self.expected_frames = max(0, int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)))

    def __iter__(self) -> Iterator[np.ndarray]:
        found, frame = self._capture.retrieve()
        number = 1
        while found:
            yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
            found, frame = self._capture.read()
            number += 1
        # OpenCV reports a frame that it can't decode just as it reports the end.
        later_frames = sum(self._capture.grab() for _ in range(_FRAMES_TRIED_PAST_THE_END))
        self._capture.release()
        if later_frames > _FRAMES_HELD_BACK:
            raise InputError(
                f"The video {self._path} is damaged at frame {number:,}. Copy it again, or convert "
                "it to H.264 MP4, which leaves out the damaged part."
            )
        if number < 0.9 * self.expected_frames:
            log.warning(
                f"The video {self._path} may be cut short: it announces {self.expected_frames:,} "
                f"frames, and has {number - 1:,}."
            )


@contextmanager
def video_writer(path: Path, rate: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields a function that appends an RGB frame. The MP4 appears when it is whole."""
    writer = cv2.VideoWriter()
    with atomic_path(path) as temporary:

        def append(frame: np.ndarray) -> None:
            codec, size = cv2.VideoWriter.fourcc(*"mp4v"), (frame.shape[1], frame.shape[0])
            if not (writer.isOpened() or writer.open(str(temporary), codec, rate, size)):
                raise InputError(f"Can't write the video {path}. Try --no-overlays.")
            writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))

        try:
            yield append
        finally:
            writer.release()
