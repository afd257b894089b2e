"""Thoughts, tool calls and the log of API calls, through a tab's stream."""

import json

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from engine import EngineError
from engine.shipping.replay import read_replay
from playground.api.errors import error_response
from playground.api.routes import api_routes
from playground.backend import call_log
from playground.backend.shared import Backend
from playground.chat.downloads import chat_json, chat_markdown, replay_file
from playground.chat.tool_results import result_fields
from playground.experiments.cases import CaseForm
from playground.web.session import Sessions
from tests.support import tiny
from tests.support.running import load
from tests.support.scripted import scripted_model
from tests.support.tab import Visit
from tests.support.tools import CALLS, MARKERS, TEMPLATES, WEATHER

SCRIPT = (
    f"<think>I should <b>ask</b>.</think>\n\nOne moment.\n{CALLS['hermes']}\n{CALLS['hermes'].replace('Oslo', 'Bern')}"
)
HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture
def visit(visit_with, tmp_path):
    folder = scripted_model(tmp_path / "caller", SCRIPT, template=TEMPLATES["hermes"], more=MARKERS)
    return visit_with(folder).type("option-tools", json.dumps(WEATHER))


@pytest.fixture
def post(backend):
    app = FastAPI(exception_handlers={EngineError: lambda request, error: error_response(error)})
    app.include_router(api_routes(backend))
    return lambda route="chat/completions", **body: TestClient(app).post(f"/v1/{route}", json=body).json()


def answer(visit, turn, *results):
    for field, result in zip(result_fields(turn), results, strict=False):
        visit.type(field, result)
    return visit.press("send-results", turn.number).settled()


def prompt_of(visit, turn):
    return visit.session.backend.host.model.tokenizer.decode_with_markers(turn.reply.prompt.ids.tolist(), None)


def test_a_round_trip_survives_undo_an_edit_and_a_restart(visit, backend, tmp_path):
    calling = visit.send("Weather?").settled()
    html = visit.html("transcript")
    assert ("I should &lt;b&gt;ask" in html, html.count("Result of get_weather"), "tool_call" in html) == (
        True,
        2,
        False,
    )
    assert "repeats itself" not in html
    assert answer(visit, calling, "Rain") is calling
    assert "no result yet" in visit.text("composer")

    first = answer(visit, calling, "Rain", "Snow")
    assert "Result: Rain<|end|><|user|>Result: Snow" in prompt_of(visit, first)
    visit.press("undo", first.number)
    assert [visit.shows(field) for field in result_fields(calling)] == ["Rain", "Snow"]
    first = answer(visit, calling)
    visit.press("edit-results", first.number)
    second = answer(visit, calling, "Hail")
    assert visit.chat.conversation.versions(second) == [first, second]

    visit.type(result_fields(second)[0], "Half a res").session.save()
    again = Visit(Sessions(Backend(backend.host, backend.preset)), visit.session.id)
    *_, restored = again.chat.conversation.path()
    assert (restored.messages(), restored.message) == (second.messages(), second.message)
    assert again.shows(result_fields(restored)[0]) == "Half a res"
    again.press("undo", restored.number)
    assert again.shows("draft") == "Half a res"

    (file := tmp_path / "replay.json").write_text(replay_file(second))
    assert (
        backend.host.model.submit(read_replay(file).request).validated.prompt.ids.tolist()
        == second.reply.prompt.ids.tolist()
    )
    assert all("Hail" in export(visit.chat.conversation, "A") for export in (chat_json, chat_markdown))


def test_the_bench_works_inside_the_thought_and_predicts_a_budget(visit):
    turn = visit.type("option-thinking", "on").send("Weather?").settled()
    assert "<think>" in visit.type("tabs", "Config").text("strip")
    prediction = visit.type("option-thinking", "5").bench.prediction(turn)
    assert (prediction.outcome, prediction.position) == ("other", 5)
    cut = visit.type("option-max_new_tokens", "9").press("regenerate").settled()
    assert (cut.reply.parts().thought, cut.reply.token_ids[5]) == ("I sh", prediction.token_id)


def test_a_reply_that_ends_in_its_thought_says_so_and_goes_on(visit):
    turn = visit.type("option-max_new_tokens", "6").type("option-answer_share", "0").send("Weather?").settled()
    assert "was still thinking" in visit.text("transcript")
    visit.type("option-max_new_tokens", "500").press("continue", turn.number).settled()
    assert (turn.reply.text, "was still thinking" in visit.text("transcript")) == (SCRIPT, False)


def test_a_forced_call_is_not_forced_again_after_its_result(visit_with, tmp_path):
    visit = visit_with(scripted_model(tmp_path / "talker", "It rains.")).type("option-tools", json.dumps(WEATHER))
    visit.type("option-logit_bias", '"\\"": 9').type("option-tool_choice", "required").type(
        "option-parallel_tool_calls", False
    )
    calling = visit.send("Weather?").settled()
    answering = answer(visit, calling, "Rain")
    assert (len(calling.message.calls), answering.reply.text) == (1, "It rains.")
    assert visit.bench.prediction(answering).outcome == "same"
    assert visit.send("And now?").settled().message.calls


