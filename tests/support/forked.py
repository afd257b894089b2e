"""Workers and apps that are forked from a server process, which has made their imports already.

A new worker imports for a second and a new app for four, and the tests start hundreds. A forked process runs the same
code from there on. Only Linux forks. Elsewhere, and in tests marked `spawns`, processes start as they do for users.
"""

import gc
import multiprocessing
import os
import runpy
import sys
from contextlib import chdir
from multiprocessing import forkserver, reduction
from pathlib import Path
from unittest import mock

from run import ROOT

CAN_FORK = sys.platform == "linux"
_FIRST_ENVIRONMENT = dict(os.environ)


class _Server(forkserver.ForkServer):
    """A fork server that imports one module. It starts when first needed, untouched by that test's environment."""

    def __init__(self, module):
        super().__init__()
        self.set_forkserver_preload([module])

    def ensure_running(self):
        if self._forkserver_pid is None:
            with chdir(ROOT), mock.patch.dict(os.environ, _FIRST_ENVIRONMENT, clear=True):
                super().ensure_running()


class _Forked(multiprocessing.context.ForkServerProcess if CAN_FORK else object):
    """A forked process with the environment, output and sitecustomize.py that a new process would have."""

    server = None
    outputs = (1, 2)

    def _Popen(self, process):
        with mock.patch.object(forkserver, "connect_to_new_process", self.server.connect_to_new_process):
            return super()._Popen(process)

    def __getstate__(self):
        return vars(self) | {"environment": dict(os.environ), "outputs": list(map(reduction.DupFd, self.outputs))}

    def run(self):
        gc.freeze()
        for fd, inherited in enumerate(self.outputs, 1):
            os.dup2(given := inherited.detach(), fd)
            os.close(given)
        # The server's own stream objects remember whether their files could seek.
        sys.stdout, sys.stderr = (os.fdopen(fd, "w", buffering=1, closefd=False) for fd in (1, 2))
        os.environ.clear()
        os.environ.update(self.environment)
        scripts = (Path(folder, "sitecustomize.py") for folder in os.getenv("PYTHONPATH", "").split(os.pathsep))
        if script := next(filter(Path.is_file, scripts), None):
            runpy.run_path(str(script))
        super().run()


class ForkedWorker(_Forked):
    """Takes the place of the spawn context's Process class."""

    server = _Server("tests.support.worker_imports")


class ForkedApp(_Forked):
    """Runs app.py with these arguments, and has the members of Popen that the tests use. It spawns its workers."""

    server = _Server("tests.support.app_imports")
    is_allowed = CAN_FORK

    def __init__(self, arguments, stderr):
        super().__init__(target=_run_app, args=(arguments,), daemon=True)
        reading, writing = os.pipe()
        self.outputs = (writing, stderr.fileno())
        self.start()
        os.close(writing)
        self.stdout = os.fdopen(reading, encoding="utf-8")

    @classmethod
    def is_possible(cls):
        """Whether the server's imports are those that a new app would make, which PYTHONPATH can change."""
        return cls.is_allowed and os.getenv("PYTHONPATH") == _FIRST_ENVIRONMENT.get("PYTHONPATH")

    def wait(self):
        self.join()
        return self.exitcode


def _run_app(arguments):
    multiprocessing.current_process().daemon = False  # A daemon may not start a worker.
    sys.argv = [str(ROOT / "app.py"), *arguments]
    runpy.run_path(sys.argv[0], run_name="__main__")
