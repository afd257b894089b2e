"""Every route, documented field and header of the API, and the server's flags."""

import base64
import io
import json
import re

import pytest

from tests.compatibility.calling import call, serving
from tests.compatibility.recording import without
from tests.support.running import cli
from tests.support.scenes import scene

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
HI = [{"role": "user", "content": "Hi"}]
PASSWORD = "open sesame"
KEY = {"Authorization": f"Bearer {PASSWORD}"}
SCHEMA = {"type": "object", "properties": {"a": {"enum": [1, 2]}}, "required": ["a"], "additionalProperties": False}
LETTERS = {"regex": "[a-c]{30}"}


def with_picture():
    file = io.BytesIO()
    scene((90, 60)).save(file, "PNG")
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    parts = [{"type": "text", "text": "What?"}, {"type": "image_url", "image_url": {"url": url}}]
    return [{"role": "user", "content": parts}]


CHATS = {
    "the preset of the server": {},
    "model default": {"model": "default"},
    "model by id": {"model": "viewer"},
    "model as a preset": {"model": "precise"},
    "preset and options": {"preset": "no-loops", "min_p": 0.05, "top_k": 5, "repetition_penalty": 1.2},
    "sampling fields": {"temperature": 1.4, "top_p": 0.7, "presence_penalty": 0.5, "frequency_penalty": 0.5},
    "every role": {
        "messages": [{"role": "system", "content": "Be brief."}, *HI, {"role": "assistant", "content": "Yes?"}, *HI]
    },
    "a developer message": {"messages": [{"role": "developer", "content": "Be brief."}, *HI]},
    "a picture": {"messages": with_picture()},
    "a picture in one tile": {"messages": with_picture(), "max_image_tiles": 1},
    "n": {"n": 3},
    "n with beams": {"preset": "beam", "n": 2},
    "one stop": LETTERS | {"stop": "b"},
    "several stops": LETTERS | {"stop": ["ab", "ca"], "n": 2},
    "max_completion_tokens": {"max_tokens": None, "max_completion_tokens": 3},
    "our own names": {"max_tokens": None, "max_new_tokens": 3, "seed": None, "random_seed": 9},
    "logit_bias": {"logit_bias": {"120": 100}},
    "format text": {"response_format": {"type": "text"}},
    "format json_object": {"response_format": {"type": "json_object"}},
    "format json_schema": {
        "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}},
        "max_tokens": 80,
    },
    "labels and idle fields": {"user": "me", "metadata": {"a": "b"}, "tools": [], "store": False, "stop": None},
}
COMPLETIONS = {
    "text": {"prompt": "Once"},
    "ids": {"prompt": [79, 110, 99, 101]},
    "several texts": {"prompt": ["Once", "Twice"], "n": 2},
    "several lists of ids": {"prompt": [[79], [84, 119]]},
    "a stop": LETTERS | {"prompt": "Once", "stop": "b"},
}
REFUSALS = {
    "another model": (CHAT, {"messages": HI, "model": "gpt-4"}),
    "no such preset": (CHAT, {"messages": HI, "preset": "missing"}),
    "no such field": (CHAT, {"messages": HI, "temprature": 1}),
    "out of range": (CHAT, {"messages": HI, "top_p": 2}),
    "a conflict": (CHAT, {"messages": HI, "num_beams": 2}),
    "no messages": (CHAT, {}),
    "too long": (CHAT, {"messages": [{"role": "user", "content": "x" * 800}] * 3}),
    "too long to stream": (TEXT, {"prompt": "x" * 3000, "stream": True}),
    "too many prompts": (TEXT, {"prompt": ["x"] * 65}),
    "not JSON": (TEXT, "{"),
    "another model's page": ("/v1/models/gpt-4", None),
    "no such route": ("/v1/missing", None),
    "the wrong method": (CHAT, None),
}


@pytest.fixture(scope="module")
def app(viewer):
    with serving("--model", viewer, "--preset", "creative") as app:
        yield app


@pytest.fixture(scope="module")
def locked(greeter):
    flags = ["--provider", "cpu", "--threads", 1, "--memory-limit", "1MB", "--force", "--no-fallback"]
    with serving("--model", greeter, *flags, "--no-metacommands", "--host", "localhost", "--password", PASSWORD) as app:
        yield app


def steady(body):
    """Without what varies from call to call."""
    body = without(body, "created") | {"id": body["id"].partition("-")[0]}
    if usage := body.get("usage"):
        body["usage"] = usage | {"prompt_tokens_details": without(usage["prompt_tokens_details"], "cached_tokens")}
    return body


def whole(answer):
    assert answer.status == 200, answer.text
    assert answer.headers["X-Requests-Ahead"].isdigit()
    return {"type": answer.headers.get_content_type(), "body": steady(answer.json)}


