from uuid import uuid4

import pytest

from tests.playground.browser.driver import TIMEOUT_MS, Tab
from tests.support.app import App
from tests.support.scripted import scripted_model


@pytest.fixture
def open_tab(browser):
    """Tabs of one browser window. None may raise a script error, or ask another origin for anything."""
    context = browser.new_context()
    context.set_default_timeout(TIMEOUT_MS)
    context.grant_permissions(["clipboard-read", "clipboard-write"])
    faults = []

    def new(app, size=(1366, 768), *, resumes=False):
        """Only one that `resumes` goes on where a closed tab ended, which may be an earlier test's."""
        page = context.new_page()
        page.set_viewport_size(dict(zip(("width", "height"), size, strict=True)))
        if not resumes:
            page.add_init_script(f"sessionStorage.playground ??= JSON.stringify({{tab: '{uuid4().hex}'}})")
        page.on("pageerror", lambda error: faults.append(error))
        own = (app.url, "data:", "blob:")
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        page.goto(app.url)
        return Tab(page)

    yield new
    context.close()
    assert faults == []


@pytest.fixture
def start_app(browser):
    apps = []
    yield lambda *arguments: apps.append(App(*arguments)) or apps[-1]
    for app in apps:
        assert "Traceback" not in app.end()


@pytest.fixture(scope="session")
def looping_app(browser, tmp_path_factory):
    """Counts to three for ever, slowly, with a config that has Phi's top_k of 1."""
    search = {"do_sample": True, "top_k": 1, "temperature": 0.6}
    folder = scripted_model(
        tmp_path_factory.mktemp("counter"), "one two three ", loops=True, slowness=60, search=search
    )
    # One thread leaves a core to the browser.
    app = App("--model", folder, "--threads", 1)
    yield app
    assert "Traceback" not in app.end()