def test_the_budget_stands_beside_the_switch_and_always_leaves_room_to_answer(visit_with, tmp_path):
    script = f"<think>{'a' * 150}</think>Yes."
    visit = visit_with(scripted_model(tmp_path / "thinker", script, template=TEMPLATES["hermes"], more=MARKERS))
    assert "Budget Auto (256)" in visit.text("composer")
    parts = visit.press("set-thinking", 64).send("Hi").settled().reply.parts()
    assert (parts.thought.split()[0], "Thought, cut short" in visit.text("transcript")) == ("a" * 63, True)
    assert visit.settings.overrides == {"thinking": "64"}
    assert visit.press("set-thinking", 2048).settings.overrides == {"thinking": "2048", "max_new_tokens": 2560}
    assert "Budget" not in visit.press("set-thinking", "off").text("composer")


def test_a_call_opens_on_the_bench_with_its_tokens_and_lends_its_settings(visit_with, tiny_text, post):
    visit = visit_with(tiny_text).type("option-top_k", "7").type("tabs", "API")
    chat = [{"role": "system", "content": "<i>Brief"}, *HI]
    for route, body in (("chat/completions", {"messages": chat}), ("completions", {"prompt": [72, 256]})):
        post(route, temperature=1.3, max_tokens=8, **body)
        call = visit.session.backend.calls.calls[0]
        assert "temperature 1.3 from the call" in visit.press("show-call", call.number).text("api-call")
        opened = visit.press("open-call", call.number).settled()
        assert opened.reply.token_ids == call.replies[0].token_ids
        assert visit.bench.choice(opened).survivors > 1
    assert visit.press("restore-own-settings").settings.overrides == {"top_k": 7}
    assert "<i>" not in visit.press("show-call", 1).html("api-call") + visit.html("api-calls")


def test_a_call_that_ends_with_a_result_becomes_a_case(visit, post):
    said = post(messages=HI, tools=[WEATHER])["choices"][0]["message"]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": call["id"]} for call in said["tool_calls"]]
    post(messages=[*HI, said, *results], tools=[WEATHER])
    call = visit.session.backend.calls.calls[0]
    assert "set tools yourself" in visit.press("add-call", call.number).session.alert.text
    [case] = visit.session[CaseForm].source().cases()
    assert (case.messages, case.expected) == (call.request.messages, call.replies[0].parts().outcome)


def test_the_log_keeps_refusals_is_bounded_and_has_a_switch(visit, post, monkeypatch):
    log = visit.type("tabs", "API").session.backend.calls
    post(messages=HI, top_q=1)
    assert all(words in visit.text("api-calls") for words in ("Did you mean", '"top_q":1', "refused"))
    monkeypatch.setattr(call_log, "MAX_LOGGED_CALLS", 3)
    post("completions", prompt=["a", "b", "c", "d"], max_tokens=1)
    assert [call.request.messages[0].text for call in log.calls] == ["d", "c", "b"]
    monkeypatch.setattr(call_log, "MAX_LOGGED_BYTES", 100)
    post(messages=[{"role": "user", "content": "x" * 200}], max_tokens=1)
    visit.press("log-calls", "off")
    post(messages=HI, max_tokens=1)
    assert [call.number for call in log.calls] == [6]
    assert "no longer in the log" in visit.press("clear-calls").press("open-call", 6).session.alert.text


def test_a_call_to_a_model_that_is_gone_says_who_answers_now(visit, post, tiny_text):
    post(messages=HI, max_tokens=3)
    load(visit.session.backend.host, tiny_text)
    assert "answered by caller" in visit.press("open-call", 1).settled().reply.notices[0].text


def test_a_call_opens_with_all_its_settings_although_only_genais_may_run(visit_with, tiny_text, post):
    visit = visit_with(tiny_text).type("ship-only", True)
    said = post(messages=HI, max_tokens=12, seed=1, min_p=0.9)["choices"][0]["message"]["content"]
    [call] = visit.session.backend.calls.calls
    assert visit.press("open-call", call.number).settled().reply.text == said
    assert "its switch is off for now" in visit.text("toast")
    assert visit.press("restore-own-settings").shows("ship-only") is True


def test_a_call_says_that_another_precision_answers_now(visit, post, backend, tmp_path):
    checkpoint = tiny.write_checkpoint(tmp_path / "checkpoint")
    load(backend.host, checkpoint, precision="fp32")
    post(messages=HI, max_tokens=2)
    load(backend.host, checkpoint, precision="int4")
    visit.type("option-tools", "").press("open-call", backend.calls.calls[0].number).settled()
    assert "answered in fp32 on CPU, and this reply in int4 on CPU" in visit.type("tabs", "Config").text("bench-reply")
