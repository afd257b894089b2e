import os
import shutil
from contextlib import closing
from pathlib import Path
from uuid import uuid4

import pytest

import engine.runtime  # noqa: F401 - turns telemetry off before any test imports onnxruntime
from engine.convert import exporters
from engine.core.options.presets import load_preset
from playground.backend.shared import Backend
from playground.background.host import Host
from playground.web.session import Sessions
from tests.support import families, phi, real, tiny
from tests.support.hub import MockHub
from tests.support.needs import built_once, chromium
from tests.support.running import load

_LONGEST_FILES = ("test_under_wine.py", "test_oldest_runtime.py", "test_real_models.py")
_SLOW_FIXTURES = {"browser", "converted", "phi_builds", "family_builds"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The longest files go first, so that the two test processes end together."""
    items.sort(key=lambda item: item.path.name not in _LONGEST_FILES)
    for item in items:
        if item.path.name in _LONGEST_FILES or _SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker("slow")


@pytest.fixture(scope="session", autouse=True)
def _never_the_users_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ONNX_PLAYGROUND_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("ONNX_PLAYGROUND_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def user(tmp_path, monkeypatch):
    """An empty home folder, for other programs' caches."""
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "user"))
    for name in ("HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "user"


@pytest.fixture(scope="session")
def tiny_text(tmp_path_factory):
    return tiny.tiny_model(tmp_path_factory.mktemp("tiny") / "text")


@pytest.fixture(scope="session")
def tiny_vision(tmp_path_factory):
    return tiny.tiny_model(tmp_path_factory.mktemp("tiny") / "vision", vision=True)


@pytest.fixture
def own_copy(tiny_text, tmp_path):
    """A tiny model that the test may change."""
    return shutil.copytree(tiny_text, tmp_path / "model")


@pytest.fixture(scope="session")
def converted(tmp_path_factory):
    """Converts a real model, once for each precision and provider."""
    root = tmp_path_factory.mktemp("converted")

    def folder(repo, precision, provider="cpu"):
        out = root / f"{repo.split('/')[1]}-{precision}-{provider}"
        return out if out.exists() else tiny.convert(real.download(repo).root, out, precision, provider)

    yield folder
    shutil.rmtree(root, ignore_errors=True)


@pytest.fixture
def hub(monkeypatch):
    with closing(MockHub()) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        yield server


@pytest.fixture(scope="session")
def phi_builds():
    # Under Wine there is no oracle, so the tests there are handed what was built outside.
    built = os.environ.get("PHI_BUILDS")
    return Path(built) if built else built_once(phi.build_decoders)


@pytest.fixture(scope="session")
def family_builds():
    return built_once(families.build_all, exporters.__file__)


@pytest.fixture
def host():
    with Host() as host:
        yield host


@pytest.fixture
def backend(host, request):
    return Backend(host, load_preset("balanced"), **getattr(request, "param", {}))


@pytest.fixture
def sessions(backend):
    return Sessions(backend)


@pytest.fixture
def visit_with(backend, sessions):
    """What a browser tab has on the server, once this folder is loaded."""
    from tests.support.tab import Visit  # With Gradio, which is slow to import.

    def visit(folder):
        assert load(backend.host, folder).error is None
        return Visit(sessions, uuid4().hex)

    return visit


@pytest.fixture(scope="session")
def browser():
    """Here, since a process can start Playwright only once, and tests in two folders need it."""
    from playwright.sync_api import sync_playwright

    path = chromium()
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=quiet)
