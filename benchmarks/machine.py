"""What the benchmarks share: a line on the machine, and long videos."""

import platform
import re
from importlib.metadata import distributions
from pathlib import Path

_PACKAGES = re.compile(r"av|torch|openvino|nncf|nvidia-dali-cuda\d+|kvikio-cu\d+")


def describe() -> str:
    import torch

    from posefeed.core.process import available_cpus

    facts = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", facts.read_text()) if facts.exists() else None
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    versions = sorted({f"{each.name} {each.version}" for each in distributions() if _PACKAGES.fullmatch(each.name)})
    cpu = model[1] if model else platform.machine()
    return f"{available_cpus()} cores of {cpu}, {gpu}; Python {platform.python_version()}, {', '.join(versions)}"


def repeated(source: Path, target: Path, times: int) -> tuple[str, int]:
    """The video joined to itself without re-encoding, and its number of frames."""
    import av

    with av.open(target, "w") as copy:
        for turn in range(times):
            with av.open(source) as original:
                stream = original.streams.video[0]
                output = copy.streams.video[0] if turn else copy.add_stream_from_template(stream)
                for packet in (packet for packet in original.demux(stream) if packet.size):
                    packet.pts += turn * stream.duration
                    packet.dts += turn * stream.duration
                    packet.stream = output
                    copy.mux(packet)
                frames = stream.frames
    return str(target), frames * times
