"""The bundle, from the command that makes it to the one that verifies it."""

import json
import os
import shutil
import sys
import zipfile

import psutil
import pytest

from engine import EngineError, Model
from engine.core.chat.messages import Message
from engine.core.environments import ToolEnvironment, reports_from
from engine.core.errors import Interrupted
from engine.core.options.presets import load_preset
from engine.evaluation.cases.case import Case
from engine.experiments.bundling import VerifiedBundle
from engine.shipping.bundle_format import BundleManifest, RecordedCase, read_manifest, read_recorded_cases
from engine.shipping.verify import Rerun, Verification
from playground.wording.bundles import describe_sameness
from tests.support import tiny
from tests.support.oracles import ask_genai
from tests.support.running import InspectableModel, cli, reply, run_command
from tests.support.shipping import bundled, exported, run_python

LABELS = ["--preset", "precise", "--set", "reply_start=Team:", "--set", "regex=Team: (billing|bugs)"]
LABELS += ["--set", "examples=user: Refund me.\nassistant: billing", "--set", "prompt_template=Ticket: {{prompt}}"]
SHEET = "ticket,team,email\nI paid twice.,billing,ann@example.com\nIt crashes.,bugs,\nIt crashes.,bugs,\n東京,bugs,\n"


@pytest.fixture(scope="module")
def model_folder(tmp_path_factory):
    folder = tiny.tiny_model(tmp_path_factory.mktemp("Ann Other") / "helper", eos_token_id=tiny.END)
    tiny.edit_json(folder / "tokenizer_config.json", lambda config: config.update(name_or_path=str(folder)))
    (folder / "LICENSE.txt").write_text("Do as you like.")
    (folder / "notes.txt").write_text("Private.")
    return folder


@pytest.fixture
def export(model_folder, tmp_path):
    (sweep := tmp_path / "sweep.yaml").write_text("cases: tickets.csv\ncolumn: ticket\nanswer: team\n")
    (tmp_path / "tickets.csv").write_text(SHEET, encoding="utf-8")

    def export(out, *more, **how):
        return cli("export", "--model", model_folder, "--to=bundle", "--out", out, "--cases", sweep, *more, **how)

    return export


def cases_in(bundle):
    return [json.loads(line) for line in (bundle / "cases.jsonl").read_bytes().splitlines()]


def test_a_bundle_has_what_was_scored_and_nothing_of_this_computer(export, model_folder, tmp_path):
    printed = export(bundle := tmp_path / "tickets", *LABELS)
    model, options = Model(model_folder), load_preset(bundle / "preset.yaml").values
    ours = [reply(model, case["question"], **options).text for case in cases_in(bundle)]
    assert [f"Team: {case['reply']}" for case in cases_in(bundle)] == ours
    # The third case is a copy of the second.
    right = sum(ours[at] == f"Team: {team}" for at, team in ((0, "billing"), (1, "bugs"), (3, "bugs")))
    assert f"4 cases. In the playground it scored {right / 3:.0%} ({right} of 3 cases)" in printed
    assert (bundle / "prompt" / "message.txt").read_text() == "Ticket: {{prompt}}"
    assert json.loads((bundle / "prompt" / "examples.json").read_text()) == [
        {"message": "Ticket: Refund me.", "reply": "Team: billing"}
    ]
    assert "`LICENSE.txt`" in (bundle / "model" / "ORIGIN.md").read_text()
    assert json.loads((bundle / "model" / "inference_model.json").read_text()) == {
        "Name": "tickets:1",
        "PromptTemplate": {"assistant": "{Content}", "prompt": "<|user|>{Content}<|end|><|assistant|>"},
    }
    everything = b"".join(path.read_bytes() for path in bundle.rglob("*") if path.is_file())
    for private in ("Ann Other", tmp_path.name, os.environ["ONNX_PLAYGROUND_HOME"], "ann@example.com", "Private."):
        assert private.encode() not in everything
    assert reply(Model(bundle / "model"), "Hi").token_ids == reply(model, "Hi").token_ids


def test_a_case_that_is_one_of_the_examples_does_not_count(export, tmp_path):
    export(tmp_path / "b", *LABELS, "--set", "examples=user: i paid twice\nassistant: billing")
    assert [case.get("counts", False) for case in cases_in(tmp_path / "b")] == [False, True, False, True]


