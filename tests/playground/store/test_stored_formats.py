"""Whatever release 2 stored must open whole in every later version.

Release 2's own code (commit 50b5672) wrote everything in tests/fixtures/release-2, so never write those files again.
`data` is its data folder, and the files beside `data` are downloads from its page. Two things were changed afterwards:
the data folder's path in the journals became /data, and lock files, the Hub client's cache, one tab and the model
someone/caller, which `caller_model` rebuilds, were deleted.
"""

import itertools
import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from engine import GeneratorParams, Model
from engine.core.chat.messages import Document
from engine.core.storage import write_atomically
from engine.experiments.sweep_file import read_sweep_file
from engine.shipping.replay import read_replay
from playground.chat.downloads import chat_json
from playground.store.chat_store import ChatStore
from playground.store.experiments import ExperimentStore
from playground.store.recents import recent_models
from playground.store.saver import Saver
from playground.store.tabs import read_tab
from playground.web.session import Sessions
from tests.support.running import FIXTURES, cli, load, reply
from tests.support.scripted import scripted_model
from tests.support.tab import Visit
from tests.support.tiny import edit_json
from tests.support.tools import CALLS, MARKERS, TEMPLATES, WEATHER

RELEASE_2 = FIXTURES / "release-2"
VARIANTS, SEARCH, FAILED = sorted(path.name for path in (RELEASE_2 / "data" / "experiments").iterdir())
VARIANT_NAMES = [
    f"{name}, prompt_template {template}" for name in ("my settings", "drafted") for template in ("plain", "city")
]


@pytest.fixture
def data(home, hub):
    """Release 2's data folder as the current one. The mock Hub has no models, so nothing can be downloaded again."""
    return shutil.copytree(RELEASE_2 / "data", home, dirs_exist_ok=True)


@pytest.fixture
def caller_model(tmp_path):
    script = f"<think>Ask.</think>Wait.\n{CALLS['hermes']}"
    return scripted_model(tmp_path / "caller", script, template=TEMPLATES["hermes"], more=MARKERS)


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def open_chat(data, title):
    store = ChatStore(data / "chats.sqlite3")
    [listed] = store.listing(title)
    return store.load(listed.key)


