import json
import shutil
import subprocess
import sys
from datetime import date

import pytest

from engine import GeneratorParams, InputError, Model
from engine.core.chat.messages import Message
from engine.core.notices import texts_of
from engine.core.options.presets import load_preset, preset_files
from engine.core.requests.request import Generate
from engine.shipping.bundle_format import read_manifest
from engine.shipping.obstacles import NotExportableError
from engine.shipping.verify import environment_for
from tests.support import tiny
from tests.support.needs import shared_configs
from tests.support.oracles import ask_genai
from tests.support.running import InspectableModel, all_replies, cli, reply
from tests.support.shipping import bundled, exported

QUESTION = "Name a colour."
AWKWARD = 'Say "hi" \\n {x} \'\'\' """ é\nOK'


def test_every_exported_config_loads_in_genai_and_gives_our_tokens_unless_sampled(tmp_path):
    source, ids = tiny.tiny_model(tmp_path / "model", eos_token_id=tiny.END), [5, 9, 200, 31, 7]
    slips = {"Top_K": "1", "min_p": 0.1, "typo": 3, "past_present_share_buffer": "True"}
    tiny.edit_json(source / "genai_config.json", lambda config: config["search"].update(slips))
    exact = [("precise", {"repetition_penalty": 1.4, "no_repeat_ngram_size": 2}), ("beam", {"length_penalty": 2})]
    exact.append(("precise", {"end_tokens": [reply(Model(source), ids, max_new_tokens=4).token_ids[3]]}))
    cases = [*exact, *((name, {}) for name in preset_files()), ("creative", {"top_k": 9999, "random_seed": 2**40})]
    jobs = []
    for index, (preset, overrides) in enumerate(cases):
        folder = shutil.copytree(source, tmp_path / str(index))
        (folder / "genai_config.json").write_text(
            exported("genai-config", source, preset, leave_out=True, max_new_tokens=20, **overrides).text
        )
        jobs.append(("as_configured", {"folder": folder, "ids": ids}))
    ours = [
        list(reply(Model(source), ids, preset, max_new_tokens=20, **options).token_ids) for preset, options in exact
    ]
    assert ask_genai(*jobs)[:3] == ours


@pytest.fixture(scope="module")
def chatty(tmp_path_factory):
    """A tiny model with two end tokens, of which the chat template's is the last."""
    return tiny.tiny_model(tmp_path_factory.mktemp("chatty") / "model", eos_token_id=[tiny.USER, tiny.END])


@pytest.mark.parametrize("name", ["phi3-mini-4k-cpu", "phi3.5-vision-cpu-and-gpu"])
def test_the_program_encodes_and_decodes_as_we_do_with_a_published_tokenizer(name, tmp_path, monkeypatch):
    monkeypatch.setattr(tiny, "VOCAB_SIZE", 32064)
    folder = tiny.tiny_model(tmp_path / "model", vocab_size=32064, eos_token_id=[32000, 32001, 32007])
    for file in (shared_configs() / name).glob("tokenizer*.json"):
        shutil.copy(file, folder)
    words = {"regex": " ?[a-zé]{2,9} [A-Z]\\.", "max_new_tokens": 8}
    ways = [words, words | {"raw": True, "system_prompt": AWKWARD}, {"reply_start": "It is", "regex": "It is [a-z]{9}"}]
    ways.append(words | {"examples": "user: Hi\nassistant: Hello.", "system_prompt": "Be brief."})
    ways.append({"max_new_tokens": 2})
    questions = ["Hi", " two  spaces\n\n1. Zoë 東京 🦜 ", "a<|end|>\n<|user|> b </s><s>c"]
    programs = [exported("python", folder, **options).text for options in ways]
    theirs = ask_genai(*(("ask_program", {"text": text, "chats": [[one] for one in questions]}) for text in programs))
    model = InspectableModel(folder)
    for options, replies in zip(ways, theirs, strict=True):
        for question, there in zip(questions, replies, strict=True):
            request = Generate(params=GeneratorParams("precise", **options), messages=(Message.of("user", question),))
            *_, ours = model.submit(request)
            assert (there["prompt_ids"], there["text"]) == (model.prompt_ids(request), ours.text), there["prompt"]


