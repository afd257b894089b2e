"""Requests beside each other, a frozen worker, Ctrl+C and loosely typed calls, all as a user meets them."""

import http.client
import json
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from urllib.parse import urlsplit

import psutil
import pytest

from engine import GeneratorParams, InputError, NotEnoughMemoryError
from engine.worker.process import Timeouts
from run import ROOT
from tests.support import tiny
from tests.support.app import App
from tests.support.running import InspectableModel, reply, wait_until
from tests.support.scenes import disc
from tests.support.scripted import scripted_model

PATIENCE_SECONDS = 60
# Processor time, so that a busy machine does not move these into the interpreter's own start.
START_UP_SECONDS = (0.15, 0.2, 0.3, 0.5, 0.8, 1.2, 1.8, 2.6)
SERVE = ("--no-browser", "--port", 0)
posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")


class Foreground(App):
    """The app as a terminal runs it: in a process group of its own, all of which Ctrl+C reaches."""

    def __init__(self, *arguments):
        self.process = subprocess.Popen(
            [sys.executable, ROOT / "app.py", *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
            # Tests that run in the background would pass on an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def ready(self):
        self.url = re.search(r"http://\S+", self.process.stdout.readline())[0]
        assert ask(self, max_tokens=2)
        return self

    def work_for(self, seconds, pid=None):
        """Waits until it has computed for so long, or has stopped computing."""
        process, used, changed_at = psutil.Process(pid or self.process.pid), 0, time.monotonic()
        while used < seconds and time.monotonic() < changed_at + 2:
            time.sleep(0.005)
            if (now := sum(process.cpu_times()[:2])) > used + 0.015:
                used, changed_at = now, time.monotonic()

    def output(self):
        """Its stderr, once every process that shares that has ended."""
        return self.process.communicate(timeout=PATIENCE_SECONDS)[1]

    def interrupt(self):
        os.killpg(self.process.pid, signal.SIGINT)
        log = self.output()
        assert self.process.returncode in (0, 130, -signal.SIGINT), log
        return log

    def end(self):
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.output()


@pytest.fixture
def start():
    apps = []
    yield lambda *arguments: apps.append(Foreground(*arguments)) or apps[-1]
    for app in apps:
        app.end()


@pytest.fixture
def endless(tmp_path):
    return scripted_model(tmp_path / "endless", "one two ", loops=True, slowness=20, context=10**6)


def send(app, text="Hi", **fields):
    # A frozen worker may be left to the watchdog.
    connection = http.client.HTTPConnection(urlsplit(app.url).netloc, timeout=Timeouts().idle + PATIENCE_SECONDS)
    body = json.dumps({"messages": [{"role": "user", "content": text}], "seed": 1, **fields})
    connection.request("POST", "/v1/chat/completions", body, {"Content-Type": "application/json"})
    return closing(connection)


def ask(app, **fields):
    with send(app, **fields) as connection:
        response = connection.getresponse()
        body = response.read()
    assert response.status == 200, body
    return json.loads(body)["choices"][0]["message"]["content"]


def streamed_choices(connection):
    for line in connection.getresponse():
        if line.startswith(b"data: {"):
            yield from json.loads(line.removeprefix(b"data: "))["choices"]


def noise(log):
    return [words for words in ("Traceback", "leaked semaphore") if words in log]


def test_a_small_request_is_answered_while_a_big_one_streams(tiny_text):
    with ThreadPoolExecutor(1) as pool, ExitStack() as stack:
        app = App("--model", tiny_text)
        stack.callback(app.end)
        alone = ask(app, max_tokens=4)
        big = streamed_choices(stack.enter_context(send(app, n=128, max_tokens=2000, min_length=2005, stream=True)))
        next(big)
        small, finished = pool.submit(ask, app, max_tokens=4), 0
        while not small.done():
            finished += next(big)["finish_reason"] is not None
            assert finished < 32, "the small request is still waiting"
        assert small.result() == alone
        assert all(next(big) for _ in range(200))


def freeze_and_abandon_a_request(app):
    """The request is more than a pipe holds, so sending it to the frozen worker blocks."""
    [worker] = app.workers()
    worker.send_signal(signal.SIGSTOP)
    wait_until(lambda: worker.status() == psutil.STATUS_STOPPED)
    with send(app, "x" * 300_000):
        # Nothing that a client can see tells when the request has reached the pipe.
        time.sleep(2)
    return worker


@posix_only
def test_a_frozen_worker_is_replaced_when_its_client_has_gone(start, endless):
    app = start(*SERVE, "--model", endless).ready()
    frozen = freeze_and_abandon_a_request(app)
    assert ask(app, max_tokens=7) == "one two"
    wait_until(lambda: frozen not in app.workers())
    assert len(app.workers()) == 1
    assert noise(app.interrupt()) == []


@posix_only
def test_ctrl_c_ends_the_app_and_its_frozen_worker(start, endless):
    app = start(*SERVE, "--model", endless).ready()
    frozen = freeze_and_abandon_a_request(app)
    assert noise(app.interrupt()) == []
    wait_until(lambda: not frozen.is_running() or frozen.status() == psutil.STATUS_ZOMBIE)


@posix_only
@pytest.mark.parametrize("streams", [[True], [False], [True, False, True]], ids=["streamed", "whole", "several"])
def test_ctrl_c_with_requests_open_is_quiet(start, endless, streams):
    app = start(*SERVE, "--model", endless).ready()
    [worker] = app.workers()
    idle = sum(worker.cpu_times()[:2])
    with ExitStack() as stack:
        for stream in streams:
            stack.enter_context(send(app, max_tokens=900_000, stream=stream))
        wait_until(lambda: sum(worker.cpu_times()[:2]) > idle + 0.5)
        assert noise(app.interrupt()) == []


@posix_only
@pytest.mark.parametrize(
    "command", [SERVE, ("generate", "--set", "max_new_tokens=900000", "Hi")], ids=["app", "generate"]
)
@pytest.mark.slow
def test_ctrl_c_at_any_moment_of_the_start_is_quiet(start, endless, command):
    logs = {}
    for seconds in START_UP_SECONDS if command is SERVE else START_UP_SECONDS[:4]:
        app = start(*command, "--model", endless)
        app.work_for(seconds)
        logs[f"after {seconds} s"] = app.interrupt()
    app = start(*command, "--model", endless)
    app.work_for(START_UP_SECONDS[0], wait_until(app.workers)[0].pid)
    logs["while the worker imports"] = app.interrupt()
    assert {moment: log for moment, log in logs.items() if noise(log)} == {}


@posix_only
@pytest.mark.parametrize("command", [("generate", "--set", "max_new_tokens=2", "Hi"), ("doctor",)], ids=lambda c: c[0])
def test_a_command_that_downloads_ends_quietly(start, hub, tiny_text, command):
    hub.add("someone/model", tiny_text)
    app = start(*command, "--model", "someone/model")
    assert (noise(app.output()), app.process.returncode) == ([], 0)


@posix_only
@pytest.mark.parametrize("command", [SERVE, ("generate", "Hi")], ids=["app", "generate"])
def test_ctrl_c_during_a_download_is_quiet(start, hub, tmp_path, command):
    hub.add("someone/model", tiny.write_checkpoint(tmp_path / "source"))
    hub.flowing.clear()
    app = start(*command, "--model", "someone/model")
    wait_until(lambda: "model.safetensors" in hub.downloads)
    assert noise(app.interrupt()) == []


@pytest.fixture(scope="module")
def model(tiny_vision):
    return InspectableModel(tiny_vision)


@pytest.fixture
def picture(tmp_path):
    disc("red", (40, 40)).save(tmp_path / "disc.png")
    return tmp_path / "disc.png"


def outcome(model, prompt="What?", **arguments):
    result = reply(model, prompt, max_new_tokens=6, **arguments)
    return result.prompt_tokens, result.image_tokens, result.token_ids


@pytest.mark.parametrize("wrap", [str, lambda path: path, lambda path: [path]], ids=["text", "path", "list"])
def test_a_messages_image_works_like_its_images(model, picture, wrap):
    message = {"role": "user", "content": "What?", "image": wrap(picture)}
    assert outcome(model, [message]) == outcome(model, images=[picture])


@pytest.mark.parametrize("kind", ["path", "PIL image"])
def test_a_lone_picture_needs_no_list(model, picture, kind):
    lone, expected = picture if kind == "path" else disc("red", (40, 40)), outcome(model, images=[picture])
    assert outcome(model, images=lone) == expected
    assert outcome(model, [{"role": "user", "content": "What?", "images": lone}]) == expected


def test_a_label_in_a_message_changes_nothing(model):
    assert outcome(model, [{"role": "user", "content": "What?", "name": "Ada"}]) == outcome(model)


def test_a_presets_name_serves_as_params(tmp_path):
    result = list(InspectableModel(scripted_model(tmp_path, "ok")).generate("hi", "creative"))[-1]
    assert (result.text, result.params) == ("ok", GeneratorParams("creative"))


def test_a_memory_limit_may_be_text(tiny_text):
    assert reply(InspectableModel(tiny_text, memory_limit="8GB"), max_new_tokens=2).finish_reason == "length"
    with pytest.raises(NotEnoughMemoryError):
        InspectableModel(tiny_text, memory_limit="1MB")


def test_threads_may_be_text(tiny_text):
    assert outcome(InspectableModel(tiny_text, threads="2")) == outcome(InspectableModel(tiny_text, threads=2))


WRONG_TYPES = {
    "bytes as prompt": lambda model, folder: list(model.generate(b"hello")),
    "None as prompt": lambda model, folder: list(model.generate(None)),
    "a number as prompt": lambda model, folder: list(model.generate(5)),
    "a number as params": lambda model, folder: list(model.generate("hi", 5)),
    "a number as picture": lambda model, folder: list(model.generate("hi", images=[5])),
    "a number as model": lambda model, folder: InspectableModel(5),
    "a word as memory limit": lambda model, folder: InspectableModel(folder, memory_limit="lots"),
    "a number as preset": lambda model, folder: GeneratorParams(5),
}


@pytest.mark.parametrize("name", WRONG_TYPES)
def test_a_wrong_type_is_an_input_error(model, tiny_text, name):
    with pytest.raises(InputError):
        WRONG_TYPES[name](model, tiny_text)
