"""Writes the recording anew. Copy these tests into a checkout of release 1, and run there:

python -m tests.release_1.record
"""

import subprocess
import sys

import pytest

from run import ROOT
from tests.release_1.recording import write_recording

RELEASE = "144977d"


class Recorder:
    def __init__(self):
        self.values = {}

    def pytest_configure(self, config):
        config.new_recording = self.values


if __name__ == "__main__":
    if subprocess.call(["git", "diff", "--quiet", RELEASE, "app.py", "engine", "playground", "presets"], cwd=ROOT):
        sys.exit(f"This is not the code of release 1. Record in a checkout of {RELEASE}.")
    recorder = Recorder()
    if status := pytest.main([str(ROOT / "tests" / "release_1")], [recorder]):
        sys.exit(status)
    write_recording(recorder.values)
