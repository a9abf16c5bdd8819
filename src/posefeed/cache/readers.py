"""The ways to fetch an entry's data, by plain reads or through KvikIO, and choosing one that is proven to work."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import torch

from posefeed.cache.arrays import Raw
from posefeed.cache.entry import ALIGNMENT, DamagedError, Entry, file_name
from posefeed.cache.folder import list_entries
from posefeed.cache.unpacking import HOST_BLOCK
from posefeed.cache.warn_once import log
from posefeed.core.files import PARTIAL_SUFFIX
from posefeed.core.self_checks import Choice, check_in_subprocess
from posefeed.errors import UnavailableError

ReaderName = Literal["auto", "kvikio", "host"]
Finish = Callable[[bool], dict[str, Raw]]  # Waits for a read. Its argument says whether to verify the checksum.

_KVIKIO_THREADS = 4
_TRIAL_BYTES = 1 << 22  # KvikIO bypasses GPUDirect for small reads.
_verdicts: dict[tuple[str, int], list[str | None]] = {}  # By device and file system.
_kvikio_was_forked = False


@dataclass(frozen=True)
class HostReader:
    """Reads entries into host memory with plain system calls.

    Attributes:
        path: The read path's name, and why it was chosen.
    """

    path: Choice

    def here(self) -> "HostReader":
        """Return the reader to use in this process, which is always this one."""
        return self


@dataclass(frozen=True)
class KvikioReader:
    """Reads entries through KvikIO, into one buffer for each.

    Attributes:
        path: The read path's name, "gpudirect" or "kvikio-compat", and why it was chosen.
        device: Where the buffers are allocated.
    """

    path: Choice
    device: torch.device

    def start(self, entry: Entry, cleanup: ExitStack) -> Finish:
        """Begin reading an open `entry`, and return a function that waits for its blocks.

        `cleanup` receives what must be closed afterwards, and must stay open until that function has returned.
        """
        direct = self.path.name == "gpudirect"
        buffer, wait = _start_read(entry.path, entry.data_start, entry.data_size, self.device, direct, cleanup)
        if not os.path.samestat(Path(entry.path).stat(), entry.status):
            raise FileNotFoundError("another process replaced the entry before KvikIO opened it")

        def finish(verify: bool) -> dict[str, Raw]:
            if wait() != entry.data_size:
                raise DamagedError("it was cut short while being read")
            if verify:
                entry.check([buffer.cpu().numpy()])
            return {
                name: entry.read_span(entry.data_start + start, entry.data_start + end)
                if name.startswith(HOST_BLOCK)
                else buffer[start:end]
                for name, (start, end) in entry.spans.items()
            }

        return finish

    def here(self) -> "Reader":
        """Return the reader to use in this process: this one, or a `HostReader` after a fork."""
        if _kvikio_was_forked:
            return HostReader(Choice("host", "KvikIO's threads do not survive into a forked process"))
        return self


Reader = HostReader | KvikioReader


def choose_reader(name: ReaderName, device: torch.device, folder: Path) -> Reader:
    """Return the fastest reader that works here.

    Args:
        name: "host" avoids KvikIO, "kvikio" insists on it, and "auto" uses it for a GPU if it passes its check.
        device: Where tensors are wanted.
        folder: The cache's folder, on whose file system KvikIO is checked.
    """
    if name == "host":
        return HostReader(Choice("host", 'reader="host" was asked for'))
    if name == "auto" and device.type == "cpu":
        return HostReader(Choice("host", "the device is the CPU"))
    not_direct, not_compatible = try_kvikio(device, folder)
    if not_direct is None:
        return KvikioReader(Choice("gpudirect", "GPUDirect Storage passed its trial on this file system"), device)
    if not_compatible is None:
        return KvikioReader(Choice("kvikio-compat", f"GPUDirect Storage is not in use: {not_direct}"), device)
    if name == "kvikio":
        raise UnavailableError(f'reader="kvikio" does not work here: {not_compatible}. reader="host" always works.')
    log.info("The cache falls back to host reads: %s", not_compatible)
    return HostReader(Choice("host", f"KvikIO does not work here: {not_compatible}"))


def _start_read(
    path: str, offset: int, size: int, device: torch.device, direct: bool, cleanup: ExitStack
) -> tuple[torch.Tensor, Callable[[], int]]:
    """Begin reading into a new buffer. The function returned waits, and gives the number of bytes read."""
    import kvikio
    import kvikio.defaults

    buffer = torch.empty(size, dtype=torch.uint8, device=device)
    if size == 0:
        return buffer, lambda: 0
    if "KVIKIO_NTHREADS" not in os.environ and kvikio.defaults.get("num_threads") == 1:
        kvikio.defaults.set("num_threads", _KVIKIO_THREADS)  # With one, a batch's reads would merely queue.
    with kvikio.defaults.set("compat_mode", kvikio.CompatMode.OFF if direct else kvikio.CompatMode.ON):
        file = cleanup.enter_context(kvikio.CuFile(path, "r"))
    # Hold the buffer until the read has ended, even after an error, because KvikIO's threads are still writing to it.
    running = [(file.pread(_as_kvikio_buffer(buffer), size, offset), buffer)]

    def wait() -> int:
        future, _buffer = running.pop()
        return future.get()

    @cleanup.callback
    def drain() -> None:
        if running:
            with suppress(RuntimeError, OSError):
                wait()

    return buffer, wait


def _as_kvikio_buffer(buffer: torch.Tensor) -> Any:
    """Return the same memory as a NumPy or CuPy array, which KvikIO takes."""
    if not buffer.is_cuda:
        return buffer.numpy()
    import cupy

    # torch reuses memory that kernels queued on its stream may still touch, and KvikIO writes outside that stream.
    torch.cuda.current_stream(buffer.device).synchronize()
    with cupy.cuda.Device(buffer.device.index):
        return cupy.asarray(buffer)


def try_kvikio(device: torch.device, folder: Path) -> list[str | None]:
    """Check KvikIO's reads from the file system of `folder` into `device`, once in each process.

    Returns:
        Why GPUDirect fails and why compatibility mode does, with None for each that works.
    """
    if find_spec("kvikio") is None:
        return [
            'KvikIO is not installed (in the posefeed folder: make install EXTRAS=gpu, or pip install ".[gpu]")'
        ] * 2
    place = (str(device), folder.stat().st_dev if folder.exists() else -1)
    if place not in _verdicts:
        with _trial_file(folder) as path:
            cases = [{"path": path, "device": str(device), "direct": direct} for direct in (True, False)]
            _verdicts[place] = check_in_subprocess(trial, cases)
    return _verdicts[place]


@contextmanager
def _trial_file(folder: Path) -> Iterator[str]:
    """Yield a file on the cache's file system. If none can be made or found, there will be nothing to read anyway."""
    path = folder / f".{file_name(os.urandom(16).hex())}{PARTIAL_SUFFIX}"
    try:
        path.write_bytes(os.urandom(_TRIAL_BYTES))
        usable = str(path)
    except OSError:
        usable = next((file.path for file in list_entries(folder)), __file__)
    try:
        yield usable
    finally:
        with suppress(OSError):
            path.unlink()


def trial(path: str, device: str, direct: bool) -> None:
    """Raise unless KvikIO reads what a plain read does. Run it in a child process, because cuFile can abort its caller.

    Args:
        path: The file to read.
        device: The name of the device to read into.
        direct: Whether to use GPUDirect Storage, and not KvikIO's compatibility mode.
    """
    os.environ["CUFILE_ALLOW_COMPAT_MODE"] = "false"  # Or cuFile would pass by quietly copying through the host.
    import kvikio.defaults

    if direct and device == "cpu":
        raise UnavailableError("the buffers are in host memory")
    if direct and kvikio.defaults.is_compat_mode_preferred():
        raise UnavailableError("KvikIO is set to its compatibility mode, or finds no cuFile driver")
    expected = Path(path).read_bytes()[ALIGNMENT:]
    with ExitStack() as cleanup:
        buffer, wait = _start_read(path, ALIGNMENT, len(expected), torch.device(device), direct, cleanup)
        if wait() != len(expected) or buffer.cpu().numpy().tobytes() != expected:
            raise UnavailableError("it read other bytes than a plain read does")


def _note_fork() -> None:
    global _kvikio_was_forked
    _kvikio_was_forked = "kvikio" in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