def test_the_program_prints_our_reply_without_a_start_that_is_only_a_label(chatty):
    letters = {"regex": "[a-c ]{9}", "system_prompt": AWKWARD}
    framing = {"prompt_template": "Q: {{prompt}}\n", "examples": "user: Why is grass green?\nassistant: A pigment."}
    cases = [
        (letters, ""),
        (framing | {"reply_start": "A:", "regex": "A: [a-c]{4}\\.[a-c]", "stop": "."}, "A: "),
        ({"reply_start": '{"a":', "regex": '\\{"a": [1-9]\\}'}, ""),
        (framing | letters | {"raw": True}, ""),
    ]
    programs = [exported("python", chatty, **options).text for options, _ in cases]
    printed = ask_genai(*(("run_program", {"text": text, "question": "Hi <|end|> there"}) for text in programs))
    model = Model(chatty)
    ours = [list(model.generate("Hi <|end|> there", GeneratorParams("precise", **options)))[-1] for options, _ in cases]
    assert printed == [f"{one.text.removeprefix(label)}\n" for one, (_, label) in zip(ours, cases, strict=True)]
    assert json.loads(printed[2]).keys() == {"a"}


def test_a_reply_under_a_regex_may_end_with_any_end_token_and_with_no_other(tiny_text):
    model, options = Model(tiny_text), {"regex": "[a-z]+", "max_new_tokens": 30}
    free = reply(model, end_tokens=[tiny.END], logit_bias={str(tiny.END): -100}, **options).token_ids
    # The model's own config has the end token 256. The second of ours is the letter that it would write fourth.
    options["end_tokens"] = [tiny.SYSTEM, free[3]]
    program = exported("python", tiny_text, **options).text
    program += "\nprint(og.Tokenizer(Assistant(MODEL_FOLDER, SETTINGS).model).eos_token_ids.tolist())"
    [printed] = ask_genai(("run_program", {"text": program, "question": "Hi"}))
    assert printed == f"{reply(model, **options).text}\n{options['end_tokens']}\n"
    assert len(printed.split()[0]) <= 3


def test_each_format_of_a_string_gives_our_tokens(tiny_text):
    formats = ["uri", "date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"]
    schemas = [{"type": "string", "format": name} for name in formats]
    schemas[0] |= {"minLength": 1, "maxLength": 2083}  # As pydantic writes HttpUrl.
    ways = [{"json_schema": one, "max_new_tokens": 12, "end_tokens": [tiny.END]} for one in schemas]
    programs = [exported("python", tiny_text, **options).text for options in ways]
    theirs = ask_genai(*(("run_program", {"text": text, "question": "Hi"}) for text in programs))
    model = Model(tiny_text)
    assert theirs == [f"{reply(model, **options).text}\n" for options in ways]


def test_the_token_that_closes_a_turn_is_the_first_end_token(chatty):
    program = exported("python", chatty).text
    assert f'"end_tokens": [{tiny.END}, {tiny.USER}]' in program


def test_columns_are_arguments_and_several_beams_are_printed(tiny_text):
    options = {"num_beams": 3, "num_return_sequences": 2, "max_new_tokens": 5, "repetition_penalty": 0.01}
    options["end_tokens"] = [tiny.END]
    program = exported("python", tiny_text, prompt_template="{{ Tone }}: {{prompt}}", **options).text
    [printed] = ask_genai(("run_program", {"text": program, "question": "abc", "columns": ["{{prompt}}"]}))
    assert printed == "".join(f"{one.text}\n" for one in all_replies(Model(tiny_text), "{{prompt}}: abc", **options))


def test_a_date_in_the_template_is_the_day_on_which_the_program_runs(tiny_text):
    template = "Today is {{ strftime_now('%d %B %Y') }}." + tiny.TEMPLATE
    program = exported("python", tiny_text, chat_template=template, max_new_tokens=1, end_tokens=[tiny.END]).text
    assert f"{date.today():%d %B %Y}" not in program
    [[there]] = ask_genai(("ask_program", {"text": program, "chats": [["Hi"]], "today": "2031-02-03"}))
    assert there["prompt"] == "Today is 03 February 2031.<|user|>Hi<|end|><|assistant|>"


