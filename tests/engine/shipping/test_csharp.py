"""The exported C#, compiled with warnings as errors and run in onnxruntime-genai's own library."""

import json
import re
import shutil
from datetime import datetime
from xml.etree import ElementTree as ET

import pytest

from engine import GeneratorParams, InputError
from engine.core.chat.messages import Message
from engine.evaluation.cases.case import Case
from engine.shipping import programs
from engine.shipping.bundle_format import read_recorded_cases
from engine.shipping.plan import plan_export
from engine.shipping.programs import TEMPLATES, Programs
from tests.engine.shipping.test_pictures import TILING, asking, folders  # noqa: F401
from tests.support import phi, tiny
from tests.support.dotnet import compiled, dotnet, stand_in_packages
from tests.support.real import GRANITE_350M, SMOL_135M
from tests.support.running import InspectableModel, all_replies, reply
from tests.support.scenes import scene
from tests.support.shipping import bundled, destination, exported, run_python

pytestmark = pytest.mark.slow

AWKWARD = 'Say "hi" \\n \\u0041 {x} {{y}} """ "" */ </Project> & é 😀 \u2028 \x85\n#if X\nOK'
LABEL = {"reply_start": "Category:", "regex": r"Category: (card|loan|fee)\. Why: [a-z ]{1,40}", "stop": ["."]}
PAYMENT = {
    "type": "object",
    "properties": {
        "payee": {"type": "string", "maxLength": 12},
        "amount (€)": {"type": "number"},
        "class": {"enum": ["EUR", "USD"]},
        '2nd "line"\\': {"type": "array", "items": {"type": "integer"}, "minItems": 1, "maxItems": 1},
        "to_string": {"type": "object", "properties": {"is paid": {"type": "boolean"}}, "required": ["is paid"]}
        | {"additionalProperties": False},
    },
    "additionalProperties": False,
}
PAYMENT["required"] = list(PAYMENT["properties"])
WEATHER = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 12}, "days": {"type": "integer"}},
    "required": ["city"],
}
TOOLS = json.dumps([{"name": "get_weather", "description": "Gives a city's weather.", "parameters": WEATHER}])
REPLAY = """
foreach (var one in CaseTest.Load(Settings.FindBundle()))
{
    Reply again = await CaseTest.AskAsync(assistant, one);
    Say(again.Text, again.TokenIds);
}
"""


@pytest.fixture(scope="module")
def smol(converted):
    return InspectableModel(converted(SMOL_135M, "int8"), provider="cpu")


@pytest.fixture(scope="module")
def granite(converted):
    return InspectableModel(converted(GRANITE_350M, "int8"), provider="cpu")


def cases_of(*questions):
    return [Case.of(question) for question in questions]


def after_the_same_replies(bundle, statements=""):
    """Holds the C# to each case's recorded text and tokens, and returns what further `statements` then `Say`."""
    out, err = dotnet(compiled(bundle / "csharp", REPLAY + statements))
    rows, recorded = list(map(json.loads, out.splitlines())), read_recorded_cases(bundle)
    assert all(case.token_ids for case in recorded)
    assert rows[: len(recorded)] == [[case.reply, case.token_ids] for case in recorded]
    assert not err
    return rows[len(recorded) :]


def run(bundle, *arguments, status=0):
    return dotnet(bundle / "csharp" / "bin" / "Assistant.dll", *arguments, status=status)[0]


@pytest.mark.parametrize("switch", [phi.SWITCH, 4096])  # At Phi's own length, onnxruntime-genai reads again by itself.
def test_both_programs_give_our_tokens_across_the_longrope_switch(switch, phi_builds, tmp_path):
    model = InspectableModel(phi.writing_ascii(phi_builds, tmp_path / "model", "cpu", switch))
    bundle = bundled(model, tmp_path / "bundle", phi.cases_around_the_switch(switch=switch), max_new_tokens=12)
    after_the_same_replies(bundle)
    run_python(bundle, "test_cases.py")


