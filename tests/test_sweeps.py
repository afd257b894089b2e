import csv
import io
import json
from dataclasses import replace

import pytest

from engine import GeneratorParams, InputError
from engine.core.reply import Reply
from engine.tuning.checks import make_check
from engine.tuning.prompt_sets import read_prompts
from engine.tuning.sweep import Sweep, read_axes, read_seeds
from engine.tuning.sweep_results import Result, as_csv, score
from engine.tuning.sweep_run import SweepRun
from playground.state.comparison import Side, read_changes
from playground.views.compare import side_by_side
from tests.support import tiny
from tests.support.real import SMOL_135M
from tests.support.running import cli, load, wait_until
from tests.support.scripted import scripted_model

PROMPTS = ["Why, then?", 'Say "café"; twice']
FILES = {
    "lines.txt": '\n Why, then? \r\n\r\nSay "café"; twice\r\n'.encode("utf-16"),
    "plain.csv": 'id,prompt\n1,"Why, then?"\n2,"Say ""café""; twice"\n'.encode("utf-8-sig"),
    "excel.csv": 'sep=;\r\nPrompts;\r\n;\r\nNr;Prompt \r\n1;Why, then?\r\n;\r\n2;"Say ""café""; twice"'.encode(
        "cp1252"
    ),
    "titled.csv": 'My test set\n\nQuestion\nWhy, then?\n"Say ""café""; twice"\n'.encode(),
    "bare.csv": '"Why, then?"\n"Say ""café""; twice"\n'.encode(),
    "tabs.tsv": 'text\tnote\nWhy, then?\t\nSay "café"; twice\tx\n'.encode(),
    "set.jsonl": b'{"id": 1, "Prompt": "Why, then?",}\n\n'
    b'{"messages": [{"role": "user", "content": "Say \\"caf\\u00e9\\"; twice"}]}',
    "list.json": json.dumps(PROMPTS, indent=2).encode(),
}


