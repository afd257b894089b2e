"""What only Windows does to a worker: job objects, and Ctrl+C in a shared console."""

import ctypes
import subprocess
import sys

import psutil

from run import ROOT
from tests.support.running import wait_until

STUCK = """
from engine.worker.process import Timeouts, Worker
from engine.worker.protocol import WorkerCall
from tests.windows.test_system import hold_the_interpreter
worker = Worker(Timeouts())
worker.call(WorkerCall(hold_the_interpreter), lambda progress: print(worker.pid, flush=True))
"""
INTERRUPTED_AT_BIRTH = """
import ctypes, signal, time
from engine.worker.process import Timeouts, Worker
from engine.worker.protocol import WorkerCall
kernel, heard = ctypes.WinDLL("kernel32"), []
kernel.SetConsoleCtrlHandler(None, False)
signal.signal(signal.SIGINT, lambda *details: heard.append(True))
worker = Worker(Timeouts())
for _ in range(8):
    time.sleep(0.2)
    kernel.GenerateConsoleCtrlEvent(0, 0)
print(worker.call(WorkerCall(bool), print), any(heard))
"""


def hold_the_interpreter(report):
    from engine import Progress

    report(Progress(phase="loading"))
    ctypes.WinDLL("kernel32").Sleep(200)
    ctypes.PyDLL("kernel32").Sleep(600_000)


def test_a_worker_that_cannot_see_its_pipe_close_still_ends_with_its_parent():
    # Not sys.executable, which in a virtual environment is a launcher with a job object of its own.
    command = [sys._base_executable, "-c", f"import sys; sys.path[:0] = {sys.path!r}\n{STUCK}"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        ctypes.WinDLL("kernel32").Sleep(1000)
        parent.kill()
    wait_until(lambda: not worker.is_running())


def test_ctrl_c_reaches_the_app_and_not_a_worker_that_is_starting():
    command, hidden = [sys.executable, "-c", INTERRUPTED_AT_BIRTH], subprocess.CREATE_NO_WINDOW
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, creationflags=hidden)
    assert (result.stdout.split(), result.stderr) == (["True", "True"], "")
