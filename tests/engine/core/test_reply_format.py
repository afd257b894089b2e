"""A reply's text as thought, answer and calls, however it is cut."""

import json
import random

import pytest

from engine.core.chat.markers import CALL_STYLES, THOUGHT_STYLES
from engine.core.chat.reply_format import ReplyFormat, ReplyParts
from playground.api.answer import new_pieces

WORDS = ["yes", " ", "\n", "\n\n", "<", "</", "<th", "[", "]", "{", '"', "é", "🦜", "<|", "tool", "1", "\\", ","]


def prose(chance):
    return "a" + "".join(chance.choices(WORDS, k=chance.randint(0, 12))) + "z"


def written_call(style, name, arguments):
    if style == "qwen-xml":
        values = {key: value if key == "text" else json.dumps(value) for key, value in arguments.items()}
        parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
        return f"<function={name}>\n{parameters}</function>"
    return json.dumps({"name": name, CALL_STYLES[style].arguments_key: arguments}, ensure_ascii=False)


def made_up(chance):
    """A format, a reply in it, and the thought, answer and calls that it was made of."""
    thought_style, style = chance.choice(list(THOUGHT_STYLES)), chance.choice(list(CALL_STYLES))
    (_, opener, closer, _), (before, after, is_list, _) = THOUGHT_STYLES[thought_style], CALL_STYLES[style]
    thought, is_open = (
        prose(chance) + (before if chance.randint(0, 1) else "") if chance.random() < 0.7 else "",
        chance.random() < 0.3,
    )
    count = chance.randint(0, 3 if before else 1)
    calls = [(chance.choice("fg"), {"text": prose(chance) + after, "n": [1, {"b": None}]}) for _ in range(count)]
    answer = prose(chance) if not calls or (before and chance.random() < 0.5) else ""
    objects = [written_call(style, *call) for call in calls]
    groups = [f"[{', '.join(objects)}]"] if is_list and calls else [f"\n{one}\n" for one in objects]
    text = f"{'' if is_open else opener}\n{thought}\n{closer}\n\n" if thought or is_open else ""
    text += "\n".join(filter(None, [answer, *(before + group + after for group in groups)]))
    reply_format = ReplyFormat(thought_style, True, is_open, style, ("f", "g"), (("f", "text"), ("g", "text")))
    return reply_format, text, (thought, answer, calls)


def streamed(reply_format, text, chance):
    """What a client has once it has joined up all that was new after each cut."""
    cuts = sorted(chance.sample(range(len(text) + 1), chance.randint(0, len(text) + 1)))
    sent, texts, calls = ReplyParts(), {"thought": "", "answer": ""}, []
    for end, is_whole in [*((cut, False) for cut in cuts), (len(text), True)]:
        now = reply_format.read(text[:end], is_whole)
        for item in new_pieces(sent, now):
            if item.call:
                if item.is_first:
                    calls.append([item.call.name, ""])
                calls[item.number][1] += item.text
            else:
                texts[item.kind] += item.text
        sent = now
    return texts["thought"], texts["answer"], calls


@pytest.mark.parametrize("seed", range(4))
def test_the_streamed_parts_join_to_what_the_reply_was_made_of(seed):
    chance = random.Random(seed)
    for _ in range(250):
        reply_format, text, made_of = made_up(chance)
        thought, answer, calls = streamed(reply_format, text, chance)
        assert (thought, answer, [(name, json.loads(given)) for name, given in calls]) == made_of, text
        assert not any(marker in answer for marker in filter(None, reply_format.markers))


@pytest.mark.parametrize("seed", range(4))
def test_a_broken_reply_streams_as_it_is_read_whole(seed):
    chance = random.Random(seed)
    for _ in range(250):
        reply_format, text, _ = made_up(chance)
        at, to = sorted(chance.choices(range(len(text) + 1), k=2))
        text = text[:at] + chance.choice(["", text[to:], chance.choice(reply_format.markers) + text[to:]])
        whole = reply_format.read(text)
        expected = whole.thought, whole.answer, [[call.name, call.arguments] for call in whole.calls]
        assert streamed(reply_format, text, chance) == expected, text


def test_markers_count_only_where_they_can_stand():
    plain_chat = ReplyFormat("think")
    for text in ("Write <think>a</think> for it", " <think>a</think>", "Use <tool_call> here", "<thin", " \n"):
        assert plain_chat.read(text).answer == text
    assert ReplyFormat().read("<think>a</think>b").answer == "<think>a</think>b"
    assert ReplyFormat("harmony", True).read("<|channel|>final<|message|>Hi").answer == "Hi"
    assert ReplyFormat("think", calls="llama3", tools=("f",)).read('{"name": "Ann"}').answer == '{"name": "Ann"}'


def test_what_breaks_off_is_kept_and_is_no_call_for_the_history():
    hermes = ReplyFormat("think", calls="hermes")
    cut = hermes.read('<tool_call>\n{"name": "f", "arguments": {"a": "b')
    assert (cut.calls[0].arguments, cut.is_cut, cut.as_message().calls) == ('{"a": "b', True, ())
    assert (hermes.read('Well\n<tool_call>\n{"na').answer, hermes.read('<tool_call>{"na').rest) == ("Well", '{"na')
