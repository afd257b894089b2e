"""The peak memory of a peer's process, on Linux."""

from pathlib import Path


def peak_memory() -> int:
    status = Path("/proc/self/status")
    return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 if status.exists() else 0
