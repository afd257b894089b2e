"""Measures this computer's cores and memory, taking container limits into account."""

import math
import platform
import sys
import timeit
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUP, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# For cgroup v2 and v1: the file with the limit, the file with the usage, and the reclaimable parts of that usage.
_CGROUP_FILES = (
    ("memory.max", "memory.current", ("inactive_file", "active_file")),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", ("total_inactive_file", "total_active_file")),
)


def default_threads() -> int:
    """Returns how many cores this process may use. onnxruntime's own default ignores a container's limits."""
    limits = [psutil.cpu_count(logical=False) or psutil.cpu_count() or 1]
    if sys.platform != "darwin":
        limits.append(len(psutil.Process().cpu_affinity()))
    with suppress(OSError, ValueError):
        quota, period = (_CGROUP / "cpu.max").read_text().split()
        limits.append(math.ceil(int(quota) / int(period)))
    return min(limits)


def processor_name() -> str:
    with suppress(OSError, IndexError):
        return Path("/proc/cpuinfo").read_text().split("model name")[1].split("\n")[0].strip("\t :")
    return platform.processor() or platform.machine()


def operations_per_second() -> float:
    """Measures how fast NumPy multiplies large float32 matrices."""
    import numpy as np

    matrix = np.ones((1024, 1024), np.float32)
    return 2 * len(matrix) ** 3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=4))


def free_memory() -> int:
    """Returns the free memory in bytes: the system's, or less if a container (cgroup) limits this process."""
    free = [int(psutil.virtual_memory().available)]
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers in ("", "memory"):
                root = _CGROUP / controllers
                own = root / path.lstrip("/")
                free += [_free_in_cgroup(group) for group in (own, *own.parents) if group.is_relative_to(root)]
    return min(free)


def _free_in_cgroup(group: Path) -> int:
    for limit, usage, reclaimable in _CGROUP_FILES:
        with suppress(OSError, ValueError):
            stats = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
            used = int((group / usage).read_text()) - sum(int(stats.get(name, 0)) for name in reclaimable)
            return max(0, int((group / limit).read_text()) - used)
    return sys.maxsize


def resident_memory(pid: int | None = None) -> int:
    """Returns the resident bytes of process `pid` (by default this process), or 0 if that process has ended."""
    with suppress(psutil.Error):
        return int(psutil.Process(pid).memory_info().rss)
    return 0


def peak_memory() -> int:
    """Returns this process's peak resident memory, in bytes."""
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    if sys.platform == "linux":
        # getrusage would count the parent's peak too, from before the exec.
        status = Path("/proc/self/status").read_text(errors="replace")
        return int(status.split("VmHWM:")[1].split()[0]) * 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