@pytest.mark.parametrize("name", FILES)
def test_prompt_files_as_people_save_them(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name])
    assert read_prompts(tmp_path / name) == PROMPTS


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "a,b\n1,2\n", "none is headed prompt"),
        ("a.csv", "id,prompt\n1,Why, then\n", "more cells than the header"),
        ("a.jsonl", '"one"\n{"id": 2}\n', "line 2.*holds no prompt"),
        ("a.jsonl", '"one"\n\n{"prompt": "tw\n', "line 3"),
        ("a.xlsx", "PK", "Save it as CSV"),
        ("a.csv", "prompt\n", "holds no prompts"),
    ],
)
def test_a_prompt_file_that_cannot_be_read_says_why(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_prompts(tmp_path / name)


@pytest.mark.parametrize(
    "typed", ["0.5, 1, 1.5", "0.5,1,1.5", "0,5; 1; 1,5", "0,5 1 1,5", "[0.5, 1, 1.5]", "0.5 to 1.5 by 0.5"]
)
def test_values_as_people_type_them(typed):
    assert read_axes([("Temperature", typed)]) == {"temperature": (0.5, 1, 1.5)}


def test_seeds_are_a_count_or_a_list_and_changes_a_line():
    assert [read_seeds(given) for given in ("3", "4, 9", [7])] == [(0, 1, 2), (4, 9), (7,)]
    assert read_changes("top_k = 5,top_p=0,9; stop=a, b") == {"top_k": "5", "top_p": "0,9", "stop": "a, b"}


def test_any_cell_gives_the_text_that_the_chat_gives(visit_with, converted, host):
    visit = visit_with(converted(SMOL_135M, "fp32"))
    visit.settings.set("max_new_tokens", 14)
    sweeps = [
        Sweep(
            visit.settings.params, {"temperature": (0.2, 0.7, 1.3), "top_p": (0.5, 0.9, 1)}, ("Tell a story.",), (0, 1)
        ),
        Sweep(
            GeneratorParams("beam", max_new_tokens=14),
            {"num_beams": (1, 2), "system_prompt": ("", "You are a pirate.")},
            ("Tell a story.",),
        ),
    ]
    for sweep in sweeps:
        run = SweepRun(host.model, sweep)
        run.run()
        assert (len(run.results), len({result.text for result in run.results}) > 1) == (sweep.size, True)
        for result in run.results:
            visit.settings.adopt(sweep.params(result.cell).replace(random_seed=result.seed))
            turn = visit.chat.begin(None, sweep.prompts[0], ())
            wait_until(lambda: not visit.chat.is_replying)
            assert turn.reply.text == result.text


def test_cancelling_keeps_what_is_done(host, tmp_path):
    load(host, scripted_model(tmp_path, "on ", loops=True, slowness=20))
    run = SweepRun(host.model, Sweep(GeneratorParams(), {"max_new_tokens": (3, 4000)}, ("One", "Two")))
    run.run(is_cancelled=lambda: len(run.results) == 2)
    assert [(result.cell, result.text) for result in run.results] == [((3,), "on ")] * 2


def result(token_ids, seed=0, text="", reason="length", passed=None):
    return Result((1,), 0, seed, text, tuple(token_ids), reason, -1.0 - seed, passed)


def test_scores_of_a_hand_made_cell():
    cell = [result([1, 2, 3] * 20, passed=False), result([1, 2], 1, reason="eos", passed=True)]
    names = ("loop_rate", "natural_endings", "length", "variety", "mean_logprob", "check")
    assert [score(name, cell) for name in names] == pytest.approx([0.5, 0.5, 31, 4 / 6, -1.5, 0.5])
    assert (score("variety", cell[:1]), score("variety", cell[:1] * 2)) == (None, 0)


def test_the_users_checks():
    assert [make_check("contains", "CAFE\u0301")(text) for text in ("Un café.", "Rome")] == [True, False]
    assert [make_check("regex", r"^\d+$")(text) for text in ("12", "12a")] == [True, False]
    schema = make_check("json_schema", '{"required": ["a"]}')
    assert [schema(text) for text in ('{"a": 1}', "{}", "Sure!")] == [True, False, False]


def test_model_text_stays_text_in_a_spreadsheet():
    texts = ["=1+1", " @SUM(A1)", "-2", "+x", "\tx", "007", "1/2", 'a,"b"\r\nc é']
    sweep = Sweep(GeneratorParams(), {"top_k": (1,)}, ("=cmd",))
    rows = list(csv.DictReader(io.StringIO(as_csv(sweep, [result([1], text=text) for text in texts]), newline="")))
    assert [row["text"] for row in rows] == [*(f"'{text}" for text in texts[:-1]), texts[-1]]
    assert (rows[0]["prompt"], rows[0]["mean_logprob"]) == ("'=cmd", "-1.0")


def test_the_sweep_command(tmp_path):
    scripted_model(tmp_path / "model", "again ", loops=True)
    (tmp_path / "prompts.csv").write_bytes(FILES["excel.csv"])
    (tmp_path / "sweep.yaml").write_text(
        "model: model\nprompts: prompts.csv\nseeds: 2\nset:\n  max_new_tokens: 60\n"
        "vary:\n  no_repeat_ngram_size: [0, 3]\ncheck:\n  contains: again again\n"
    )
    table = cli("sweep", tmp_path / "sweep.yaml", "--out", tmp_path / "out.jsonl")
    header, *rows = (line.split() for line in table.splitlines())
    assert [(row[0], row[1], row[header.index("loop_rate")], row[-1]) for row in rows] == [
        ("0", "4", "100%", "100%"),
        ("3", "4", "0%", "0%"),
    ]
    assert len((tmp_path / "out.jsonl").read_text().splitlines()) == 8
    (tmp_path / "sweep.yaml").write_text("prompts: [Hi]\nvarry:\n  top_k: [1]\n")
    assert "line 2: a sweep has no 'varry'. Did you mean vary?" in cli("sweep", tmp_path / "sweep.yaml", status=2)


def test_two_precisions_run_one_after_the_other_and_the_first_model_comes_back(visit_with, backend, tmp_path):
    visit, params = (
        visit_with(tiny.write_checkpoint(tmp_path / "source")),
        GeneratorParams("precise", max_new_tokens=40),
    )
    usual = backend.host.model.options
    loads = [usual, replace(usual, precision="int4"), replace(usual, model=str(tmp_path / "missing")), usual]
    visit.comparison.start("Hello", (), [Side("<b>", params, load, Reply(0)) for load in loads])
    wait_until(lambda: not visit.comparison.running)
    first, coarse, missing, same = (side.reply for side in visit.comparison.sides)
    assert first.token_ids == same.token_ids != coarse.token_ids
    assert (coarse.origin.precision, "no folder" in missing.error, backend.host.model.options) == (
        "int4",
        True,
        usual,
    )
    html = side_by_side(visit.comparison.sides, backend.kept.tokenizer)
    assert [html.count(part) for part in ("<mark>", "own odds", "near-tie", "The same as the first", "<b>")] == [
        2,
        2,
        1,
        1,
        0,
    ]
