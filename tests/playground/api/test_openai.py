"""The official client against the real server."""

import base64
import io
import json
import math
import shutil
import subprocess
import sys
from contextlib import ExitStack

import openai
import pydantic
import pytest

from engine import GeneratorParams
from playground.api.samples import client_sample, curl_sample, python_sample
from tests.support.needs import need
from tests.support.running import INPUTS, InspectableModel, all_replies, reply
from tests.support.scenes import disc

HI = [{"role": "user", "content": "Hi"}]


def chat(app, messages=HI, **fields):
    return app.api.chat.completions.create(**{"model": "default", "messages": messages, "max_tokens": 12, **fields})


def with_picture(url):
    return [
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "Hi"}]}
    ]


def test_a_chat_equals_the_engines_whole_and_streamed_with_a_picture(seeing):
    picture = io.BytesIO()
    disc("red").save(picture, "PNG")
    messages = with_picture(f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}")
    expected = all_replies(
        InspectableModel(seeing.folder),
        "Hi",
        "creative",
        images=[picture.getvalue()],
        random_seed=4,
        num_samples=3,
        max_new_tokens=12,
        min_p=0.1,
    )
    fields = {
        "seed": 4,
        "n": 3,
        "logprobs": True,
        "top_logprobs": 2,
        "extra_body": {"preset": "creative", "min_p": 0.1},
    }
    whole = chat(seeing, messages, **fields)
    assert [choice.message.content for choice in whole.choices] == [result.text for result in expected]
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (expected[0].prompt_tokens, 36)
    assert (whole.model, whole.choices[0].finish_reason) == ("seeing", "length")

    *chunks, last = chat(seeing, messages, stream=True, stream_options={"include_usage": True}, **fields)
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)
    for choice in whole.choices:
        own = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert "".join(part.delta.content for part in own) == choice.message.content
        assert [entry for part in own for entry in part.logprobs.content] == choice.logprobs.content
        assert (own[0].delta.role, [part.finish_reason for part in own if part.finish_reason]) == (
            "assistant",
            ["length"],
        )


def test_models(seeing):
    assert seeing.api.models.retrieve("default").id == seeing.api.models.list().data[0].id == "seeing"
    with pytest.raises(openai.NotFoundError, match="is not loaded") as refusal:
        chat(seeing, model="another")
    assert refusal.value.code == "model_not_found"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_completions_take_text_ids_and_several_prompts(seeing):
    create = seeing.api.completions.create
    expected = [reply(InspectableModel(seeing.folder), text, raw=True, max_new_tokens=6).text for text in ("Hi", "Ho")]
    assert [choice.text for choice in create(model="precise", prompt=["Hi", "Ho"], max_tokens=6).choices] == expected
    chunks = list(create(model="seeing", prompt=[72, 105], max_tokens=6, temperature=0, logprobs=3, stream=True))
    assert "".join(chunk.choices[0].text for chunk in chunks) == expected[0]
    scores = chunks[0].choices[0].logprobs
    assert 0 < math.exp(scores.token_logprobs[0]) == math.exp(max(scores.top_logprobs[0].values())) < 1


def test_response_format_and_beams(seeing):
    class Verdict(pydantic.BaseModel):
        guilty: bool

    parsed = seeing.api.chat.completions.parse(model="seeing", messages=HI, response_format=Verdict)
    assert (type(parsed.choices[0].message.parsed.guilty), parsed.choices[0].finish_reason) == (bool, "stop")
    assert chat(seeing, response_format={"type": "json_object"}).choices[0].message.content.startswith("{")
    expected = all_replies(InspectableModel(seeing.folder), preset="beam", max_new_tokens=12, num_return_sequences=2)
    chunks = chat(seeing, model="beam", n=2, stream=True, logprobs=True)
    assert [chunk.choices[0].delta.content for chunk in chunks] == [result.text for result in expected]


