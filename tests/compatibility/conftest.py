import json

import pytest

from tests.compatibility.recording import narrowed, read_recording
from tests.support import tiny
from tests.support.scenes import scene
from tests.support.scripted import scripted_model


@pytest.fixture
def recorded(request):
    """The values that are recorded under this test's name."""
    recording = getattr(request.config, "growing_recording", None) or read_recording()
    return recording.setdefault(f"{request.path.stem}::{request.node.name}", {})


@pytest.fixture
def as_recorded(request, recorded):
    """A function that asserts that each of its keyword arguments has its recorded value."""

    def compare(**now):
        if hasattr(request.config, "growing_recording"):
            recorded.update(json.loads(json.dumps(now, default=sorted)) | recorded)
        then = {key: recorded[key] for key in now}
        assert narrowed(now, then) == then

    return compare


# All are float32, since int8 tokens differ between processors, and all end on the token that ends a turn.
@pytest.fixture(scope="session")
def writer(tmp_path_factory):
    return tiny.tiny_model(tmp_path_factory.mktemp("compatibility") / "writer", eos_token_id=tiny.END)


@pytest.fixture(scope="session")
def viewer(tmp_path_factory):
    return tiny.tiny_model(tmp_path_factory.mktemp("compatibility") / "viewer", vision=True, eos_token_id=tiny.END)


@pytest.fixture(scope="session")
def greeter(tmp_path_factory):
    search = {"repetition_penalty": 1.1, "top_k": 7}
    return scripted_model(
        tmp_path_factory.mktemp("compatibility") / "greeter", "Hello; world", context=600, search=search
    )


@pytest.fixture(scope="session")
def picture(tmp_path_factory):
    path = tmp_path_factory.mktemp("compatibility") / "house.png"
    scene((90, 60)).save(path)
    return path
