"""Adds the values of new tests to the recording: `python -m tests.compatibility.record`.

Recorded values are never overwritten. To record a test again, first delete its line from the recording.
"""

import sys

import pytest

from run import ROOT
from tests.compatibility.recording import read_recording, write_recording


class Recorder:
    """A pytest plug-in that tells the `as_recorded` fixture where to put values that are not yet recorded."""

    def __init__(self):
        self.values = read_recording()

    def pytest_configure(self, config):
        config.growing_recording = self.values


if __name__ == "__main__":
    recorder = Recorder()
    if status := pytest.main([str(ROOT / "tests" / "compatibility")], [recorder]):
        sys.exit(status)
    write_recording(recorder.values)
