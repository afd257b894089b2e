"""Thoughts, tools and Responses through the real clients: openai and LangChain."""

import base64
import io
import json

import openai
import pydantic
import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from openai.types.responses import Response, ResponseStreamEvent

from tests.playground.api.conftest import serving
from tests.support.scenes import disc
from tests.support.scripted import scripted_model
from tests.support.tools import CALLS, MARKERS, TEMPLATES, WEATHER

ASKED = [{"role": "user", "content": "Weather?"}]
FLAT_WEATHER = {"type": "function", **WEATHER["function"], "strict": False}
SCRIPT = f"<think>I should ask.</think>\n\nOne moment.\n{CALLS['hermes']}\n{CALLS['hermes'].replace('Oslo', 'Bern')}"


class Verdict(pydantic.BaseModel):
    guilty: bool


class get_weather(pydantic.BaseModel):
    city: str


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    """Thinks, speaks and calls twice, whatever it is asked."""
    folder = scripted_model(tmp_path_factory.mktemp("caller"), SCRIPT, template=TEMPLATES["hermes"], more=MARKERS)
    yield from serving("--model", folder, "--preset", "precise")


def prompt_of(app, messages, **fields):
    answer = app.api.post(f"{app.url}/tokenize", body={"messages": messages, **fields}, cast_to=object)
    return "".join(answer["token_strs"])


def test_a_tool_round_trip_whole_and_streamed(caller):
    create, fields = caller.api.chat.completions.create, {"model": "default", "tools": [WEATHER]}
    [choice] = create(messages=ASKED, **fields).choices
    message = choice.message
    assert (choice.finish_reason, message.content, message.reasoning_content) == (
        "tool_calls",
        "One moment.",
        "I should ask.",
    )
    assert [json.loads(call.function.arguments)["city"] for call in message.tool_calls] == ["Oslo", "Bern"]
    assert len({call.id for call in message.tool_calls}) == 2

    with caller.api.chat.completions.stream(
        model="default", messages=ASKED, tools=[openai.pydantic_function_tool(get_weather)]
    ) as stream:
        streamed = stream.get_final_completion().choices[0].message
    assert (streamed.content, streamed.reasoning_content) == ("One moment.", "I should ask.")
    assert [call.function.parsed_arguments.city for call in streamed.tool_calls] == ["Oslo", "Bern"]

    for said in (message, streamed, message.model_dump()):
        calls = said["tool_calls"] if isinstance(said, dict) else [call.model_dump() for call in said.tool_calls]
        results = [{"role": "tool", "tool_call_id": call["id"], "content": "Rain"} for call in calls]
        again = create(messages=[*ASKED, said, *results], max_tokens=1, **fields)
        expected = prompt_of(caller, [*ASKED, message.model_dump(), *results], tools=[WEATHER])
        assert ('CALL get_weather {"city": "Bern"}' in expected, expected.count("Result: Rain")) == (True, 2)
        assert again.usage.prompt_tokens == len(expected.encode()) - sum(
            (len(token) - 1) * expected.count(token)
            for token in ("<|end|>", "<|user|>", "<|system|>", "<|assistant|>", *MARKERS)
        )


def test_parse_and_the_ways_to_set_thinking(caller):
    parsed = (
        caller.api.chat.completions.parse(model="default", messages=ASKED, response_format=Verdict).choices[0].message
    )
    assert (type(parsed.parsed), parsed.reasoning_content) == (Verdict, "I should ask.")
    for off in (
        {"thinking": "off"},
        {"thinking": {"type": "disabled"}},
        {"chat_template_kwargs": {"enable_thinking": False}},
    ):
        assert prompt_of(caller, ASKED, **off).endswith("<think></think>")
    create = caller.api.chat.completions.create
    counts = [
        create(model="default", messages=ASKED, reasoning_effort=effort, max_tokens=1) for effort in ("high", "none")
    ]
    assert counts[1].usage.prompt_tokens == counts[0].usage.prompt_tokens + 2
    assert "no levels" in counts[0].notes[0]


def test_a_call_that_is_cut_off_says_length(caller):
    [choice] = caller.api.chat.completions.create(
        model="default", messages=ASKED, tools=[WEATHER], max_tokens=75
    ).choices
    assert (choice.finish_reason, choice.message.tool_calls[0].function.arguments[:4]) == ("length", '{"ci')


