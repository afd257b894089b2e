"""Fixtures that tests in several folders share, and the order and marks of the tests."""

import multiprocessing
import os
import shutil
from contextlib import closing
from pathlib import Path
from uuid import uuid4

import pytest

import engine.runtime  # noqa: F401 - turns telemetry off before any test imports onnxruntime
from engine.core.options.presets import load_preset
from engine.worker.spawn import paused_gc
from playground.backend.shared import Backend
from playground.background.host import Host
from playground.web.session import Sessions
from run import TOOLS
from tests.support import architectures, families, forked, phi, real, tiny
from tests.support.hub import MockHub
from tests.support.isolation import user_variables
from tests.support.needs import chromium
from tests.support.running import load

_SLOW_FILES = ("test_under_wine.py", "test_oldest_runtime.py", "test_oldest_gradio.py", "test_real_models.py")
# Files that take over 20 seconds. They run first, so that the test processes end together.
_LONG_FILES = (
    *("test_scheduler.py", "test_running_requests.py", "test_speculation.py", "test_chat_walk.py", "test_bench.py"),
    *("test_search.py", "test_docs.py", "test_webgpu.py", "test_host.py", "test_recovery.py", "test_extending.py"),
    *("test_training.py", "test_calibrated_builds.py"),
)
_SLOW_FIXTURES = {"browser", "converted", "phi_builds", "family_builds", "environments"}


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the garbage collector away from all that the test files import, as the app does at its own start."""
    with paused_gc():
        return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Puts the longest files first, and marks the slow tests."""
    items.sort(key=lambda item: (item.path.name not in _SLOW_FILES, item.path.name not in _LONG_FILES))
    for item in items:
        if item.path.name in _SLOW_FILES or _SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker("slow")


@pytest.fixture(autouse=True)
def _forked_processes(request, monkeypatch):
    if request.node.get_closest_marker("spawns"):
        monkeypatch.setattr(forked.ForkedApp, "is_allowed", False)
    elif forked.CAN_FORK:
        monkeypatch.setattr(multiprocessing.get_context("spawn"), "Process", forked.ForkedWorker)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """The app's data folder for this test. It does not exist until something is written to it."""
    monkeypatch.setenv("ONNX_PLAYGROUND_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    """The user's home folder for this test, in which the app looks for other programs' caches."""
    for name, value in user_variables(tmp_path / "user").items():
        monkeypatch.setenv(name, value)
    return tmp_path / "user"


@pytest.fixture(scope="session")
def tiny_text(tmp_path_factory):
    """The folder of a tiny text model with random weights, which no test may change."""
    return tiny.tiny_model(tmp_path_factory.mktemp("tiny") / "text")


@pytest.fixture(scope="session")
def tiny_vision(tmp_path_factory):
    """The folder of a tiny vision model with random weights, which no test may change."""
    return tiny.tiny_model(tmp_path_factory.mktemp("tiny") / "vision", vision=True)


@pytest.fixture
def own_copy(tiny_text, tmp_path):
    """A copy of the tiny text model that the test may change."""
    return shutil.copytree(tiny_text, tmp_path / "model")


@pytest.fixture(scope="session")
def converted():
    """A function from a real model's repo and a precision to its converted folder, which no test may change."""
    return real.converted


@pytest.fixture
def environments(home):
    """Lets the data folder use the environments that earlier tests installed with pip, and keeps any new ones."""
    (kept := TOOLS / "environments").mkdir(parents=True, exist_ok=True)
    home.mkdir(parents=True, exist_ok=True)
    (home / "environments").symlink_to(kept, target_is_directory=True)


@pytest.fixture
def hub(monkeypatch):
    """An empty MockHub, from which this test and its child processes download."""
    with closing(MockHub()) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        yield server


@pytest.fixture(scope="session")
def phi_builds():
    """The folder of tiny Phi checkpoints and their exports by onnxruntime-genai's builder."""
    # Under Wine there is no oracle, so the tests there are handed what was built outside.
    built = os.environ.get("PHI_BUILDS")
    return Path(built) if built else phi.phi_builds()


@pytest.fixture(scope="session")
def tiny_checkpoints():
    """The folder with a tiny checkpoint of each architecture. As with `phi_builds`, one made elsewhere may be given."""
    made = os.environ.get("TINY_CHECKPOINTS")
    return Path(made) if made else architectures.checkpoints()[0]


@pytest.fixture(scope="session")
def family_builds():
    """The folder of tiny checkpoints of the other families, and their exports by other tools."""
    return families.family_builds()


@pytest.fixture
def host():
    """A Host with no model loaded."""
    with Host() as host:
        yield host


@pytest.fixture
def backend(host):
    return Backend(host, load_preset("balanced"))


@pytest.fixture
def sessions(backend):
    """The server's sessions for browser tabs, on `backend`."""
    return Sessions(backend)


@pytest.fixture
def visit_with(backend, sessions):
    """A function that loads a model folder and returns a Visit: a new browser tab, without the browser."""
    from tests.support.tab import Visit  # With Gradio, which is slow to import.

    def visit(folder):
        assert load(backend.host, folder).error is None
        return Visit(sessions, uuid4().hex)

    return visit


@pytest.fixture(scope="session")
def browser():
    """A headless Chromium. It is defined here because a process can start Playwright only once."""
    from playwright.sync_api import sync_playwright

    path = chromium()
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=quiet)


@pytest.fixture
def upload(home, monkeypatch):
    """Copies files into the upload folder. As in Gradio, the same file always gets the same path."""
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(home / "uploads"))

    def upload(*paths):
        (home / "uploads" / "one").mkdir(parents=True, exist_ok=True)
        return "\n".join(shutil.copy(path, home / "uploads" / "one") for path in paths)

    return upload
