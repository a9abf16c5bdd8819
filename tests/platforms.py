"""What some tests need and Windows lacks. Each reason to skip a test there, or only under Wine, is here."""

import ctypes
import shlex
import sys
from contextlib import contextmanager

import pytest

ON_WINDOWS = sys.platform == "win32"
UNDER_WINE = ON_WINDOWS and hasattr(ctypes.CDLL("ntdll"), "wine_get_version")

KILLED = 9 if ON_WINDOWS else -9  # The status of a process after `os.kill(pid, 9)`.
USUAL_PIPELINE = "portable" if ON_WINDOWS else "dali"

windows_only = pytest.mark.skipif(not ON_WINDOWS, reason="only Windows behaves so")
needs_dali = pytest.mark.skipif(ON_WINDOWS, reason="DALI does not exist for Windows")
needs_gloo = pytest.mark.skipif(UNDER_WINE, reason="under Wine, two of torch's ranks never hear each other")
needs_linux_files = pytest.mark.skipif(ON_WINDOWS, reason="on Windows, file times are coarser and PNGs get other bytes")
needs_fork = pytest.mark.skipif(ON_WINDOWS, reason="Windows cannot fork")
needs_posix_signals = pytest.mark.skipif(ON_WINDOWS, reason="Windows cannot send a signal to one process")
needs_posix_files = pytest.mark.skipif(ON_WINDOWS, reason="Windows has no FIFOs, fcntl, modes or names of bytes")
needs_symlinks = pytest.mark.skipif(ON_WINDOWS, reason="Windows lets few users make symbolic links")
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="there is no /proc")


def words_of(line):
    """Split a command that posefeed has printed, as this system's shell would."""
    return [word.strip('"') for word in shlex.split(line, posix=False)] if ON_WINDOWS else shlex.split(line)


@contextmanager
def limited(kind, most):
    """Lower a limit of this process, such as "RLIMIT_NOFILE", or skip the test."""
    resource = pytest.importorskip("resource", reason="Windows cannot limit a process's files")
    before = resource.getrlimit(limit := getattr(resource, kind))
    resource.setrlimit(limit, (most, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(limit, before)


def files_limited_to(size):
    """As on a full disk, the kernel writes what fits and refuses the rest."""
    return limited("RLIMIT_FSIZE", size)


def refuse_symlink(*_, **__):
    """Answer as Windows answers most users. Wine reports success, and makes no link."""
    raise OSError(0, "A required privilege is not held by the client", None, 1314)