def test_a_zipped_bundle_works_after_a_move_and_its_test_notices_a_change(export, tmp_path):
    export(tmp_path / "tickets.zip", *LABELS)
    zipfile.ZipFile(tmp_path / "tickets.zip").extractall(tmp_path / "unpacked")
    bundle = shutil.move(tmp_path / "unpacked" / "tickets", tmp_path / "a colleague's 東京")
    assert run_python(bundle, "main.py", "東京")[0] == cases_in(bundle)[3]["reply"] + "\n"
    assert "OK" in run_python(bundle, "test_cases.py")[1]
    assert "Give one question" in run_python(bundle, "main.py", "two", "words", status=1)[1]
    grammar = bundle / "prompt" / "grammar.lark"
    grammar.write_text(grammar.read_text().replace("billing|bugs", "sales"))
    assert "FAILED (failures=4)" in run_python(bundle, "test_cases.py", status=1)[1]


def test_the_class_streams_can_be_cancelled_and_refuses_what_it_cannot_send(model_folder, tmp_path):
    chat = Case((Message.of("user", "Hi"), Message.of("assistant", "Yes?"), Message.of("user", "Go")), ("On",))
    bundle = bundled(InspectableModel(model_folder), tmp_path / "b", [chat], regex="[a-z]{20}", max_length=200)
    assert [len(case["history"]) for case in cases_in(bundle)] == [2]
    assert "OK" in run_python(bundle, "test_cases.py")[1]
    (bundle / "python" / "app.py").write_text(
        "import threading\nfrom assistant import Assistant\n"
        "assistant, cancel, pieces = Assistant(), threading.Event(), []\n"
        "take = lambda text: pieces.append(text) or pieces[2:] and cancel.set()\n"
        "reply = assistant.ask('Hi', cancel=cancel, on_text=take)\n"
        "print(len(pieces), reply.text == ''.join(pieces), reply.is_complete, assistant.ask('Hi').is_complete)\n"
        "for question in ('a' * 200, 'a\\0b'):\n"
        "    try: assistant.ask(question)\n"
        "    except ValueError as error: print(error)\n"
    )
    streamed, too_long, has_nul = run_python(bundle, "app.py")[0].splitlines()
    assert (streamed, "limit is 200" in too_long, "NUL" in has_nul) == ("3 True False True", True, True)


def test_a_bundle_of_our_conversion_speculates_with_a_second_graph(model_folder, tmp_path):
    options = {"speculate": True, "max_new_tokens": 40, "regex": "(ab ){12}[a-z]"}
    bundle = bundled(InspectableModel(model_folder), tmp_path / "b", **options)
    assert "OK" in run_python(bundle, "test_cases.py")[1]
    tiny.edit_json(bundle / "model" / "genai_config.json", lambda config: config["search"].update(max_length=99))
    [(_, accepted)] = ask_genai(("guessing", {"folder": bundle / "model", "ids": [*range(40, 50)] * 3}))
    assert accepted > 0
    with pytest.raises(EngineError, match="which only the bundle has"):
        exported("python", model_folder, **options)


def test_a_hub_models_licence_is_fetched_and_its_repo_is_named(hub, tmp_path):
    folder = tiny.tiny_model(tmp_path / "repo", eos_token_id=tiny.END)
    (folder / "README.md").write_text("---\nlicense: apache-2.0\n---\n# A model")
    (folder / "LICENSE").write_text("The terms.")
    hub.add("acme/helper", folder)
    cli("export", "--model", "acme/helper", "--set", "max_new_tokens=2", "--to", "bundle", "--out", tmp_path / "b")
    origin = (tmp_path / "b" / "model" / "ORIGIN.md").read_text()
    assert ("https://huggingface.co/acme/helper" in origin, "`apache-2.0`" in origin) == (True, True)
    assert (tmp_path / "b" / "model" / "LICENSE").read_text() == "The terms."


def test_a_converted_folder_still_names_the_repo_that_it_came_from(hub, tmp_path):
    hub.add("acme/helper", tiny.write_checkpoint(tmp_path / "repo"))
    cli("convert", "acme/helper", tmp_path / "mine")
    cli("export", "--model", tmp_path / "mine", "--set", "max_new_tokens=2", "--to", "bundle", "--out", tmp_path / "b")
    revision = json.loads((tmp_path / "mine" / "conversion.json").read_text())["revision"]
    origin = (tmp_path / "b" / "model" / "ORIGIN.md").read_text()
    assert f"`mine`, from <https://huggingface.co/acme/helper>, at the revision {revision}." in origin


