import openai
import pytest

from tests.support import tiny
from tests.support.app import App
from tests.support.scripted import scripted_model


def serving(*arguments, api_key="none"):
    app = App(*arguments)
    app.api = openai.OpenAI(base_url=f"{app.url}/v1", api_key=api_key, max_retries=0)
    yield app
    assert "Traceback" not in app.end()


@pytest.fixture(scope="session")
def seeing(tmp_path_factory):
    """A tiny vision model with random weights."""
    folder = tiny.tiny_model(tmp_path_factory.mktemp("api") / "seeing", vision=True, eos_token_id=tiny.END)
    for app in serving("--model", folder):
        app.folder = folder
        yield app


@pytest.fixture(scope="session")
def locked(tmp_path_factory):
    """Counts for ever, slowly, behind a password."""
    folder = scripted_model(tmp_path_factory.mktemp("api"), "one two ", loops=True, slowness=20, context=10**6)
    yield from serving("--model", folder, "--password", "open sesame", api_key="open sesame")
