"""What the page and the terminal say while a download is paused, waits to retry, or waits for another app."""

import math
from dataclasses import replace

import pytest

from engine.core.requests.load_options import LoadOptions
from engine.core.storage import lock_folder
from engine.sources.stored import delete_stored, stored_models
from playground.commands.shared import ProgressLine
from playground.web.session import Sessions
from tests.support import tiny
from tests.support.hub import Fault
from tests.support.running import cli, wait_until
from tests.support.tab import Visit

REPO, WEIGHTS = "someone/model", "model.safetensors"


@pytest.fixture
def tab(backend, hub, tmp_path):
    hub.add(REPO, tiny.write_checkpoint(tmp_path / "source"))
    return Visit(Sessions(backend))


@pytest.fixture
def stalled(tab, host, hub, home):
    """The opening of a model whose weights have stalled half way."""
    hub.flowing.clear()
    opening, half = host.open(LoadOptions(REPO, threads=1)), len(hub.repos[REPO][WEIGHTS]) // 2
    wait_until(lambda: WEIGHTS in hub.downloads and opening.progress.detail == WEIGHTS)
    wait_until(lambda: [path.stat().st_size for path in home.rglob("*.incomplete")] == [half])
    return opening


def test_picking_another_model_pauses_the_download_and_says_so(tab, host, hub, stalled, tiny_text):
    assert "paused" not in tab.text("banner")
    host.open(LoadOptions(str(tiny_text))).ended.wait()
    assert f"The download of {REPO} is paused at" in tab.text("banner")
    stalled.ended.wait()
    hub.flowing.set()
    tab.press("resume-download", REPO)
    assert "paused" not in tab.text("banner")
    host.opening.ended.wait()
    assert (host.model.options, "paused" in tab.text("banner")) == (replace(stalled.options, precision="int8"), False)
    assert hub.starts[-1] == (WEIGHTS, len(hub.repos[REPO][WEIGHTS]) // 2)


@pytest.mark.parametrize("ending", ["dismissed", "deleted", "opened by its link"])
def test_a_cancelled_download_is_called_paused_only_while_it_is(tab, host, hub, stalled, ending):
    tab.press("cancel-opening")
    stalled.ended.wait()
    assert "It resumes when you open the model again" in tab.text("banner")
    if ending == "dismissed":
        tab.press("dismiss-download", REPO)
    elif ending == "deleted":
        delete_stored(stored_models()[0].key, in_use=None)
    else:
        opening = host.open(LoadOptions(f"hf.co/{REPO}"))
        wait_until(lambda: opening.unfinished_download)
    assert "paused" not in tab.text("banner")


def test_ctrl_c_says_that_the_download_will_resume(stalled, capsys):
    class Interrupting(ProgressLine):
        def __call__(self, progress):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Interrupting().follow(stalled)
    assert f"note: The download of {REPO} is paused at" in capsys.readouterr().err


def test_a_wait_to_retry_is_shown_and_can_be_cancelled(tab, host, hub):
    hub.faults = [Fault(WEIGHTS, math.inf, 429, {"Retry-After": "300"})]
    opening = host.open(LoadOptions(REPO))
    wait_until(lambda: "The server answered HTTP 429 at" in tab.text("banner"))
    assert ". Trying again in " in tab.text("banner")
    tab.press("cancel-opening")
    opening.ended.wait()
    assert (opening.error, sum(path.endswith(WEIGHTS) for path in hub.requests)) == (None, 1)


def test_the_terminal_shows_a_retry(tab, hub):
    hub.faults = [Fault(WEIGHTS, status=503, headers={"Retry-After": "2"})]
    assert "The server answered HTTP 503" in cli(
        "generate", "--model", REPO, "--set", "max_new_tokens=1", "Hi", notes=True
    )


def test_a_wait_for_another_apps_download_is_shown_and_can_be_cancelled(tab, host, hub, home):
    with lock_folder(home / "models" / "someone--model" / "download"):
        opening = host.open(LoadOptions(REPO))
        wait_until(lambda: f"Waiting for another app or task, which is downloading {REPO}" in tab.text("banner"))
        tab.press("cancel-opening")
        opening.ended.wait()
    assert (opening.error, hub.downloads) == (None, [])


def test_a_wait_for_another_apps_conversion_is_shown_and_can_be_cancelled(tab, host, hub):
    host.open(LoadOptions(REPO)).ended.wait()
    conversion = host.model.folder.path
    host.unload()
    delete_stored(next(item.key for item in stored_models() if item.precision), in_use=None)
    with lock_folder(conversion):
        opening = host.open(LoadOptions(REPO))
        wait_until(lambda: f"another app or task, which is downloading or converting {REPO}" in tab.text("banner"))
        tab.press("cancel-opening")
        opening.ended.wait()
    assert (opening.error, conversion.exists()) == (None, False)


def test_a_wait_to_list_the_repo_is_shown(tab, host, hub):
    hub.faults = [Fault("/api/", math.inf, 503, {"Retry-After": "300"})]
    host.open(LoadOptions(REPO))
    wait_until(lambda: "The server answered HTTP 503. Trying again in " in tab.text("banner"))


def test_a_repo_that_is_rewritten_during_a_pause_opens_in_one_step(host, hub, stalled):
    stalled.cancel(wait=True)
    hub.revision = "cd" * 20
    hub.flowing.set()
    host.open(stalled.options).ended.wait()
    assert (host.opening.error, "cdcdcdcd" in host.model.folder.path.name) == (None, True)