def streamed(answer):
    """Each choice joined up, since where a stream is cut into chunks depends on timing."""
    assert answer.status == 200, answer.text
    assert answer.headers["X-Requests-Ahead"].isdigit()
    *data, end = re.findall(r"^data: (.*)\n\n", answer.text, re.MULTILINE)
    chunks = list(map(json.loads, data))
    assert len({chunk["id"] for chunk in chunks}) == 1
    parts = [choice for chunk in chunks for choice in chunk["choices"]]
    choices = []
    for index in sorted({part["index"] for part in parts}):
        own = [part for part in parts if part["index"] == index]
        assert [part["finish_reason"] for part in own[:-1]] == [None] * (len(own) - 1)
        logprobs = {}
        for part in own:
            for name, values in (part["logprobs"] or {}).items():
                logprobs[name] = logprobs.get(name, []) + (values or [])
        choices.append(
            {
                "role": own[0].get("delta", {}).get("role"),
                "text": "".join(part["delta"].get("content", "") if "delta" in part else part["text"] for part in own),
                "logprobs": logprobs,
                **{name: own[-1][name] for name in ("index", "finish_reason", "seed")},
            }
        )
    return {
        "headers": [answer.headers.get_content_type(), answer.headers["Cache-Control"]],
        "head": without(steady(chunks[0]), "choices"),
        "choices": choices,
        "usage": [steady(chunk) for chunk in chunks if not chunk["choices"]],
        "end": end,
    }


def both_ways(app, path, body, headers=None):
    body = {"seed": 1, "max_tokens": 10, **body}
    return {
        "whole": whole(call(app, path, body, headers)),
        "streamed": streamed(call(app, path, body | {"stream": True}, headers)),
    }


def refusal(answer):
    return {"status": answer.status, "error": without(answer.json["error"], "message")}


def test_models(app, as_recorded):
    # These wait for the model to load, which the list does not.
    by_name = [call(app, f"/v1/models/{name}").json for name in ("default", "viewer")]
    # The presets now follow the model.
    listed = call(app, "/v1/models")
    as_recorded(by_name=by_name, status=listed.status, listed=listed.json | {"data": listed.json["data"][:1]})


@pytest.mark.parametrize("name", CHATS)
def test_chat_completions(app, as_recorded, name):
    as_recorded(**both_ways(app, CHAT, {"messages": HI, **CHATS[name]}))


@pytest.mark.parametrize("name", COMPLETIONS)
def test_completions(app, as_recorded, name):
    as_recorded(**both_ways(app, TEXT, COMPLETIONS[name]))


def test_stream_options(app, as_recorded):
    body = {"seed": 1, "max_tokens": 5, "n": 2, "stream": True, "stream_options": {"include_usage": True}}
    as_recorded(
        chat=streamed(call(app, CHAT, body | {"messages": HI})), text=streamed(call(app, TEXT, body | {"prompt": "Hi"}))
    )


def test_logprobs_are_the_models_raw_ones(locked, as_recorded):
    # The ban makes it say something that the model finds unlikely.
    body = {"preset": "precise", "max_tokens": 3, "logit_bias": {"101": -100, "120": 10}}
    as_recorded(
        chat=both_ways(locked, CHAT, body | {"messages": HI, "logprobs": True, "top_logprobs": 2}, KEY),
        text=both_ways(locked, TEXT, body | {"prompt": "<|assistant|>", "logprobs": 2}, KEY),
    )


def test_notes_tell_of_less_room_than_was_asked_for(locked, as_recorded):
    answer = call(
        locked, CHAT, {"messages": [{"role": "user", "content": "x" * 590}], "max_tokens": 50, "seed": 1}, KEY
    )
    assert answer.json["notes"] and all(isinstance(note, str) for note in answer.json["notes"])
    as_recorded(choices=answer.json["choices"])


@pytest.mark.parametrize("name", REFUSALS)
def test_refusals(app, as_recorded, name):
    as_recorded(**refusal(call(app, *REFUSALS[name])))


def test_the_guard(app, as_recorded):
    as_recorded(
        page=call(app, "/").status,
        host=refusal(call(app, "/v1/models", headers={"Host": "elsewhere.example"})),
        origin=refusal(call(app, "/v1/models", headers={"Origin": "http://elsewhere.example"})),
        own_origin=call(app, "/v1/models", headers={"Origin": app.url}).status,
        too_large=refusal(call(app, CHAT, "", {"Content-Length": str(10**9)})),
    )


def test_the_password(locked, as_recorded):
    basic = {"Authorization": f"Basic {base64.b64encode(f'anyone:{PASSWORD}'.encode()).decode()}"}
    wrong = call(locked, "/v1/models", headers={"Authorization": "Bearer other"})
    as_recorded(
        wrong=refusal(wrong),
        challenge=wrong.headers["WWW-Authenticate"],
        statuses=[
            call(locked, path, headers=given).status for path in ("/", "/v1/models") for given in ({}, KEY, basic)
        ],
    )
    assert "--password" in cli("--host", "0.0.0.0", "--port", 0, "--no-browser", status=2)


def test_no_model_and_a_password_from_the_environment(tmp_path, monkeypatch, as_recorded):
    monkeypatch.setenv("ONNX_PLAYGROUND_PASSWORD", PASSWORD)
    (tmp_path / "empty").mkdir()
    with serving("--model", tmp_path / "empty") as app:
        answer = call(app, CHAT, {"messages": HI}, KEY)
        as_recorded(
            refusal=refusal(answer),
            retry_after=answer.headers["Retry-After"],
            listed=call(app, "/v1/models", headers=KEY).json,
            without_password=call(app, "/v1/models").status,
        )
