"""Starts the whole app in its own process, for the benchmarks that use the real server."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.request import urlopen

import psutil

from run import ROOT


class Served(NamedTuple):
    """A running app: its URL, its process and its temporary data folder."""

    url: str
    process: psutil.Process
    home: Path

    def workers(self) -> list[psutil.Process]:
        alive = [child for child in self.process.children() if child.status() != psutil.STATUS_ZOMBIE]
        return [child for child in alive if "spawn_main" in " ".join(child.cmdline())]


@contextmanager
def served(model: Path) -> Iterator[Served]:
    command = [sys.executable, str(ROOT / "app.py"), "--no-browser", "--port", "0", "--model", str(model)]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        environment = {**os.environ, "ONNX_PLAYGROUND_HOME": home}
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
            try:
                assert process.stdout
                url, *_ = re.findall(r"http://\S+", process.stdout.readline())
                yield Served(url, psutil.Process(process.pid), Path(home))
            finally:
                process.terminate()


def wait_for(url: str) -> None:
    """Waits up to two minutes for the URL to answer without an error."""
    for _ in range(1200):
        with suppress(OSError), urlopen(url):
            return
        time.sleep(0.1)
    raise TimeoutError(url)
