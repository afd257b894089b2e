"""The real app in a process of its own."""

import os
import re
import subprocess
import sys
import tempfile

import psutil

from run import ROOT
from tests.support.forked import ForkedApp


class App:
    """Starts the server on a free port with these flags, and waits until it has announced its `url`."""

    def __init__(self, *arguments):
        self._log = tempfile.TemporaryFile("w+", encoding="utf-8")  # noqa: SIM115 - closed in end()
        arguments = ["--no-browser", "--port", "0", *map(str, arguments)]
        if ForkedApp.is_possible():
            self.process = ForkedApp(arguments, self._log)
        else:
            # Importing Gradio here has set this variable, and the app must be seen to set it for itself.
            environment = {name: value for name, value in os.environ.items() if name != "GRADIO_ANALYTICS_ENABLED"}
            pipes = {"stdout": subprocess.PIPE, "stderr": self._log, "text": True}
            self.process = subprocess.Popen([sys.executable, ROOT / "app.py", *arguments], env=environment, **pipes)
        announced = re.search(r"http://\S+", self.process.stdout.readline())
        assert announced, self.end()
        self.url = announced[0]

    def workers(self):
        """Returns the app's live worker processes."""
        children = psutil.Process(self.process.pid).children(recursive=True)
        return [child for child in children if child.status() != "zombie" and "spawn_main" in " ".join(child.cmdline())]

    def end(self):
        """Kills the app, and returns what it wrote to stderr."""
        self.process.kill()
        self.process.wait()
        with self._log, self.process.stdout:
            self.process.stdout.read()  # The pipe closes once the app's workers have ended too.
            self._log.seek(0)
            return self._log.read()