def test_a_bundle_never_replaces_anything_and_a_refusal_leaves_nothing(export, model_folder, tmp_path):
    (taken := tmp_path / "taken").mkdir()
    (taken / "mine.txt").write_text("Mine.")
    assert "already exists" in export(taken, status=2)
    assert "min_p cannot be exported" in export(tmp_path / "new", "--set", "min_p=0.1", status=2)
    assert "No case has a reply" in export(tmp_path / "new", "--set", "max_length=5", status=2)
    arguments = ["export", "--model", model_folder, "--to", "bundle"]
    assert "Name a new folder" in cli(*arguments, status=2)
    (tmp_path / "wide.csv").write_text("prompt,a,b\nHi,x,y\nHo,z,y\n")
    assert "a sweep file that names" in cli(
        *arguments, "--out", tmp_path / "new", "--cases", tmp_path / "wide.csv", status=2
    )
    assert {path.name for path in tmp_path.iterdir() if path.is_dir()} <= {"taken", "home", "user"}


def test_cases_that_bring_the_same_tools_are_bundled_with_them(model_folder, tmp_path):
    def row(tool):
        return json.dumps({"prompt": "Hi", "tools": [{"name": tool}], "expected": [{"name": tool, "arguments": {}}]})

    arguments = ["export", "--model", model_folder, "--set", "tool_choice=required", "--set", "do_sample=false"]
    arguments += ["--set", "parallel_tool_calls=false", "--to", "bundle", "--cases", cases := tmp_path / "calls.jsonl"]
    cases.write_text(f"{row('ping')}\n{row('pong')}")
    assert "different tools" in cli(*arguments, "--out", tmp_path / "b", status=2)
    cases.write_text(row("ping"))
    assert "100% (1 of 1 cases)" in cli(*arguments, "--out", tmp_path / "b")
    assert run_python(tmp_path / "b", "main.py", "Hi")[0] == '{"name": "ping", "arguments": {}}\n'
    assert "OK" in run_python(tmp_path / "b", "test_cases.py")[1]


@pytest.mark.usefixtures("environments")
def test_verify_reports_the_same_replies_and_then_the_differences_with_their_score(export, tmp_path):
    export(bundle := tmp_path / "tickets", *LABELS)
    right = sum(case["passed"] for case in cases_in(bundle) if case.get("counts"))
    found = json.loads(cli("verify", bundle, "--json"))
    assert (found["total"], found["same"], found["score"], found["differences"]) == (4, 4, right / 3, [])
    assert min(found[name] for name in ("first_token_seconds", "tokens_per_second", "peak_memory_bytes")) > 0
    assert cli("verify", bundle).startswith("4 of 4 the same in onnxruntime-genai 0.18")

    # A corrected answer counts, although the reply is the same.
    recorded = (bundle / "cases.jsonl").read_bytes()
    (bundle / "cases.jsonl").write_bytes(recorded.replace(b'"team": "', b'"team": "other '))
    assert "is 0.0%" in cli("verify", bundle, "--fail-under", "0.1", status=1)
    (bundle / "cases.jsonl").write_bytes(recorded)

    # With the label that the model chose taken away, each reply differs, and is judged anew.
    [chosen] = {case["reply"] for case in cases_in(bundle)}
    other, grammar = ({"billing", "bugs"} - {chosen}).pop(), bundle / "prompt" / "grammar.lark"
    grammar.write_text(grammar.read_text().replace("billing|bugs", other))
    status, out, err = run_command("verify", bundle)
    assert (status, out.splitlines()[0][:15], "4 of the replies are not" in err) == (1, "0 of 4 the same", True)
    assert f"({3 - right} of 3 cases), against {right} in the playground" in out
    assert f'recorded: "{chosen}"\n  genai: "{other}"' in out
    assert cli("verify", bundle, "--fail-under", "0.3")
    assert "which is under 70.0%" in cli("verify", bundle, "--fail-under", "70%", status=1)

    grammar.write_text("start: (")
    assert "4 cases raised an error" in cli("verify", bundle, status=1)
    (bundle / "model" / "model.onnx").unlink()
    assert "failed in onnxruntime-genai 0.18.0, before its first reply" in cli("verify", bundle, status=1)