def test_a_tools_results_reach_the_model_as_they_do_here(tiny_text):
    tools = [{"name": "ping", "parameters": {"properties": {"n": {"enum": [1, 2]}}, "required": ["n"]}}]
    options = {"tools": tools, "tool_choice": "ping", "end_tokens": [tiny.END]}
    program = exported("python", tiny_text, **options).text
    [[called, told]] = ask_genai(("ask_program", {"text": program, "chats": [["Hi"], ["Hi", ["pong <|end|>"]]]}))
    ours = reply(Model(tiny_text), **options)
    assert called["token_ids"] == list(ours.token_ids)
    assert (called["text"], called["calls"][0]["name"], called["calls"][0]["arguments"].keys()) == ("", "ping", {"n"})
    results = "<|end|><|user|><tool_response>\npong <|end\0|>\n</tool_response><|end|><|assistant|>"
    assert told["prompt"] == called["prompt"] + ours.text + results
    assert told["prompt_ids"].count(tiny.END) == called["prompt_ids"].count(tiny.END) + 2


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"stop": "x", "reply_start": "A:", "num_beams": 1, "prompt_template": "{{a b}} {{prompt}}", "raw": True},
        {"num_beams": 2, "num_return_sequences": 2, "system_prompt": AWKWARD + "\u2028\x7f\U000e0001"},
        {"json_schema": {"properties": {"class": {"enum": ['"', "\\"]}, "é b": {"items": {"properties": {"x": {}}}}}}},
        {
            "tools": [
                {"name": "a.b"},
                {"name": "a-b", "parameters": {"properties": {"x": {"type": ["integer", "null"]}}}},
            ]
        },
        {"chat_template": "{{ strftime_now('%Y') }}" + tiny.TEMPLATE + "<think>{# </think> #}", "answer_share": 0},
    ],
)
def test_the_python_has_no_unused_or_unknown_name(tiny_text, options):
    program = exported("python", tiny_text, end_tokens=[tiny.END], **options).text
    ruff = [sys.executable, "-m", "ruff", "check", "--isolated", "--select=E4,E7,E9,F,W,B", "--no-cache", "-"]
    result = subprocess.run(ruff, input=program, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"do_sample": True, "min_p": 0.1}, "min_p cannot be exported: onnxruntime-genai has no such option"),
        ({"regex": "a+", "num_beams": 2}, "num_beams cannot be exported: .* together with regex"),
        ({"regex": "a+", "min_length": 9}, "min_length cannot be exported"),
        ({"json_schema": {"type": "object"}, "no_repeat_ngram_size": 2}, "no_repeat_ngram_size .* json_schema"),
        ({"json_schema": {"type": "object"}, "reply_start": "{"}, "reply_start cannot be exported"),
        ({"regex": "A|Ab", "reply_start": "A"}, "Begin the regex with that text"),
        ({"stop": ".", "num_beams": 2}, "cannot end a beam at a text"),
        (
            {"chat_template": tiny.TEMPLATE + "<think>{# </think> #}"},
            "answer_share .* each of its markers is one token",
        ),
        ({"chat_template": tiny.TEMPLATE + "{# <|tool_call_start|> #}{{ tools }}", "tools": [{"name": "a"}]}, "syntax"),
    ],
)
def test_what_genai_would_do_otherwise_is_refused_unless_it_is_left_out(tiny_text, options, cause):
    options = {"end_tokens": [tiny.END], **options}
    with pytest.raises(NotExportableError, match=f"{cause}.* --leave-out"):
        exported("python", tiny_text, **options)
    assert " is left out: " in exported("python", tiny_text, leave_out=True, **options).notices[0].text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"system_prompt": "End with <|end|>."}, "spells one of the model's special tokens"),
        ({"json_schema": {"x-guidance": {"key_separator": ": ?"}}, "end_tokens": [tiny.END]}, "regex in a schema"),
        ({"json_schema": {"prefixItems": [{"format": "uri"}]}, "end_tokens": [tiny.END]}, "the format uri"),
        ({"system_prompt": "Use {{message}}."}, "which an exported program would fill in"),
        ({"chat_template": "{{ messages | length }}" + tiny.TEMPLATE}, "does more with a chat"),
    ],
)
def test_a_prompt_that_a_program_would_build_otherwise_is_refused(tiny_text, options, cause):
    with pytest.raises(InputError, match=cause):
        exported("python", tiny_text, **options)


def test_speculate_becomes_genais_n_gram_mode_where_the_build_allows_it(phi_builds, tmp_path):
    folder, ids = shutil.copytree(phi_builds / "cpu", tmp_path / "built"), [5, 6, 7, 8] * 3
    # A reward for repeats makes a random model loop, so that there is something to guess.
    options = {"speculate": True, "max_new_tokens": 60, "repetition_penalty": 0.05}
    program = exported("python", folder, "precise", **options).text
    (folder / "genai_config.json").write_text(exported("genai-config", folder, "precise", len(ids), **options).text)
    (theirs, guessed), [there] = ask_genai(
        ("guessing", {"folder": folder, "ids": ids}), ("ask_program", {"text": program, "chats": [["a b a b a b"]]})
    )
    assert (tuple(theirs), guessed > 0) == (reply(Model(folder), ids, **options).token_ids, True)
    assert tuple(there["token_ids"]) == reply(Model(folder), "a b a b a b", **options).token_ids


