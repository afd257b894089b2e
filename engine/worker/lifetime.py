"""Makes a worker end with its parent process, even if the worker is stuck in a call that Python cannot interrupt."""

import ctypes
import multiprocessing
import os
import signal
import sys

_EXTENDED_LIMITS, _KILL_ON_CLOSE = 9, 0x2000


def exit_with_parent_on_linux() -> None:
    """Makes Linux kill this process when its parent ends. On other systems a worker exits when its pipe closes."""
    parent = multiprocessing.parent_process()
    if parent and sys.platform == "linux":
        import fcntl

        # The parent's end of this pipe closes with the parent. That raises SIGIO, which by default kills.
        signal.signal(signal.SIGIO, signal.SIG_DFL)
        fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, fcntl.fcntl(parent.sentinel, fcntl.F_GETFL) | os.O_ASYNC)


def kill_with_parent_on_windows(process_handle: int) -> None:
    """Puts a worker in a Windows job object, which kills the worker when the calling parent process ends."""
    if sys.platform == "win32":
        kernel = ctypes.WinDLL("kernel32")
        kernel.CreateJobObjectW.restype = ctypes.c_void_p
        job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        # JOBOBJECT_EXTENDED_LIMIT_INFORMATION on 64 bits: 144 bytes, with LimitFlags at byte 16.
        limits = (ctypes.c_uint32 * 36)(0, 0, 0, 0, _KILL_ON_CLOSE)
        kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, ctypes.sizeof(limits))
        kernel.AssignProcessToJobObject(job, ctypes.c_void_p(process_handle))
