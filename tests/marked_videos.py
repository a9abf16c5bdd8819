"""Videos whose frames say which they are: the background's colour is the frame number, and a dot moves over it."""

import av
import numpy as np

HEIGHT, WIDTH = 96, 128
H264 = {"codec": "libx264", "options": {"crf": "12", "g": "12", "bf": "3", "x264-params": "b-adapt=0:scenecut=0"}}
VP9 = {"codec": "libvpx-vp9", "options": {"crf": "8", "b": "0", "g": "12", "deadline": "realtime", "cpu-used": "8"}}
MJPEG = {"codec": "mjpeg", "pix_fmt": "yuvj420p", "options": {"qmin": "1", "qmax": "1"}}


def dot_at(number):
    number = np.asarray(number)
    return np.stack([60.3 + 14 * np.sin(number / 3), 45.6 + 10 * np.cos(number / 4)], axis=-1)


def marked_frame(number, dot=None, size=(HEIGHT, WIDTH)):
    x, y = dot_at(number) if dot is None else dot
    rows, columns = np.ogrid[: size[0], : size[1]]
    glow = 100 * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / (2 * 3.0**2))
    background = np.array([24 + 8 * (number % 16), 80, 24 + 8 * (number // 16)])
    return (background + glow[..., None]).round().astype(np.uint8)


def read_number(image):
    red, _, blue = np.median(image[image[..., 1] > 40], axis=0)
    return round((red - 24) / 8) + 16 * round((blue - 24) / 8)


def find_dot(image):
    brightness = image @ [0.299, 0.587, 0.114]
    background = np.median(brightness[brightness > 30])
    weights = np.maximum(brightness - background - 0.2 * (brightness.max() - background), 0)
    rows, columns = np.indices(weights.shape)
    return np.array([(weights * columns).sum(), (weights * rows).sum()]) / weights.sum()


def write_marked(path, count, *, first=0, size=(HEIGHT, WIDTH), **encoding):
    return write_frames(path, [marked_frame(first + n, size=size) for n in range(count)], **(encoding or H264))


def write_frames(path, frames, *, codec, options, pix_fmt="yuv420p", rate=30, times=None, muxing=None, prepare=None):
    with av.open(str(path), "w", options=muxing) as container:
        stream = container.add_stream(codec, rate, options=options)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.pix_fmt = pix_fmt
        if prepare:
            prepare(stream)
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts = times[number] if times else number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def decode_in_order(path):
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def copy_packets(source, target, change):
    with av.open(str(source)) as original, av.open(str(target), "w") as copy:
        stream = copy.add_stream_from_template(original.streams.video[0])
        for packet in change([packet for packet in original.demux(video=0) if packet.size]):
            packet.stream = stream
            copy.mux(packet)
    return target