def test_a_stop_string_is_never_streamed(locked):
    chunks = list(chat(locked, stop="e tw", stream=True))
    assert ("".join(chunk.choices[0].delta.content for chunk in chunks), chunks[-1].choices[0].finish_reason) == (
        "on",
        "stop",
    )


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "param", "message"),
    [
        ({"modalities": ["audio"]}, "modalities", "not supported"),
        ({"extra_body": {"top_q": 1}}, "top_q", "Did you mean"),
        ({"temperature": -1}, "temperature", "out of range"),
        ({"top_logprobs": 2}, "top_logprobs", "needs logprobs"),
        ({"messages": []}, "messages", "at least 1 item"),
        ({"messages": [{"role": "judge", "content": "1"}]}, "messages", "It should be"),
        ({"messages": with_picture("data:image/png;base64,AAAA")}, "messages", "not a picture"),
        ({"messages": HI * 600}, None, "the context length is 2,048"),
        ({"extra_body": {"num_beams": 2}}, None, "cannot be sampled"),
        ({"logit_bias": {"9999": 1}}, None, "ids run from"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_has_openais_shape(seeing, fields, param, message, stream):
    with pytest.raises(openai.BadRequestError, match=message) as refusal:
        chat(seeing, stream=stream, **fields)
    assert (refusal.value.param, refusal.value.type) == (param, "invalid_request_error")


def test_other_routes_are_refused(seeing):
    with pytest.raises(openai.NotFoundError, match="The routes are"):
        seeing.api.embeddings.create(model="seeing", input="Hi")


def test_a_client_that_goes_frees_the_model(locked):
    with chat(locked, max_tokens=10**5, stream=True) as stream:
        next(iter(stream))
    with pytest.raises(openai.APITimeoutError):
        chat(locked, max_tokens=10**5, timeout=0.5)
    assert chat(locked, max_tokens=3, timeout=60).choices[0].message.content == "one"


def test_whoever_waits_is_told_and_the_queue_is_bounded(locked):
    streamed = locked.api.chat.completions.with_streaming_response.create
    with ExitStack() as stack:
        calls = [
            stack.enter_context(streamed(model="default", messages=HI, max_tokens=10**5, stream=True))
            for _ in range(48)
        ]
        assert [int(response.headers["x-requests-ahead"]) for response in calls] == [0] * 16 + list(range(16, 48))
        with pytest.raises(openai.RateLimitError, match="48 requests are already running or waiting"):
            chat(locked)
        assert next(calls[17].iter_lines()) == ": Waiting for the model: 17 requests ahead"


def test_the_samples_run_as_they_stand(seeing):
    params = GeneratorParams("creative", random_seed=2, max_new_tokens=8, regex="[a-z]+", system_prompt='It\'s "$(x)"')
    expected = list(InspectableModel(seeing.folder).generate("Why is the sky blue?", params))[-1].text
    for sample in (client_sample(params, seeing.url, "seeing"), python_sample(params, seeing.url)):
        assert subprocess.check_output([sys.executable, "-c", sample.text], text=True) == f"{expected}\n"
    need(shutil.which("sh") and shutil.which("curl"), "needs sh and curl")
    answer = subprocess.check_output(["sh", "-c", curl_sample(params, seeing.url).text], stderr=subprocess.DEVNULL)
    assert json.loads(answer)["choices"][0]["message"]["content"] == expected


def test_what_a_call_sends_reaches_the_model_or_is_noted(seeing):
    def call(name, template, **fields):
        source = (INPUTS / template).read_text().replace("m.content", "m.content[0].text")
        given = json.loads((INPUTS / name).read_text()) | {"chat_template": source}
        answer = chat(seeing, extra_body=given | fields)
        return answer.usage.prompt_tokens, " ".join(answer.model_extra.get("notes", []))

    tokens, notes = call("two-system.json", "template-no-system.jinja")
    bare, _ = call("two-system.json", "template-no-system.jinja", messages=HI)
    assert (tokens - bare, "no system role" in notes) == (len("Be brief.\n\nAlways mention plums.\n\n"), True)
    tokens, notes = call("no-thinking.json", "template-thinks-unless-told.jinja", temperature=0, top_p=0.5)
    assert (tokens - bare, "top_p has no effect" in notes) == (len("<think></think>\n"), True)


def test_the_samples_take_the_password_from_the_environment(locked, monkeypatch):
    monkeypatch.setenv("ONNX_PLAYGROUND_PASSWORD", "open sesame")
    params = GeneratorParams("precise", max_new_tokens=3)
    for sample in (client_sample(params, locked.url, "default"), python_sample(params, locked.url)):
        assert subprocess.check_output([sys.executable, "-c", sample.text], text=True) == "one\n"
    need(shutil.which("sh") and shutil.which("curl"), "needs sh and curl")
    answer = subprocess.check_output(["sh", "-c", curl_sample(params, locked.url).text], stderr=subprocess.DEVNULL)
    assert json.loads(answer)["choices"][0]["message"]["content"] == "one"
