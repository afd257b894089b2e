"""The real app in a process of its own."""

import re
import subprocess
import sys
import tempfile

import psutil

from run import ROOT


class App:
    def __init__(self, *arguments):
        self._log = tempfile.TemporaryFile("w+", encoding="utf-8")  # noqa: SIM115 - closed in end()
        command = [sys.executable, ROOT / "app.py", "--no-browser", "--port", "0", *map(str, arguments)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=self._log, text=True)
        announced = re.search(r"http://\S+", self.process.stdout.readline())
        assert announced, self.end()
        self.url = announced[0]

    def workers(self):
        children = psutil.Process(self.process.pid).children(recursive=True)
        return [child for child in children if child.status() != "zombie" and "spawn_main" in " ".join(child.cmdline())]

    def end(self):
        """Returns what the app wrote to stderr."""
        self.process.kill()
        self.process.communicate()
        with self._log:
            self._log.seek(0)
            return self._log.read()