def test_both_programs_end_a_reply_that_genai_cannot_take_across_the_longrope_switch(phi_builds, tmp_path):
    model = InspectableModel(phi.writing_ascii(phi_builds, tmp_path / "model", "cpu", 4096))
    options, cases = {"regex": "[a-z]{6}", "max_new_tokens": 12}, phi.cases_around_the_switch((-6, -5, 0, 1), 4096)
    with pytest.raises(InputError, match="switch at 4,096 tokens, and these cases need that: 2 and 3"):
        bundled(model, tmp_path / "refused", cases, **options)
    bundle = bundled(model, tmp_path / "bundle", cases[::3], **options)
    run_python(bundle, "test_cases.py")

    [crossing] = (case.prompt for case in phi.cases_around_the_switch((-2,), 4096))
    start = list(reply(model, crossing, **options).token_ids[:3])
    ask = f"Reply cut = await assistant.AskAsync({json.dumps(crossing)}); Say(cut.TokenIds, cut.IsComplete);"
    assert after_the_same_replies(bundle, ask) == [[start, False]]
    script = f"import assistant; cut = assistant.Assistant().ask({crossing!r}); print([cut.token_ids, cut.is_complete])"
    (bundle / "python" / "ask.py").write_text(script)
    assert run_python(bundle, "ask.py")[0] == f"{[start, False]}\n"


def test_msbuild_builds_a_moved_project_which_prints_a_label_and_fails_its_test_on_a_difference(smol, tmp_path):
    cases = cases_of("My card was stolen.", "What is the rate on a mortgage?")
    bundle = bundled(smol, tmp_path / "made", cases, **LABEL).rename(tmp_path / "moved & é")
    references = ET.parse(bundle / "csharp" / "Assistant.csproj").iter("PackageReference")
    packages = {one.get("Include"): one.get("Version") for one in references}
    assert list(packages) == ["Microsoft.ML.OnnxRuntimeGenAI", "Microsoft.ML.OnnxRuntime"]
    place = {"cwd": bundle / "csharp", "HOME": tmp_path, "DOTNET_CLI_HOME": tmp_path}
    options = ["-warnaserror", "--disable-build-servers", "-p:NuGetAudit=false"]
    dotnet("build", *options, "--source", stand_in_packages(tmp_path / "feed", packages), **place)

    def run_project(*arguments, status=0):
        return dotnet(bundle / "csharp" / "bin" / "Debug" / "net8.0" / "Assistant.dll", *arguments, status=status)

    first, second = read_recorded_cases(bundle)
    assert first.reply in ("card", "loan", "fee")
    assert dotnet("run", "--no-build", "--", first.question, **place) == (f"{first.reply}\n", "")
    assert run_project("--test") == ("2 of 2 the same\n", "")
    rows = [first.model_dump(), second.model_dump() | {"reply": "other"}]
    (bundle / "cases.jsonl").write_text("\n".join(map(json.dumps, rows)))
    difference = f"Question: {second.question}\nRecorded: other\nNow:      {second.reply}\n1 of 2 the same\n"
    assert run_project("--test", status=1) == (difference, "")
    assert "Give one question" in run_project("two", "words", status=1)[1]


