"""Finding any frame of a video by its index, and decoding it with PyAV to the same pixels as in order."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import av
import numpy as np

from posefeed.core.process import available_cpus
from posefeed.errors import InputError
from posefeed.video.container import decode_packets, open_video, packets_of
from posefeed.video.fields import FramePacket
from posefeed.video.packets import NO_TIME

MAX_REORDER = 16  # No codec shows a frame further than this from where it is stored.
_MOST_THREADS = 16  # FFmpeg's own limit when it chooses.
_START = -1  # In place of a keyframe's number: the start of the file.


@dataclass(frozen=True, eq=False)
class VideoIndex:
    """What a video holds. Frame N is the Nth frame that a player shows, and packets are numbered as they are stored.

    Attributes:
        path: The file's absolute path.
        frame_count: How many frames it shows.
        height: The height of a frame in pixels, after the rotation tag is applied.
        width: Its width, likewise.
        frames_per_second: The average rate, or 30 if the file gives none.
        codec: FFmpeg's name for the codec, such as `"h264"`.
        repeats_times: Whether some frames share a timestamp.
        transposed: Whether the rotation tag swaps rows and columns.
        flipped_x: Whether it then mirrors left and right.
        flipped_y: Whether it then mirrors top and bottom.
        frame_of_packet: (packets,) the frame that each packet shows, or -1. It is empty if frames are reordered and
            the timestamps do not say how, as in AVI. A reader then counts frames as they come out of the decoder, and
            `keyframes["frame"]` is only a lower bound.
        unshown_at_start: If `frame_of_packet` is empty, how many of the first packets give no frame.
        keyframes: `KEYFRAME` records of where decoding can begin, other than at the start of the file.
        times: (frames,) when each frame is shown, in seconds after the first. It is None if the file does not say.
        container: FFmpeg's name for the file's format. It is empty for a stack, whose packets are its pages.
        pixel_format: FFmpeg's name for the layout of the stored pixels, such as `"yuv420p"`.
        colour_matrix: The number of the matrix from YCbCr to RGB in ITU-T H.273: 1 is BT.709, and 2 is untagged.
        colour_range: 1 for limited range, 2 for full range, and 0 if untagged.
        bit_depth: How many bits of each value are in use, if `bit_depth.to_uint8` converts the frames.
    """

    path: Path
    frame_count: int
    height: int
    width: int
    frames_per_second: float
    codec: str
    repeats_times: bool
    transposed: bool
    flipped_x: bool
    flipped_y: bool
    frame_of_packet: np.ndarray
    unshown_at_start: int
    keyframes: np.ndarray
    times: np.ndarray | None = None
    container: str = ""
    pixel_format: str = ""
    colour_matrix: int = 2
    colour_range: int = 0
    bit_depth: int | None = None


class Decoder:
    """FFmpeg's decoder for the video with this `index`. It seeks only if that reaches a frame sooner."""

    def __init__(self, index: VideoIndex) -> None:
        self._index = index
        self._starts = index.keyframes["frame"]
        self._next: int | None = None  # The frame that `_frames` gives next, if decoding is under way.
        self._open()

    def read(self, number: int) -> av.VideoFrame:
        """Return frame `number` as it is stored, or raise `InputError` if it is damaged."""
        try:
            frame, cause = self._decode(number), "the decoder gave no picture for it"
        except av.FFmpegError as error:
            frame, cause = None, str(error.strerror)
        if frame is None:
            self._next = None
            raise InputError(f"{self._index.path} is damaged at frame {number}: {cause}. Copy or re-encode it.")
        return frame

    def close(self) -> None:
        """Close the file."""
        self._frames: Iterator[tuple[int, av.VideoFrame]] = iter(())
        self._next = None
        self._container.close()

    def _open(self) -> None:
        self._container, self._stream = open_video(self._index.path)
        cpus = available_cpus()
        # As when FFmpeg chooses, one more thread than there are CPUs fills the time that the others wait.
        decoder = self._stream.codec_context
        decoder.thread_type, decoder.thread_count = "AUTO", min(cpus + (cpus > 1), _MOST_THREADS)
        self._untouched = True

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
        index = self._index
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

    def _packets_from(self, key: int) -> Iterator[tuple[int, FramePacket]]:
        """Numbered packets from a keyframe on. Seeks are inexact, so the keyframe is known by its place in the file."""
        untouched, self._untouched = self._untouched, False
        number = 0
        if key != _START:
            if untouched:
                self._learn_encoder(packets_of(self._container, self._stream))
            number, _, position, size, _ = self._index.keyframes[key].tolist()
            for time in self._index.keyframes["time"][max(key - 2, 0) : key + 1][::-1].tolist():
                if time == NO_TIME:
                    continue
                with suppress(av.FFmpegError):
                    self._container.seek(time, stream=self._stream)
                    packets = packets_of(self._container, self._stream)
                    packet = next((packet for packet in packets if (packet.pos or 0) >= position), None)
                    if packet is not None and (packet.pos, packet.size) == (position, size):
                        return enumerate(chain([packet], packets), number)
        if number or not untouched:
            self.close()
            self._open()
            self._untouched = False
        packets = packets_of(self._container, self._stream)
        if not number:
            return enumerate(packets)
        self._learn_encoder(packets)
        return islice(enumerate(packets, 1), number - 1, None)

    def _learn_encoder(self, packets: Iterator[FramePacket]) -> None:
        """Take the file's first packet from `packets`, and let the decoder see it before it skips ahead.

        Only that packet names the encoder. FFmpeg makes up for the faults of some, such as x264 before 2018 in 4:4:4,
        and garbles their frames if it does not know.
        """
        with suppress(av.FFmpegError):
            list(decode_packets(self._stream, enumerate(islice(packets, 1))))
        self._stream.codec_context.flush_buffers()
