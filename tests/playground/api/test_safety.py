"""Each safety promise, against our own server on loopback."""

import base64
import http.client
import json
import os
import socket
import time
from types import SimpleNamespace
from urllib.parse import urlsplit

import openai
import pytest
from starlette.testclient import TestClient
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from engine import InputError
from engine.evaluation.checks.check import make_check
from engine.shipping.replay import read_replay
from engine.sources.genai import read_genai_folder
from engine.text import template
from engine.text.template import ChatTemplate
from playground.server.guard import Access, Guard
from playground.store import uploads
from run import ROOT
from tests.playground.api.conftest import serving
from tests.playground.api.test_openai import HI, chat, with_picture
from tests.support import tiny
from tests.support.running import cli

PLACES = ["/", "/theme.css", "/v1/models", "/page/tab/chat.json", "/gradio_api/file=x.png"]


def status(app, path, method="GET", body=None, **headers):
    connection = http.client.HTTPConnection(urlsplit(app.url).netloc, timeout=30)
    connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
    return connection.getresponse().status


@pytest.fixture
def decoy():
    """A URL of our own, which nothing may visit."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/x.png"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize("path", PLACES)
def test_foreign_hosts_and_origins_are_refused(seeing, path):
    foreign = [
        {"Host": "elsewhere.example"},
        {"Origin": "http://elsewhere.example"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site"},
    ]
    assert [status(seeing, path, **header) for header in foreign] == [403] * 4


def test_a_password_guards_the_page_its_files_and_the_api(locked):
    def basic(password):
        return f"Basic {base64.b64encode(f'anyone:{password}'.encode()).decode()}"

    for wrong in ("", basic("open"), "Bearer é", "Basic !"):
        assert [status(locked, path, Authorization=wrong) for path in PLACES] == [401] * 5
    assert status(locked, "/gradio_api/upload", "POST", b"") == 401
    assert [status(locked, path, Authorization=basic("open sesame")) for path in PLACES[:4]] == [200] * 4
    with pytest.raises(openai.AuthenticationError):
        locked.api.with_options(api_key="wrong").models.list()


def test_the_pages_stream_needs_the_ticket_that_only_the_password_gets_and_its_own_origin(locked):
    def first_frame(ticket, origin=locked.url):
        address = f"{locked.url.replace('http', 'ws')}/page/stream?ticket={ticket}"
        with connect(address, origin=origin, proxy=None) as stream:
            stream.send(json.dumps({"tab": "", "client": "one", "page": "one"}))
            return json.loads(stream.recv())

    assert status(locked, "/page/ticket", "POST") == 401
    ticket = locked.api.post(f"{locked.url}/page/ticket", cast_to=str)
    assert "transcript" in first_frame(ticket)["views"]
    for wrong in ([""], ["0" * 32], [ticket, "http://elsewhere.example"]):
        with pytest.raises(InvalidStatus, match="403"):
            first_frame(*wrong)


def test_any_other_address_needs_a_password_and_still_checks_the_host():
    assert "Set a password" in cli("--host", "0.0.0.0", status=2)
    names = ["192.0.2.7", socket.gethostname().lower(), "elsewhere.example"]
    assert [Access("0.0.0.0", "x").allows_host(name) for name in names] == [True, True, False]
    assert not Access().allows_host(names[0])


def test_no_url_is_fetched(seeing, decoy):
    with pytest.raises(openai.BadRequestError, match="does not fetch URLs"):
        chat(seeing, with_picture(decoy))
    with pytest.raises(openai.BadRequestError, match="cannot be enforced"):
        chat(seeing, extra_body={"json_schema": {"$ref": decoy}})
    with pytest.raises(InputError, match="never downloaded"):
        make_check("json_schema", {"$ref": decoy})
    upload = json.dumps({"fn_index": 0, "data": [{"path": decoy, "meta": {"_type": "gradio.FileData"}}]})
    assert status(seeing, "/gradio_api/run/predict", "POST", upload, Content_Type="application/json") == 404
    assert [status(seeing, f"/gradio_api/{route}={decoy}") for route in ("file", "proxy")] == [404, 404]


def test_only_the_routes_of_gradio_that_the_page_uses_are_open(seeing):
    unused = "config gradio_api/info gradio_api/queue/data gradio_api/startup-events gradio_api/runs login monitoring"
    assert {status(seeing, f"/{path}", method) for path in unused.split() for method in ("GET", "POST")} == {404}
    assert status(seeing, "/assets/../config") in (403, 404)
    assert [status(seeing, path) for path in ("/", "/theme.css", "/favicon.ico")] == [200] * 3


def test_the_app_calls_nobody_as_it_starts_and_answers(tiny_text, tmp_path, monkeypatch):
    log = tmp_path / "connections"
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "def note(event, details):\n"
        # Windows' event loop wakes itself through a connection to its own process.
        "    if event == 'socket.connect' and 'socketpair' in sys._getframe(1).f_code.co_name:\n"
        "        return\n"
        "    if event in ('socket.connect', 'socket.getaddrinfo', 'socket.gethostbyname'):\n"
        f"        print(details, file=open({str(log)!r}, 'a'), flush=True)\n"
        "        raise OSError('no network')\n"
        "sys.addaudithook(note)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    for app in serving("--model", tiny_text):
        assert (status(app, "/"), chat(app).usage.completion_tokens) == (200, 12)
        [worker] = app.workers()
        assert (worker.net_connections(), log.exists()) == ([], False)


def test_no_name_reaches_outside_its_folder(seeing, own_copy, tmp_path):
    (tmp_path / "outside.yaml").write_text("top_k: 1")
    for name in (str(tmp_path / "outside.yaml"), "../presets/precise", "presets/precise.yaml"):
        with pytest.raises(openai.BadRequestError, match="There is no preset"):
            chat(seeing, extra_body={"preset": name})
    assert status(seeing, f"/gradio_api/file={ROOT / 'app.py'}") == 404
    tiny.edit_json(
        own_copy / "genai_config.json", lambda config: config["model"]["decoder"].update(filename="../x.onnx")
    )
    with pytest.raises(InputError, match="outside the model's folder"):
        read_genai_folder(own_copy, "model")


def test_a_replay_file_names_no_path(tiny_text, tmp_path):
    file = tmp_path / "reply.json"
    file.write_text((ROOT / "tests" / "fixtures" / "replay-format-1.json").read_text())
    tiny.edit_json(file, lambda content: content["origin"].update(source=str(tiny_text)))
    assert "Give your copy of it with --model" in cli("replay", file, status=2)
    tiny.edit_json(file, lambda content: content["prompt"][0].update(images=[str(tmp_path / "private.png")]))
    with pytest.raises(InputError, match="is damaged"):
        read_replay(file)


@pytest.mark.parametrize(
    "source",
    [
        "{{ cycler.__init__.__globals__.os.getcwd() }}",
        "{% include 'tokenizer.json' %}",
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(99) }}",
        "{% for a in range(99999) %}{{ 'x' * 99999 }}{% endfor %}",
        "{{ 9 ** (9 ** 9) }}",
        "{{ 'x' * 10 ** 12 }}",
        "{{ 'x'.ljust(10 ** 12) }}",
        "{{ 'x' | center(999999999999) }}",
    ],
)
def test_a_template_runs_no_code_and_not_for_ever(source, monkeypatch):
    monkeypatch.setattr(template, "MAX_SECONDS", 0.3)
    with pytest.raises(InputError, match="chat template"):
        ChatTemplate(source, {}).render(HI)


def test_the_limits_refuse_clearly(seeing):
    assert status(seeing, "/v1/chat/completions", "POST", Content_Length=str(10**9)) == 413
    assert status(seeing, "/gradio_api/upload", "POST", Content_Length=str(10**9)) == 413
    assert status(seeing, "/v1/completions", "POST", "[" * 10**5) == 400
    too_much = {
        "4,000": HI * 4001,
        "64": with_picture("data:,") * 65,
        "2,000,000": [{"role": "user", "content": "x" * 2_000_001}],
    }
    for limit, messages in too_much.items():
        with pytest.raises(openai.BadRequestError, match=f"the limit is {limit}"):
            chat(seeing, messages)


def test_uploads_are_cleaned_up(home, monkeypatch):
    monkeypatch.setenv("GRADIO_TEMP_DIR", "")
    killed = home / "uploads" / "999999999"
    killed.mkdir(parents=True)
    with uploads.upload_folder():
        folder = home / "uploads" / str(os.getpid())
        for name, age in (("old", uploads.UPLOAD_LIFETIME_SECONDS + 1), ("earlier", 60), ("new", 0)):
            (folder / name).mkdir()
            (folder / name / "a.png").write_bytes(bytes(10))
            os.utime(folder / name / "a.png", (time.time() - age,) * 2)
        uploads.prune_uploads(folder)
        assert sorted(path.name for path in folder.iterdir()) == ["earlier", "new"]
        monkeypatch.setattr(uploads, "MAX_UPLOADED_BYTES", 15)
        uploads.prune_uploads(folder)
        assert [path.name for path in folder.iterdir()] == ["new"]
    assert list((home / "uploads").iterdir()) == []


def test_only_an_upload_can_be_attached(home, monkeypatch):
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(home / "uploads"))
    (folder := home / "uploads" / "one").mkdir(parents=True)
    for file in (folder / "a.txt", home / "other.txt"):
        file.write_text("text")
    assert uploads.uploaded_file(str(folder / "a.txt")).read_text() == "text"
    for path in (home / "other.txt", folder / "../../other.txt", folder / "absent.txt"):
        with pytest.raises(InputError, match="Attach the file again"):
            uploads.uploaded_file(str(path))


def test_an_upload_with_no_room_gets_a_message(home, monkeypatch):
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(home / "uploads"))
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=10))
    answer = TestClient(Guard(None, Access()), base_url="http://localhost").post(
        "/gradio_api/upload", content=b"x" * 99
    )
    assert (answer.status_code, "Free some space" in answer.text) == (507, True)


def test_a_client_cannot_read_a_file_as_a_pool_of_examples(seeing, tmp_path):
    (file := tmp_path / "secret.csv").write_text("prompt,expected\nHi there,secret\n")
    with pytest.raises(openai.BadRequestError, match="cannot read this computer's files"):
        chat(seeing, extra_body={"example_pool": str(file)})
