"""What this computer, or the container on it, has to give."""

import math
import sys
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")


def default_threads() -> int:
    """onnxruntime's own default counts the host's cores, whatever the container may use."""
    limits = [psutil.cpu_count(logical=False) or psutil.cpu_count() or 1]
    if sys.platform != "darwin":
        limits.append(len(psutil.Process().cpu_affinity()))
    with suppress(OSError, ValueError):
        quota, period = (_CGROUP / "cpu.max").read_text().split()
        limits.append(math.ceil(int(quota) / int(period)))
    return min(limits)


def peak_memory() -> int:
    """The most bytes that this process has had resident."""
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    if sys.platform == "linux":
        # getrusage would count the parent's peak too, from before the exec.
        status = Path("/proc/self/status").read_text(errors="replace")
        return int(status.split("VmHWM:")[1].split()[0]) * 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