def test_responses_with_tools_whole_and_streamed(caller):
    fields = {"model": "default", "tools": [FLAT_WEATHER], "instructions": "Be brief."}
    whole = caller.api.responses.create(input="Weather?", **fields)
    Response.model_validate(whole.to_dict())
    assert [item.type for item in whole.output] == ["reasoning", "message", "function_call", "function_call"]
    assert (whole.output_text, whole.output[0].content[0].text, whole.status) == (
        "One moment.",
        "I should ask.",
        "completed",
    )
    assert whole.usage.output_tokens_details.reasoning_tokens == len("I should ask.") + 4

    events = list(caller.api.responses.create(input="Weather?", stream=True, **fields))
    for event in events:
        pydantic.TypeAdapter(ResponseStreamEvent).validate_python(event.to_dict())
    assert [event.sequence_number for event in events] == list(range(len(events)))
    joined = {
        kind: "".join(event.delta for event in events if event.type == f"response.{kind}.delta")
        for kind in ("output_text", "reasoning_text", "function_call_arguments")
    }
    assert list(joined.values()) == ["One moment.", "I should ask.", '{"city": "Oslo"}{"city": "Bern"}']
    assert [event.item for event in events if event.type == "response.output_item.done"] == events[-1].response.output
    with caller.api.responses.stream(input="Weather?", **fields) as stream:
        assert stream.get_final_response().output[3].arguments == '{"city": "Bern"}'

    results = [{"type": "function_call_output", "call_id": item.call_id, "output": "Rain"} for item in whole.output[2:]]
    again = caller.api.responses.create(input=[*ASKED, *whole.output, *results], max_output_tokens=1, **fields)
    calls = [{"function": {"name": item.name, "arguments": item.arguments}} for item in whole.output[2:]]
    chat = [
        {"role": "system", "content": "Be brief."},
        *ASKED,
        {"role": "assistant", "content": "One moment.", "reasoning_content": "I should ask.", "tool_calls": calls},
        *[{"role": "tool", "content": "Rain"}] * 2,
    ]
    same = caller.api.chat.completions.create(model="default", messages=chat, tools=[WEATHER], max_tokens=1)
    assert (again.usage.input_tokens, again.status) == (same.usage.prompt_tokens, "incomplete")


def test_responses_parse_see_pictures_and_store_nothing(caller, seeing):
    assert type(caller.api.responses.parse(model="default", input="Hi", text_format=Verdict).output_parsed) is Verdict
    disc("red").save(file := io.BytesIO(), "PNG")
    url, fields = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}", {"model": "precise"}
    content = [{"type": "input_image", "image_url": url, "detail": "auto"}, {"type": "input_text", "text": "Hi"}]
    seen = seeing.api.responses.create(input=[{"role": "user", "content": content}], max_output_tokens=9, **fields)
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "Hi"}]
    same = seeing.api.chat.completions.create(messages=[{"role": "user", "content": content}], max_tokens=9, **fields)
    assert (seen.output_text, seen.usage.input_tokens) == (same.choices[0].message.content, same.usage.prompt_tokens)
    with pytest.raises(openai.BadRequestError, match="Nothing is stored"):
        caller.api.responses.create(model="default", input="Hi", previous_response_id=seen.id)


@pytest.mark.parametrize("use_responses_api", [False, True])
def test_langchain_binds_tools_and_gets_structured_output(caller, use_responses_api):
    @tool
    def get_weather(city: str) -> str:
        """The weather in a city now."""
        return f"Rain in {city}"

    chat = ChatOpenAI(base_url=f"{caller.url}/v1", api_key="none", model="default", use_responses_api=use_responses_api)
    bound, asked = chat.bind_tools([get_weather]), HumanMessage("Weather?")
    first, *rest = bound.stream([asked])
    for said in (bound.invoke([asked]), sum(rest, first)):
        assert [call["args"] for call in said.tool_calls] == [{"city": "Oslo"}, {"city": "Bern"}]
        again = bound.invoke([asked, said, *map(get_weather.invoke, said.tool_calls)])
        assert again.usage_metadata["input_tokens"] > len("Result: Rain in Oslo" * 2) + 200
    for method in ("json_schema", "function_calling"):
        assert type(chat.with_structured_output(Verdict, method=method).invoke("Guilty?")) is Verdict