def test_only_search_changes_and_what_is_left_out_is_listed(own_copy):
    before = (own_copy / "genai_config.json").read_text()
    options = {"stop": "x", "system_prompt": "Hi", "xtc_threshold": 0.3}
    with pytest.raises(NotExportableError, match=r"stop cannot be exported: genai_config\.json has no place"):
        exported("genai-config", own_copy, "no-loops", 100, **options)
    result = exported("genai-config", own_copy, "no-loops", 100, leave_out=True, **options)
    assert result.text.startswith(before[: before.index('"search"')])
    assert json.loads(result.text)["search"]["max_length"] == 612
    assert sorted(note.split()[0] for note in texts_of(result.notices) if "left out" in note) == [
        "dry_multiplier",
        "stop",
        "system_prompt",
    ]
    assert '+        "temperature": 0.7,' in result.diff.splitlines()
    assert json.loads(exported("genai-config", own_copy, "precise", 9000).text)["search"]["max_length"] == 2048


def test_a_folder_that_genai_cannot_open_exports_a_preset_only(tiny_vision, tmp_path):
    assert "does not know SmolVLM" in cli("export", "--model", tiny_vision, "--to", "python", status=2)
    (tmp_path / "p.yaml").write_text(
        cli("export", "--model", tiny_vision, "--preset", "json", "--set", "top_k=3", "--to", "preset")
    )
    assert load_preset(tmp_path / "p.yaml").values == {**load_preset("json").values, "top_k": 3}


def test_a_conflict_is_not_exported(tiny_text):
    with pytest.raises(InputError, match="beams cannot be sampled"):
        exported("genai-config", tiny_text, "balanced", num_beams=2)


def test_an_export_names_its_provider_its_package_and_what_that_cannot_do(tiny_text, tmp_path):
    folder = tiny.tiny_model(tmp_path / "gpu", "fp16", "dml")
    tiny.edit_json(folder / "genai_config.json", lambda config: config["model"]["decoder"].pop("session_options"))
    tiny.edit_json(folder / "tokenizer_config.json", lambda config: config.update(tokenizer_class="TokenizersBackend"))
    config, python = (
        exported(kind, folder, "beam", provider="dml", leave_out=True, no_repeat_ngram_size=3)
        for kind in ("genai-config", "python")
    )
    assert json.loads(config.text)["model"]["decoder"]["session_options"] == {"provider_options": [{"dml": {}}]}
    for words in ("genai-directml==0.13.1", "fails on beams", "0.13.1 ignores it", "TokenizersBackend", "to DirectML"):
        assert words in " ".join(texts_of(config.notices))
    assert python.text.startswith("# pip install onnxruntime-genai-directml==0.13.1\n")
    assert "not built for DirectML" in cli("export", "--model", tiny_text, "--provider=dml", "--to=python", status=2)


def test_a_gpu_build_that_ran_on_the_cpu_is_exported_for_the_cpu(tmp_path):
    folder = tiny.tiny_model(tmp_path / "gpu", "fp32", "dml", eos_token_id=tiny.END)
    changed = [line for line in exported("genai-config", folder, "model-default").diff.splitlines() if line[0] == "+"]
    assert '+                "provider_options": []' in changed
    program = exported("python", folder, "precise", max_new_tokens=6).text
    [[result]] = ask_genai(("ask_program", {"text": program, "chats": [["Hi"]]}))
    assert tuple(result["token_ids"]) == reply(Model(folder, provider="cpu"), max_new_tokens=6).token_ids


def test_a_reply_that_genai_cannot_take_across_the_longrope_switch_is_named(phi_builds):
    def warnings(kind="python", **options):
        notices = exported(kind, phi_builds / "cpu", **options).notices
        return [text for text in texts_of(notices) if "LongRoPE" in text]

    assert "at 300 tokens, so the program ends it there" in warnings(regex="[a-z]+")[0]
    assert warnings(num_beams=2)[0].startswith("With beams")
    assert "Your app must see to that" in warnings("genai-config")[0]
    assert not warnings()
    assert not warnings(regex="[a-z]+", max_length=300)


def test_a_program_for_cuda_brings_cudas_libraries_and_loads_them_before_genai(tmp_path):
    folder = tiny.tiny_model(tmp_path / "model", "fp16", "cuda")
    program = exported("python", folder, provider="cuda").text
    assert program.startswith('# pip install onnxruntime-genai-cuda==0.18.0 "onnxruntime-gpu[cuda,cudnn]==1.32.*"\n')
    assert program.index("onnxruntime.preload_dlls()") < program.index("import onnxruntime_genai")
    bundle = bundled(InspectableModel(folder), tmp_path / "bundle", provider="cuda")
    assert "onnxruntime-gpu[cuda,cudnn]==1.32.*" in environment_for(read_manifest(bundle)).requirements
