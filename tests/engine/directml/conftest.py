import json
import os
from pathlib import Path

import pytest

from run import ROOT
from tests.engine.directml.double import Device, read_log
from tests.support import tiny


class Rig:
    """`play` starts a scenario, in this process and in every worker that is started afterwards."""

    def __init__(self, folder, monkeypatch):
        self._folder, self._monkeypatch = folder, monkeypatch
        self.expects_violations = False

    def play(self, *faults, **scenario):
        (self._folder / "scenario.json").write_text(json.dumps({"faults": faults, **scenario}))
        return Device(self._folder).install(self._monkeypatch.setattr)

    def log(self, kind):
        return read_log(self._folder, kind)


@pytest.fixture
def directml(tmp_path, monkeypatch):
    paths = [Path(__file__).with_name("startup"), ROOT, os.environ.get("PYTHONPATH")]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, filter(None, paths))))
    monkeypatch.setenv("DIRECTML_DOUBLE", str(tmp_path))
    rig = Rig(tmp_path, monkeypatch)
    rig.play()
    yield rig
    assert rig.expects_violations or rig.log("violation") == []


@pytest.fixture(scope="session")
def dml_text(tmp_path_factory):
    """In float32, so that its tokens can be held to the CPU's."""
    return tiny.tiny_model(tmp_path_factory.mktemp("dml") / "text", "fp32", "dml", max_position_embeddings=8192)


@pytest.fixture(scope="session")
def dml_vision(tmp_path_factory):
    return tiny.tiny_model(tmp_path_factory.mktemp("dml") / "vision", "fp32", "dml", vision=True)
