import pytest

from tests.release_1.recording import narrowed, read_recording
from tests.support import tiny
from tests.support.scenes import scene
from tests.support.scripted import scripted_model


@pytest.fixture
def as_released(request):
    """Compares a value with the one that is recorded under the test's name."""
    name = f"{request.path.stem}::{request.node.name}"

    def compare(**now):
        if hasattr(request.config, "new_recording"):
            request.config.new_recording.setdefault(name, {}).update(now)
        else:
            recorded = read_recording()[name]
            then = {key: recorded[key] for key in now}
            assert narrowed(now, then) == then

    return compare


# All are float32, since int8 tokens differ between processors, and all end on the token that ends a turn.
@pytest.fixture(scope="session")
def writer(tmp_path_factory):
    return tiny.tiny_model(tmp_path_factory.mktemp("release") / "writer", eos_token_id=tiny.END)


@pytest.fixture(scope="session")
def viewer(tmp_path_factory):
    return tiny.tiny_model(tmp_path_factory.mktemp("release") / "viewer", vision=True, eos_token_id=tiny.END)


@pytest.fixture(scope="session")
def greeter(tmp_path_factory):
    search = {"repetition_penalty": 1.1, "top_k": 7}
    return scripted_model(tmp_path_factory.mktemp("release") / "greeter", "Hello; world", context=600, search=search)


@pytest.fixture(scope="session")
def picture(tmp_path_factory):
    path = tmp_path_factory.mktemp("release") / "house.png"
    scene((90, 60)).save(path)
    return path
