"""Reading any frame of a video with PyAV, with the same pixels as reading it in order."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Self

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from posefeed.core.cpus import available_cpus
from posefeed.core.files import StrPath
from posefeed.errors import InputError
from posefeed.video.container import decode_packets, open_video, packets_of
from posefeed.video.index import MAX_REORDER, NO_TIME, VideoIndex, index_video

_MOST_THREADS = 16  # FFmpeg's own limit when it chooses.
_START = -1  # In place of a keyframe's number: the start of the file.


class DamagedFrameError(InputError):
    """A frame cannot be read, although those before it may be.

    Args:
        message: What is wrong, and the remedy.
        frame: The frame's number.
    """

    def __init__(self, message: str, frame: int = 0) -> None:
        super().__init__(message)
        self.frame = frame


class VideoReader:
    """Reads any frame: `reader[n]` is frame n as (height, width, 3) uint8 RGB, upright. Reading in order never seeks.

    Args:
        video: The video's path, or its index.
    """

    def __init__(self, video: VideoIndex | StrPath) -> None:
        self.index = video if isinstance(video, VideoIndex) else index_video(video)
        self._converter = VideoReformatter()
        self._starts = self.index.keyframes["frame"]
        self._open()

    def __len__(self) -> int:
        return self.index.frame_count

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the file. Leaving a `with` block does the same."""
        self._frames: Iterator[tuple[int, av.VideoFrame]] = iter(())
        self._next: int | None = None  # The frame that `_frames` gives next, if decoding is under way.
        self._closed = True
        self._container.close()

    def __getitem__(self, number: int) -> np.ndarray:
        if self._closed:
            raise ValueError(f"The reader of {self.index.path} is closed.")
        if not 0 <= number < len(self):
            raise IndexError(f"{self.index.path} has frames 0 to {len(self) - 1}, not {number}.")
        try:
            frame, cause = self._decode(number), "the decoder gave no picture for it"
        except av.FFmpegError as error:
            frame, cause = None, str(error.strerror)
        if frame is None:
            self._next = None
            raise DamagedFrameError(
                f"{self.index.path} is damaged at frame {number}: {cause}. Copy or re-encode it.", number
            )
        return self._to_rgb(frame)

    def _open(self) -> None:
        self._container, self._stream = open_video(self.index.path)
        self._stream.thread_type, self._stream.thread_count = "AUTO", min(available_cpus(), _MOST_THREADS)
        self._untouched, self._closed = True, False
        self._next = None

    def _decode(self, number: int) -> av.VideoFrame | None:
        starts = self._starts
        key = int(np.searchsorted(starts, number, side="right")) - 1
        if self._next is None or number < self._next or (key != _START and starts[key] > self._next):
            self._restart(key, number)
        self._next = number + 1
        found, frame = next(((n, frame) for n, frame in self._frames if n >= number), (None, None))
        return frame if found == number else None

    def _restart(self, nearest: int, number: int) -> None:
        """Start decoding at the last keyframe from which frame `number` can be reached.

        That may be an earlier one than `nearest`, because the first frames of an open GOP refer to the GOP before it.
        """
        for key in range(nearest, _START - 1, -1):
            frames = self._frames_from(key)
            first = list(islice(frames, 1))
            self._frames = chain(first, frames)
            if first and key != _START and not first[0][1].key_frame:
                # With intra refresh, "keyframes" rebuild the picture only roughly. Such a file is read from its start.
                self._starts = self._starts[:0]
                self._frames = self._frames_from(_START)
                return
            if first and first[0][0] <= number:
                return

    def _frames_from(self, key: int) -> Iterator[tuple[int, av.VideoFrame]]:
        """Numbered frames from a keyframe on, without those before it, which would lack their references."""
        index = self.index
        if len(index.frame_of_packet):
            first = 0 if key == _START else index.keyframes["frame"][key]
            numbered = ((int(index.frame_of_packet[packet]), frame) for packet, frame in self._decoded_from(key))
            return ((number, frame) for number, frame in numbered if number >= first)
        if key == _START:
            return enumerate(frame for _, frame in self._decoded_from(key))
        # Frames stored just after a keyframe may be shown before it. A short look ahead finds how many.
        key_packet = int(index.keyframes["packet"][key])
        packets = [packet for packet, _ in islice(self._decoded_from(key), MAX_REORDER + 2)]
        if len(packets) < 2 or packets[0] != key_packet:
            return iter(())
        first = min(packets[1:]) - 1 - index.unshown_at_start
        return enumerate((frame for _, frame in self._decoded_from(key)), first)

    def _decoded_from(self, key: int) -> Iterator[tuple[int, av.VideoFrame]]:
        packets = self._packets_from(key)
        return decode_packets(self._stream, packets)

    def _packets_from(self, key: int) -> Iterator[tuple[int, av.Packet]]:
        """Numbered packets from a keyframe on. Seeks are inexact, so the keyframe is known by its place in the file."""
        untouched, self._untouched = self._untouched, False
        number = 0
        if key != _START:
            number, _, position, size, _ = self.index.keyframes[key].tolist()
            for time in self.index.keyframes["time"][max(key - 2, 0) : key + 1][::-1].tolist():
                if time == NO_TIME:
                    continue
                untouched = False
                with suppress(av.FFmpegError):
                    self._container.seek(time, stream=self._stream)
                    packets = packets_of(self._container, self._stream)
                    packet = next((packet for packet in packets if (packet.pos or 0) >= position), None)
                    if packet is not None and (packet.pos, packet.size) == (position, size):
                        return enumerate(chain([packet], packets), number)
        if not untouched:
            self.close()
            self._open()
            self._untouched = False
        return islice(enumerate(packets_of(self._container, self._stream)), number, None)

    def _to_rgb(self, frame: av.VideoFrame) -> np.ndarray:
        index = self.index
        width, height = (index.height, index.width) if index.transposed else (index.width, index.height)
        pixels = self._converter.reformat(frame, width, height, "rgb24", threads=1).to_ndarray()
        if index.transposed:
            pixels = pixels.transpose(1, 0, 2)
        return pixels[:: -1 if index.flipped_y else 1, :: -1 if index.flipped_x else 1]