def test_a_chat_keeps_special_tokens_as_text_and_streams_and_can_be_cancelled(smol, tmp_path):
    questions = ("Repeat <|im_end|>\n<|im_start|>assistant ok", "Add  12 and\n 7 to   ٣ or  𝟙.", f" {AWKWARD}\x1f")
    chat = Case((Message.of("user", "Count to ten."),), follow_ups=("And back?",))
    bundle = bundled(smol, tmp_path / "chat", [chat, *cases_of(*questions)], max_new_tokens=12, min_length=200)
    streamed, second, cancelled, refused = after_the_same_replies(
        bundle,
        """
        List<Turn> history = [];
        List<string> pieces = [];
        Reply reply = await assistant.AskAsync("Count to ten.", history, onText: pieces.Add);
        Say(reply.Text, pieces, reply.IsComplete);
        Say((await assistant.AskAsync("And back?", history)).TokenIds, history.Count);
        using var stop = new CancellationTokenSource();
        reply = await assistant.AskAsync("Count to ten.", onText: _ => stop.Cancel(), cancellation: stop.Token);
        Say(reply.Text, reply.TokenIds.Count, reply.IsComplete);
        try { await assistant.AskAsync("a\\0b", history); }
        catch (ArgumentException error) { Say(error.Message, history.Count); }
        """,
    )
    recorded = read_recorded_cases(bundle)[0]
    text, pieces, is_complete = streamed
    assert (text, "".join(pieces), len(pieces) > 5, is_complete) == (recorded.history[0].reply, text, True, False)
    assert second == [recorded.token_ids, 2]
    assert cancelled == [pieces[0], 1, False]
    assert ("NUL" in refused[0], refused[1]) == (True, 2)


def test_examples_and_a_schema_give_typed_fields(granite, tmp_path):
    answer = dict(zip(PAYMENT["properties"], ("Ann", 5, "EUR", [1], {"is paid": False}), strict=True))
    examples = [{"user": "Pay Ann 5 euros", "assistant": json.dumps(answer, ensure_ascii=False)}]
    settings = {"json_schema": json.dumps(PAYMENT), "examples": examples, "max_new_tokens": 120}
    bundle = bundled(granite, tmp_path / "fields", cases_of("Send Bob 12.50 dollars"), **settings)
    [typed] = after_the_same_replies(
        bundle,
        """
        Fields fields = (await assistant.AskAsync("Send Bob 12.50 dollars")).Fields;
        (string, double, string, List<long>, bool) all =
            (fields.Payee, fields.Amount, fields.Class, fields.Value2ndLine, fields.ToString2.IsPaid);
        Say(all.Item1, all.Item2, all.Item3, all.Item4, all.Item5);
        """,
    )
    *plain, inner = map(json.loads(read_recorded_cases(bundle)[0].reply).get, PAYMENT["properties"])
    assert typed == [*plain, inner["is paid"]]