def assert_contains(now, stored, path=""):
    """Asserts that `now` has every key of `stored`, at every depth and with the same value. It may have more keys."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert key in now, f"{path}.{key} is missing"
            assert_contains(now[key], value, f"{path}.{key}")
    elif isinstance(stored, list):
        assert len(now) == len(stored), path
        for index, value in enumerate(stored):
            assert_contains(now[index], value, f"{path}[{index}]")
    else:
        assert now == stored, path


def test_the_fixtures_have_the_formats_of_release_2():
    folder = RELEASE_2 / "data"
    with closing(sqlite3.connect(f"{(folder / 'chats.sqlite3').as_uri()}?immutable=1", uri=True)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (2,)
    files = [*folder.glob("tabs/*.json"), *folder.glob("experiments/*/*.json"), *folder.glob("models/*/listing.json")]
    assert [read_json(path)["format"] for path in files] == [1] * 8
    assert [read_json(path)["converter"] for path in folder.glob("models/*/*/conversion.json")] == [3]


def test_a_chat_with_a_document_thoughts_a_tool_call_and_its_result(data):
    conversation = open_chat(data, "Weather?")
    calling, cut_off, rewritten = conversation.turns
    assert conversation.path() == [calling, rewritten]

    question, call, result = rewritten.messages()
    assert (question.text, list(question.documents)) == ("Weather?", [Document("trip.txt", "Oslo, på fredag")])
    assert [(one.name, json.loads(one.arguments)) for one in call.calls] == [("get_weather", {"city": "Oslo"})]
    assert [(one.call_id, one.text) for one in result.results] == [(call.calls[0].id, "Rain")]

    thoughts_and_answers = [(turn.reply.parts().thought, turn.reply.parts().answer) for turn in conversation.turns]
    assert thoughts_and_answers == [("Ask.", "Wait."), ("Ask.", "Wait"), ("Wet.", "It rains.")]
    assert (json.loads(calling.reply.params.tools), calling.reply.params.thinking) == ([WEATHER], "16")
    assert [turn.reply.finished.finish_reason for turn in (calling, cut_off)] == ["eos", "length"]
    assert rewritten.reply.typed_length == len(rewritten.reply.text)


def test_a_chat_with_framing_and_speculation(data):
    [turn] = open_chat(data, "abababab").turns
    params = turn.reply.params
    assert (turn.reply.text, turn.reply.seed, turn.reply.typed_length) == ("A:abbaab", 7, 2)
    assert (params.speculate, params.prompt_template, params.reply_start) == (True, "Q: {{prompt}}", "A:")
    assert list(params.examples) == [{"user": "abab", "assistant": "abab"}]
    assert sorted(turn.reply.scores) == list(range(2, 9))


@pytest.mark.parametrize("name", ["tools", "framing"])
def test_a_chat_export_made_now_has_everything_that_release_2_exported(data, name):
    stored = read_json(RELEASE_2 / f"chat-export-{name}.json")
    assert_contains(json.loads(chat_json(open_chat(data, stored["title"]), stored["title"])), stored)


@pytest.mark.parametrize("name", ["framing", "token-ids"])
def test_a_replay_file_finds_its_converted_model_and_gives_the_same_reply(data, name):
    """The model is float32, whose tokens do not depend on the processor as those of int8 do."""
    assert cli("replay", RELEASE_2 / f"replay-{name}.json") == "same\n"


def test_a_replay_file_with_a_tool_call_and_its_result(caller_model):
    """The scripted model says the same after any prompt, so the prompt is checked as well."""
    file = RELEASE_2 / "replay-tools.json"
    assert cli("replay", file, "--model", caller_model) == "same\n"
    question, call, result = read_replay(file).request.messages
    assert ("Oslo, på fredag" in question.content, "Weather?" in question.content) == (True, True)
    assert ([one.name for one in call.calls], [one.text for one in result.results]) == (["get_weather"], ["Rain"])


def test_a_listed_download_and_its_conversion_of_version_3_are_reused(data, hub):
    def model_files():
        return {path: path.stat().st_mtime_ns for path in data.glob("models/**/*") if path.is_file()}

    before = model_files()
    with Model("someone/tiny", precision="fp32") as model:
        # Release 2 stored these tokens for the same prompt and settings.
        assert reply(model, "Hi", "Terse").token_ids == (169, 169, 169, 169)
    assert (model_files(), hub.requests) == (before, [])


def test_a_preset_with_every_option_that_release_2_added(data):
    params = GeneratorParams("Release 2")
    values = {name: value for name, value in params.values.items() if params.origin(name) == "preset"}
    assert json.loads(json.dumps(values)) == {
        "speculate": True,
        "prompt_template": "Q: {{prompt}}\n«{{who}}»",
        "examples": [{"user": "no", "assistant": "10:30"}],
        "reply_start": "A:",
        "raw": True,
        "thinking": "32",
        "tools": json.dumps([WEATHER]),
        "tool_choice": "get_weather",
        "parallel_tool_calls": False,
        "chat_template": "{% for m in messages %}{{ m.content }}\n{% endfor %}",
        "template_args": {"style": "short", "depth": 2},
        "end_tokens": ["<|end|>", "10"],
    }


def test_an_experiment_with_variants_seeds_a_column_and_a_check(data):
    (data / "presets" / "Terse.yaml").unlink()  # The experiment has its own copy.
    saved = ExperimentStore(Saver()).open(VARIANTS)
    run, experiment = saved.run, saved.run.experiment
    assert (saved.title, saved.load.model, saved.load.precision) == ("Is it wet?, 4 variants", "someone/tiny", "fp32")
    assert [variant.name for variant in run.variants] == VARIANT_NAMES
    drafted = experiment.params(run.variants[3])
    assert (drafted.speculate, drafted.max_new_tokens, drafted.prompt_template) == (True, 4, "{{city}}: {{prompt}}")
    [case] = experiment.cases
    assert (case.prompt, case.expected, case.columns["city"]) == ("Is it wet?", "yes", "Oslo")
    assert (experiment.checks[0].kind, experiment.seeds) == ("contains", (3, 8))
    assert [(result.text, result.passed, len(result.scores)) for result in run.sorted_results()] == [
        ("no", False, 3)
    ] * 8
    assert (len(run.builds), run.ending is not None) == (4, True)


def test_a_search_with_its_split_trials_note_and_winner(data):
    run = ExperimentStore(Saver()).open(SEARCH).run
    assert (run.split.scored, run.split.examples, run.split.held_out) == ((5, 0, 3), (2,), (4, 1))
    assert [trial.score for trial in run.trials] == pytest.approx([0, 2 / 3, 2 / 3])
    winner = run.experiment.params(run.winner)
    assert (run.winner.name, winner.reply_start, len(winner.examples)) == ("trial 1", "Category:", 1)
    assert [result.text for result in run.results_of(run.winner)] == ["Category:B"] * 5
    assert len(run.results) == 13
    assert [note.text for note in run.notices] == ["thinking has no effect, since raw is true."]


def test_an_experiment_with_a_variant_that_could_not_load(data):
    run = ExperimentStore(Saver()).open(FAILED).run
    [failure] = run.failures
    assert (run.notices, failure.text.startswith("absent could not be run")) == ([failure], True)
    assert ([result.passed for result in run.sorted_results()], run.ending) == ([True], None)


@pytest.mark.parametrize("key", [VARIANTS, SEARCH, FAILED])
def test_journal_lines_are_read_and_written_under_the_names_of_release_2(data, key):
    """A line that cannot be read is skipped silently, so every line is compared."""

    def journal(key):
        return [json.loads(line) for line in (data / "experiments" / key / "entries.jsonl").read_text().split("\n")[1:]]

    stored, store = journal(key), ExperimentStore(Saver())
    old = store.open(key)
    run, new = old.run, store.new(old.run.experiment, old.load, old.title)
    for entry in filter(
        None, [*run.builds.values(), run.split, *run.results.values(), *run.trials, *run._notices.values()]
    ):
        new.run.add(entry)
    if run.ending:
        new.run.add(run.ending)
    written = journal(new.key)
    assert_contains(sorted(written, key=lambda line: line["kind"]), sorted(stored, key=lambda line: line["kind"]))


def test_a_sweep_file_with_variants_gives_the_stored_replies(data, tmp_path):
    file, out = RELEASE_2 / "sweep-variants.yaml", tmp_path / "out.jsonl"
    experiment, stored = read_sweep_file(file).experiment, ExperimentStore(Saver()).open(VARIANTS).run.experiment
    assert [variant.name for variant in experiment.variants] == VARIANT_NAMES
    assert (experiment.cases, experiment.seeds, experiment.checks[0].kind) == (stored.cases, (3, 8), "contains")
    for variant, stored_variant in zip(experiment.variants, stored.variants, strict=True):
        assert experiment.params(variant).values == stored.params(stored_variant).values

    cli("sweep", file, "--model", data / "models" / "someone--tiny" / "fp32-cpu-abababab-v3", "--out", out)
    rows = [json.loads(line) for line in out.read_text(encoding="utf-8").splitlines()]
    assert [(row["token_ids"], row["check"]) for row in rows] == [(list(b"no"), False)] * 8


def test_a_sweep_file_with_a_search():
    sweep = read_sweep_file(RELEASE_2 / "sweep-search.yaml")
    search = sweep.experiment.optimize
    assert (sweep.model, search.trials, search.examples) == ("someone/tiny", 2, 8)
    assert search.options == ("prompt_template", "examples", "reply_start", "raw", "regex")
    assert [case.expected for case in sweep.experiment.cases] == list("ababab")


@pytest.mark.parametrize(
    ("tab", "renamed"),
    [("compare", {"tabs": "Experiments"}), ("search", {"tabs": "Experiments"}), ("tools", {}), ("framing", {})],
)
def test_tabs_of_format_1_keep_all_that_they_have(data, tab, renamed):
    file = data / "tabs" / f"{tab}.json"
    stored = read_json(file)
    for attachment in itertools.chain(*stored["files"].values()):
        attachment["notices"] = [{"code": "uncoded", "text": text} for text in attachment.pop("notes")]
    added = {"format": 3, "bench_chat": "", "bench_turn": 0}
    assert json.loads(read_tab(tab).as_json()) == stored | added | {"fields": stored["fields"] | renamed}


@pytest.mark.parametrize(
    ("content", "open_tabs"),
    [
        ({"format": 1, "fields": {"tabs": "Config"}}, "Config"),
        ({"format": 1, "fields": {"tabs": "Compare"}}, "Experiments"),
        ({"format": 1, "fields": ["tabs"]}, None),
        ({"format": 4, "fields": {"tabs": "Chat"}}, None),
        ([1], None),
    ],
)
def test_nested_tabs_are_kept_and_a_damaged_or_newer_tab_is_not_opened(home, content, open_tabs):
    write_atomically(home / "tabs" / "tab.json", json.dumps(content))
    record = read_tab("tab")
    assert (record and record.fields["tabs"]) == open_tabs


def test_tabs_of_release_2_come_back_on_the_page(data, backend):
    assert load(backend.host, "someone/tiny", precision="fp32").error is None
    sessions = Sessions(backend)
    compare, search, tools, framing = (Visit(sessions, tab) for tab in ("compare", "search", "tools", "framing"))
    assert (compare.shows("tabs"), compare.shows("draft")) == ("Experiments", "Compare «these»")
    assert all(name in compare.type("tabs", "Chat").text("draft-files") for name in ("disc.png", "notes.txt"))
    assert (compare.settings.params.preset.name, compare.settings.params.regex) == ("Terse", "yes|no")
    assert (compare.viewing.saved.key, search.viewing.saved.key) == (VARIANTS, SEARCH)
    assert search.session.record.files["cases-file"][0].path.read_text().startswith("prompt,expected\none,a\n")
    calling, last = tools.chat.conversation.path()
    assert (tools.shows(f"edit-result0-{calling.number}"), last.reply.parts().answer) == ("Half a res", "It rains.")
    assert (framing.settings.params.speculate, framing.chat.conversation.last.reply.text) == (True, "A:abbaab")


def test_a_tab_of_format_2(backend, home):
    shutil.copytree(FIXTURES / "tabs-format-2", home / "tabs")
    visit = Visit(Sessions(backend), "tab")
    assert (visit.shows("tabs"), visit.shows("draft")) == ("Experiments", "Compare «these»")
    assert (visit.settings.params.preset.name, visit.settings.params.temperature) == ("creative", 3)
    assert "notes.txt" in visit.type("tabs", "Chat").text("draft-files")


def test_a_tab_of_format_3(home):
    shutil.copytree(FIXTURES / "tabs-format-3", home / "tabs")
    [file] = (record := read_tab("tab")).files["draft"]
    attachment = file.attachment()
    assert (record.fields["draft"], attachment.part) == ("Read this", Document("a.pdf", "Page one"))
    assert [(one.code, one.text) for one in attachment.notices] == [
        ("page_without_text", "a.pdf: page 2 contains no text.")
    ]


def test_an_experiment_of_format_2(home):
    shutil.copytree(FIXTURES / "experiments-format-2", home / "experiments")
    [listed] = (store := ExperimentStore(Saver())).listing()
    saved = store.open(listed.key)
    assert ([result.text for result in saved.run.sorted_results()], saved.load.quick_turns) == (
        ['{"to": "Ho"}', "Hm"],
        True,
    )
    assert [notice.code for notice in saved.run.notices] == ["recovered"]
    first, second = saved.run.sorted_results()
    assert (saved.run.experiment.task.name, first.reason, first.parts[0].given) == (
        "extract fields",
        "Wrong: to.",
        "Ho",
    )
    assert (first.is_right, second.is_right, listed.digest.score) == (True, False, "100% of 1")
    assert {judge and judge.rubric: [*votes.values()] for judge, votes in saved.run.votes.items()} == {
        None: [1],
        "Kind": [0.5],
    }


@pytest.mark.parametrize(("version", "quick_turns"), [(1, False), (2, True)])
def test_quick_turns_are_remembered_only_if_they_were_chosen(home, version, quick_turns):
    content = read_json(FIXTURES / f"recent-models-format-{version}.json")
    content["models"][0]["quick_turns"] = True
    write_atomically(home / "recent-models.json", json.dumps(content))
    assert recent_models()[0].quick_turns == quick_turns


def test_an_experiment_of_release_2_is_found_again_for_resuming(data):
    store = ExperimentStore(Saver())
    saved = store.open(VARIANTS)
    assert (saved.load.quick_turns, store.latest_matching(saved.run.experiment, saved.load)) == (False, saved)
    assert store.latest_matching(replace(saved.run.experiment, seeds=(3,)), saved.load) is None


def test_an_experiment_of_release_2_with_a_partly_enforced_schema_opens(data):
    schema = json.dumps({"type": "array", "uniqueItems": True})
    edit_json(
        data / "experiments" / FAILED / "experiment.json",
        lambda design: design["document"].setdefault("set", {}).update(json_schema=schema),
    )
    run = ExperimentStore(Saver()).open(FAILED).run
    assert (run.experiment.base.json_schema, len(run.sorted_results())) == (schema, 1)