@pytest.mark.usefixtures("environments")
def test_verify_tries_another_version_and_expects_no_sameness_of_sampling(export, tmp_path):
    export(bundle := tmp_path / "sampled", "--set", "max_new_tokens=20", "--set", "regex=[a-z]{12}")
    printed = cli("verify", bundle, "--genai-version", "0.17.1")
    assert printed.startswith("4 of 4 ran in onnxruntime-genai 0.17.1. The replies are sampled")
    assert "could not be installed" in cli("verify", bundle, "--genai-version", "0.0.999", status=1)


@pytest.mark.parametrize(
    ("row", "regex"),
    [
        ({"prompt": "Where?", "city": "Lima", "__expected": "contains: {{city}}"}, "Lima [a-z]"),
        ({"question": "Which?", "choices": ["2", "3", "1", "0"], "answer": 1}, "B"),
    ],
)
def test_a_reply_that_differs_is_judged_as_the_experiment_would(model_folder, tmp_path, row, regex):
    (file := tmp_path / "cases.jsonl").write_text(json.dumps(row))
    settings = ["--preset", "precise", "--set", f"regex={regex}"]
    printed = cli("export", "--model", model_folder, *settings, "--to=bundle", "--out", tmp_path / "b", "--cases", file)
    assert "1 of 1" in printed
    [case], manifest = read_recorded_cases(tmp_path / "b"), read_manifest(tmp_path / "b")
    reruns = [Rerun(case, text, token_ids=[0], is_complete=True) for text in (case.reply, "C")]
    assert VerifiedBundle(tmp_path / "b", Verification(manifest, reruns, "", 0, 0)).verdicts == [True, False]


@pytest.mark.parametrize(
    ("provider", "ids", "is_excused"), [("cuda", [2], True), ("cuda", [1], False), ("cpu", [2], False)]
)
def test_rounding_is_named_only_for_a_difference_on_a_gpu(provider, ids, is_excused, tmp_path):
    manifest = BundleManifest(title="", model="", fingerprint="", provider=provider, requirements=[])
    rerun = Rerun(RecordedCase(question="Which?", reply="A", token_ids=[1]), "A", token_ids=ids)
    summary = describe_sameness(VerifiedBundle(tmp_path, Verification(manifest, [rerun], "genai", 0, 0)))
    assert summary.startswith(f"{int(ids == [1])} of 1 the same in genai.")
    assert ("rounding" in summary) == is_excused


def test_verify_refuses_what_it_cannot_check_before_it_downloads(export, model_folder, tmp_path, home):
    assert "has no bundle.json" in cli("verify", tmp_path, status=2)
    assert "Unpack it first" in cli("verify", tmp_path / "b.zip", status=2)
    bundle = bundled(InspectableModel(model_folder), tmp_path / "b", max_new_tokens=2)
    assert "needs a score" in cli("verify", bundle, "--fail-under", "0.5", status=2)
    assert "is not a version" in cli("verify", bundle, "--genai-version", "1 --pre", status=2)
    tiny.edit_json(bundle / "bundle.json", lambda manifest: manifest.update(requirements=["-e", "."]))
    assert "not packages of onnxruntime" in cli("verify", bundle, status=2)
    tiny.edit_json(bundle / "bundle.json", lambda manifest: manifest.update(format=2))
    assert "A newer version" in cli("verify", bundle, status=2)
    assert not (home / "environments").exists()


def test_a_child_is_ended_when_cancelled_and_a_cancelled_install_leaves_nothing():
    lines = []
    with pytest.raises(Interrupted):
        for line in reports_from(
            [sys.executable, "-uc", "import os, time; print('id', os.getpid()); time.sleep(999)"],
            lambda: bool(lines),
            "id ",
        ):
            lines.append(line)
    assert not psutil.pid_exists(lines[0])
    with pytest.raises(EngineError, match=r"^ValueError: é$"):
        list(reports_from([sys.executable, "-c", "raise ValueError('é')"], lambda: False))
    with pytest.raises(EngineError, match="ended from outside"):
        list(reports_from([sys.executable, "-c", "print('A warning\\nid 1'); exit(9)"], lambda: False, "id "))
    environment = ToolEnvironment("tool", ("anything",))
    with pytest.raises(Interrupted):
        environment.install(environment.folder.exists)
    assert not environment.folder.exists()