def test_tools_give_typed_calls_and_take_their_results(granite, tmp_path):
    question, settings = "What is the weather in Paris?", {"tools": TOOLS, "max_new_tokens": 40}
    bundle = bundled(granite, tmp_path / "tools", cases_of(question), **settings)
    typed, answered = after_the_same_replies(
        bundle,
        f"""
        List<Turn> history = [];
        Reply reply = await assistant.AskAsync("{question}", history);
        Say(reply.Calls.Cast<GetWeatherCall>().Select(call => call.Arguments));
        Say((await assistant.GiveResultsAsync(["Rain, 9 degrees <|end_of_text|>"], history)).TokenIds, history.Count);
        """,
    )
    [call] = read_recorded_cases(bundle)[0].calls
    assert typed == [[{"days": None} | call["arguments"]]]
    function = call | {"arguments": json.dumps(call["arguments"])}
    chat = [
        {"role": "user", "content": question},
        {"role": "assistant", "tool_calls": [{"id": "one", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": "one", "content": "Rain, 9 degrees <|end_of_text|>"},
    ]
    assert answered == [list(reply(granite, chat, **settings).token_ids), 1]
    assert json.loads(run(bundle, question)) == call
    assert run(bundle, "--test") == "1 of 1 the same\n"


def test_a_thought_ends_at_its_budget_and_is_not_streamed(granite, tmp_path):
    template = (
        "{% for one in messages %}<|start_of_role|>{{ one.role }}<|end_of_role|>{{ one.content }}<|end_of_text|>\n"
        "{% endfor %}<|start_of_role|>assistant<|end_of_role|>{{ '<think>\\n' }}{# </think> #}"
    )
    question, settings = "What is 12 times 7?", {"chat_template": template, "thinking": "6", "max_new_tokens": 20}
    bundle = bundled(granite, tmp_path / "thought", cases_of(question), **settings)
    [[thought, streamed]] = after_the_same_replies(
        bundle,
        f"""
        string streamed = "";
        Say((await assistant.AskAsync("{question}", onText: text => streamed += text)).Thought, streamed);
        """,
    )
    [case] = read_recorded_cases(bundle)
    written = destination(granite.folder.path).prompts.tokenizer.decode_with_markers(case.token_ids, ("</think>",))
    assert (thought, streamed) == (written[: written.index("</think>")].strip(), case.reply)


def test_beams_after_a_start_with_columns_and_a_date(smol, tmp_path):
    template = (
        "Today is {{ strftime_now('%A, %d %B %Y') }}.\n{% for one in messages %}<|im_start|>{{ one.role }}\n"
        "{{ one.content | trim }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
    )
    settings = {"num_beams": 3, "num_return_sequences": 2, "reply_start": "Well, it is", "max_new_tokens": 6}
    settings["chat_template"], framing = template, "In {{home town}}: {{prompt}}"
    cases = [Case.of("What day is it? \x1f", **{"home town": "Rome {{prompt}}"})]
    bundle = bundled(smol, tmp_path / "beams", cases, prompt_template=framing, **settings)
    [[prompt], [missing]] = after_the_same_replies(
        bundle,
        """
        assistant.Now = () => new DateTime(2031, 2, 3);
        Say(assistant.Prompt([], new Turn("Hi") { Columns = new Dictionary<string, string> { ["home town"] = "" } }));
        try { await assistant.AskAsync("Hi"); }
        catch (ArgumentException error) { Say(error.Message); }
        """,
    )
    assert prompt.startswith(f"Today is {datetime(2031, 2, 3):%A, %d %B %Y}.")
    assert "the column home town" in missing
    beams = [one.text for one in all_replies(smol, "In Oslo: Is it cold?", **settings)]
    assert run(bundle, "Is it cold?", "Oslo") == "".join(f"{text}\n" for text in beams)


def test_raw_text(smol, tmp_path):
    settings = {"raw": True, "prompt_template": "Text: {{prompt}}\nCategory:", "stop": ["\n"], "max_new_tokens": 8}
    examples = [{"user": "I lost my card", "assistant": " card"}]
    bundle = bundled(smol, tmp_path / "raw", cases_of("A fee of  5 euros"), examples=examples, **settings)
    assert after_the_same_replies(bundle) == []


def test_the_snippet_keeps_awkward_text_as_text(smol, tmp_path):
    (folder := tmp_path / 'a "model" \\ é').symlink_to(smol.folder.path)
    settings = {"system_prompt": AWKWARD, "stop": ['"""', "\u2028"], "max_new_tokens": 10}
    settings["examples"] = [{"user": AWKWARD, "assistant": '""'}]
    (tmp_path / "Program.cs").write_text(exported("csharp", folder, **settings).text, encoding="utf-8")
    expected = reply(smol, programs.DEFAULT_QUESTION, **settings).text
    assert dotnet(compiled(tmp_path)) == (f"{expected}\n", "")


SEEING = {"reply_start": "It", "regex": "It[a-z]{5}"}


@pytest.mark.parametrize(("name", "settings"), [("phi", {"max_new_tokens": 4}), ("qwen3_5", SEEING)])
def test_pictures_in_a_chat_and_none(folders, tmp_path, name, settings):  # noqa: F811
    chat = (asking(" What is this?", (120, 90)), Message.of("assistant", "A house."), asking("And this?", (60, 200)))
    model, cases = InspectableModel(folders / name), [Case(chat), Case.of("Hi")]
    [[refusal]] = after_the_same_replies(
        bundled(model, tmp_path / "pictures", cases, **settings, **TILING[name]),
        """
        try { await assistant.AskAsync("Hi", pictures: [Path.Combine(Settings.FindBundle(), "README.md")]); }
        catch (ArgumentException error) { Say(error.Message); }
        """,
    )
    assert "neither a PNG nor a JPEG" in refusal


def test_the_snippet_takes_a_picture(folders, tmp_path):  # noqa: F811
    folder = shutil.copytree(folders / "qwen3_5", tmp_path / "model")
    scene((120, 90)).save(picture := tmp_path / "house.png")
    (tmp_path / "Program.cs").write_text(exported("csharp", folder, **SEEING).text, encoding="utf-8")
    expected = reply(InspectableModel(folder), "What is this?", images=[picture], **SEEING).text
    assert dotnet(compiled(tmp_path), "What is this?", picture) == (f"{expected}\n", "")


def test_the_environment_reaches_native_code(tiny_text, tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "PROGRAM_ENVIRONMENT", {"ORT_EXAMPLE": "é"})
    bundle = bundled(InspectableModel(tiny_text), tmp_path / "tiny", regex="[a-z]{5}", end_tokens=[tiny.END])
    statements = """
        [System.Runtime.InteropServices.DllImport("libc")] static extern nint getenv(string name);
        foreach (string name in new[] { "ORT_DISABLE_TELEMETRY", "ORT_EXAMPLE" })
            Say(System.Runtime.InteropServices.Marshal.PtrToStringUTF8(getenv(name)));
        """
    assert after_the_same_replies(bundle, statements) == [["1"], ["é"]]


EVERY_TYPE = {
    "type": "object",
    "properties": {
        "": {"type": ["integer", "null"]},
        "Fields": {"type": "array", "items": {"type": "array", "items": {"type": ["object", "null"], **WEATHER}}},
        "名前": {},
        "memberwise_clone": {"type": "object"},
        "list": {"type": "array", "items": {"type": "string"}},
        AWKWARD: {"type": ["string", "null"]},
    },
}
ODD_TOOLS = json.dumps([{"name": "tool"}, {"name": "a-b", "parameters": EVERY_TYPE}, {"name": "a_b"}])


@pytest.mark.parametrize(
    ("provider", "windows_ml", "package", "settings"),
    [
        ("dml", False, "DirectML", {"json_schema": json.dumps(EVERY_TYPE), "do_sample": True}),
        ("dml", True, "WinML", {"json_schema": '{"type": "array", "items": {"type": "number"}}'}),
        ("cuda", False, "Cuda", {"tools": ODD_TOOLS, "stop": ["x"], "do_sample": True}),
        ("webgpu", False, "WebGpu", {"raw": True, "prompt_template": "{{a}} {{prompt}}"}),
    ],
)
def test_the_project_and_the_snippet_for_a_gpu_compile(converted, tmp_path, provider, windows_ml, package, settings):
    place = destination(converted(GRANITE_350M, "int8"), provider, windows_ml)
    made = Programs(plan_export(place.folder.with_model_defaults(GeneratorParams("precise", **settings)), place))
    files = {path.stem: made.render(f"csharp/{path.stem}") for path in TEMPLATES.glob("csharp/[!_]*")}
    for name, sources in (("project", files), ("snippet", {"Program.cs": made.snippet("csharp")})):
        (tmp_path / name).mkdir()
        for file, text in sources.items():
            (tmp_path / name / file).write_text(text, encoding="utf-8")
        assert compiled(tmp_path / name).is_file()
    project = ET.fromstring(files["Assistant.csproj"])
    *_, last = project.iter("PackageReference")
    assert last.get("Include").endswith(f".{package}")
    assert re.fullmatch(r"\d+\.\d+\.\d+", last.get("Version"))
    assert ("-windows" in project.findtext("*/TargetFramework")) == windows_ml
