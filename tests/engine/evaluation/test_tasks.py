"""From a sheet to its verdicts: the columns and the task that are proposed, and each task's rule."""

import json

import pytest

from engine import InputError
from engine.evaluation.cases.case import Case
from engine.evaluation.cases.reading import listed_cases
from engine.evaluation.checks.calls import calls_in
from engine.evaluation.checks.check import make_check
from engine.evaluation.checks.verdict import Attempt
from engine.evaluation.scoring import choose_scoring
from engine.evaluation.tasks.extraction import Extraction
from engine.experiments.design import request_for
from engine.experiments.ranking import confusion, ranked
from engine.experiments.run import Overruling
from engine.experiments.sweep_file import read_sweep_file, sweep_file_text
from playground.experiments.examples import SAMPLES
from run import ROOT
from tests.support.experiments import carried_out, judge, scored_replies, swept
from tests.support.running import INPUTS

PUBLIC = ROOT.parent / "shared" / "public"
needs_public_sets = pytest.mark.skipif(not PUBLIC.is_dir(), reason="needs the public sets, which are not ours to ship")


def verdicts(run):
    return [result.is_right for result in run.sorted_results()]


def outline(experiment):
    return experiment.task.name, experiment.task.answer_columns, experiment.cases[0].prompt


@pytest.mark.parametrize(
    "name", ["contains.jsonl", "number.jsonl", "shown.xlsx", "prefixed.csv", "index.jsonl", "worked.jsonl"]
)
def test_given_replies_get_their_true_verdicts_also_from_the_saved_sweep_file(tmp_path, name):
    run = scored_replies(
        tmp_path, INPUTS / name, **{"check": {"contains": "{{expected}}"}} if "contains" in name else {}
    )
    assert verdicts(run) == [case.cell("right") == "yes" for case in run.experiment.cases]
    (tmp_path / "again.yaml").write_text(sweep_file_text(run.experiment, ""), encoding="utf-8")
    assert verdicts(carried_out(None, read_sweep_file(tmp_path / "again.yaml").experiment)) == verdicts(run)


@pytest.mark.parametrize(
    ("file", "task", "answers", "prompt"),
    [
        (INPUTS / "own-columns.xlsx", "label", ("Correct team",), "There are two identical payments"),
        (INPUTS / "titled.xlsx", "label", ("Team",), "There are two identical payments"),
        (INPUTS / "ideal.jsonl", "free text", ("ideal",), "Say hi."),
        (INPUTS / "unsent.json", "number", ("expected",), "Kim has 9 pens and gives 4 away.\n\nHow many"),
        (INPUTS / "nested.jsonl", "multiple choice", ("answerKey",), "Which is a fish?\n\nA. oak\nB. trout"),
        (INPUTS / "tool-cases.jsonl", "call a tool", ("reference",), "Remind me"),
        (INPUTS / "tool-cases.csv", "call a tool", ("name", "arguments"), "Remind me"),
        (SAMPLES / "tickets.csv", "label", ("expected",), ""),
        (SAMPLES / "payments.csv", "extract fields", ("date", "amount", "payee"), "Paid Acme"),
        (SAMPLES / "sums.csv", "number", ("answer",), ""),
        (SAMPLES / "quiz.csv", "multiple choice", ("answer",), ""),
        (SAMPLES / "tool-calls.jsonl", "call a tool", ("reference",), ""),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_columns_and_task_are_proposed_and_each_answer_passes_as_its_own_reply(tmp_path, file, task, answers, prompt):
    experiment = swept(tmp_path, cases=file)
    assert (outline(experiment)[:2], outline(experiment)[2][: len(prompt)]) == ((task, answers), prompt)
    assert not experiment.unscorable
    for case in experiment.cases:
        assert not experiment.scoring.judge(case, Attempt("Hello")).passed or experiment.task.shown(case) == "no call"
        if reply := experiment.task.ideal_reply(case):
            assert experiment.scoring.judge(case, Attempt(reply)).passed


@pytest.mark.parametrize(
    ("row", "task", "prompt", "right", "wrong"),
    [
        ({"ctx": "He", "endings": ["sat", "flew"], "label": "0"}, "multiple choice", "He\n\nA. sat\nB. flew", "A", "B"),
        (
            {"sentence": "_ won", "option1": "He", "option2": "It", "answer": "2"},
            "multiple choice",
            "_ won\n\nA. He\nB. It",
            "It",
            "A",
        ),
        (
            {"goal": "Dry", "sol1": "Air", "sol2": "Rain", "label": 0},
            "multiple choice",
            "Dry\n\nA. Air\nB. Rain",
            "A",
            "B",
        ),
        (
            {"Question": "Fish?", "Option A": "oak", "Option B": "eel", "Answer": "eel"},
            "multiple choice",
            "Fish?\n\nA. oak\nB. eel",
            "B",
            "oak",
        ),
        ({"prompt": "Fish? A) oak B) eel", "answer": "b"}, "multiple choice", "Fish? A) oak B) eel", "eel", "A"),
        (
            {"input": "Fish?\n(A) oak\n(B) eel", "target": "(B)"},
            "multiple choice",
            "Fish?\n(A) oak\n(B) eel",
            "So the answer is (B).",
            "(A)",
        ),
        (
            {"context": "C", "question": "Q", "answers": {"text": ["the Nile"]}},
            "free text",
            "C\n\nQ",
            "Nile",
            "Nile river",
        ),
        (
            {
                "vars": {"question": "Q"},
                "assert": [{"type": "icontains", "value": "a"}, {"type": "not-equals", "value": "{{question}}"}],
            },
            "free text",
            "Q",
            "CAT",
            "dog",
        ),
        (
            {"input": "Q", "__prefix": "<", "__expected1": "contains: a", "__expected2": "not-contains: b"},
            "free text",
            "<Q",
            "a",
            "ab",
        ),
        ({"input": "Q", "ideal": ["x", "y"]}, "free text", "Q", "y, I think", "It is y"),
        (
            {"item": {"ticket_text": "It broke again", "correct_label": "bug"}},
            "free text",
            "It broke again",
            "Bug",
            "billing",
        ),
        ({"problem": "P", "solution": "So $\\boxed{\\frac{1}{2}}$ of 3."}, "number", "P", "0.5", "3"),
        ({"text": "T", "expected": '{"a": 1}'}, "extract fields", "T", '{"a": 1.0}', '{"a": 2}'),
    ],
)
def test_well_known_layouts_are_sent_and_scored_as_their_owners_do(tmp_path, row, task, prompt, right, wrong):
    run = scored_replies(tmp_path, [row | {"one": right, "other": wrong}], replies=["one", "other"])
    assert (run.experiment.task.name, run.experiment.cases[0].prompt, verdicts(run)) == (task, prompt, [True, False])


@needs_public_sets
@pytest.mark.parametrize(
    ("name", "count", "task"),
    [
        ("banking77/test.csv", 3080, "label"),
        ("gsm8k/test.jsonl", 1319, "number"),
        ("bfcl/BFCL_v4_simple_python.json", 400, "call a tool"),
        ("bfcl/BFCL_v4_multiple.json", 200, "call a tool"),
        ("bfcl/BFCL_v4_irrelevance.json", 240, "call a tool"),
    ],
)
def test_public_sets_open_as_they_stand_and_their_own_answers_pass(tmp_path, name, count, task):
    experiment = swept(tmp_path, cases=PUBLIC / name)
    assert (len(experiment.cases), experiment.task.name, experiment.unscorable) == (count, task, {})

    def first_accepted(value):
        if isinstance(value, dict):
            return {key: first_accepted(own[0]) for key, own in value.items() if own and own[0] != ""}
        return list(map(first_accepted, value)) if isinstance(value, list) else value

    for case in experiment.cases:
        text = case.expected
        if task == "call a tool":
            assert request_for(experiment.base, case).params.tools
            calls = (pair for call in case.answer for pair in call.items())
            text = "\n".join(json.dumps({"name": name, "arguments": first_accepted(own)}) for name, own in calls)
        assert experiment.scoring.judge(case, Attempt(text, calls_in(text))).passed, case.prompt


def test_a_column_that_counts_the_rows_is_no_answer_unless_its_heading_says_so(tmp_path):
    cases = [{"Ref": 41 + n, "text": f"Ticket {n}", "Send to": "ab"[n % 2]} for n in range(8)]
    assert outline(swept(tmp_path, cases=cases))[:2] == ("label", ("Send to",))
    sums = [{"question": f"What is {n} + 1?", "solution": n + 1} for n in range(8)]
    assert outline(swept(tmp_path, cases=sums))[:2] == ("number", ("solution",))


def test_the_command_refuses_where_the_answers_are_unclear_and_never_runs_them_unscored(tmp_path):
    cases = [{"id": n, "text": f"Ticket {n}", "team": "ab"[n % 2], "priority": "xy"[n // 2]} for n in range(4)]
    with pytest.raises(InputError, match=r"unclear which of the columns 'team' and 'priority'.*`answer: \[\]`"):
        swept(tmp_path, cases=cases)
    assert outline(swept(tmp_path, cases=cases, answer="Team"))[:2] == ("label", ("team",))
    assert outline(swept(tmp_path, cases=cases, answer=["team", "priority"]))[0] == "extract fields"
    assert outline(swept(tmp_path, cases=cases, check={"json_fields": "team, priority"}))[0] == "extract fields"
    assert outline(swept(tmp_path, cases=cases, set={"prompt_template": "{{priority}} {{prompt}}"}))[1] == ("team",)
    assert swept(tmp_path, cases=cases, answer=[]).scoring.checks == ()
    for kind, answers in (("contains", ("team",)), ("not_contains", ())):
        assert outline(swept(tmp_path, cases=cases, check={kind: "{{team}}"}))[1] == answers
    shown = {"set": {"prompt_template": "Say {{id}}. {{prompt}}"}, "check": {"number": "{{id}}"}}
    assert outline(swept(tmp_path, cases=cases, **shown))[:2] == ("free text", ())
    assert outline(swept(tmp_path, cases=cases, column=["priority", "text"]))[1:] == (("team",), "x\n\nTicket 0")
    topics = [{"prompt": f"Write poem {n}", "category": "ab"[n % 2]} for n in range(6)]
    for rows in (topics, [{"text": "Is Oslo wet?", "city": "Oslo"}]):
        with pytest.raises(InputError, match="unclear whether the column"):
            swept(tmp_path, cases=rows)
    for keys, message in [
        ({"answer": "tean"}, "no column 'tean' for the answers. Did you mean team"),
        ({"answer": ["team", "priority"], "task": "label"}, "takes one answer column"),
        ({"answer": [], "task": "number"}, "needs the right answers"),
        ({"answer": "team", "task": "number"}, "No case can be scored"),
        ({"answer": "team", "task": "sorting"}, "There is no task 'sorting'"),
        ({"answer": "team", "replies": "output"}, "no column 'output' of replies"),
    ]:
        with pytest.raises(InputError, match=message):
            swept(tmp_path, cases=cases, **keys)
    with pytest.raises(InputError, match="would be shown the answer"):
        swept(tmp_path, cases=cases, answer="team", set={"prompt_template": "{{Team}} {{prompt}}"}).require_fair()
    with pytest.raises(InputError, match="expect calls, but there are no tools"):
        swept(tmp_path, cases=INPUTS / "tool-cases.csv").require_fair()


def test_a_reply_with_several_labels_fails_whatever_the_check(tmp_path):
    replies = ["card lost", "Card lost.", "It is card lost", "card lost, card or fee", "fee", "Hm"]
    cases = [{"prompt": str(n), "expected": "card lost", "reply": reply} for n, reply in enumerate(replies)]
    cases += [{"prompt": label, "expected": label, "reply": label} for label in ("card", "fee")]
    run = scored_replies(tmp_path, cases)
    assert [result.reason for result in run.sorted_results()[:6]] == [
        *["", "", "The reply names 'card lost', but is not a label by itself."],
        *["The reply names several labels: card, card lost and fee.", "The reply is 'fee', not 'card lost'."],
        "The reply is none of the labels.",
    ]
    assert confusion(ranked(run)[0])["card lost"] == {"card lost": 2, "fee": 1, "": 3}
    loose = scored_replies(tmp_path, cases, check={"contains": "{{expected}}"})
    assert verdicts(loose)[:6] == [True, True, True, False, False, False]


def test_each_field_has_its_accuracy_and_the_schema_comes_from_the_columns(tmp_path):
    rows = [("2026-03-04", "$1,450.00", "01067", "yes"), ("2026-03-05", "7", "10115", "")]
    replies = [
        '{"day": "2026-03-04", "sum": 1450, "zip": "1067", "gift": "Yes"}',
        '{"day": "5 March", "sum": 7, "zip": "10115"}',
    ]
    cases = [
        dict(zip(("day", "sum", "zip", "gift", "reply", "text"), (*row, reply, row[0]), strict=True))
        for row, reply in zip(rows, replies, strict=True)
    ]
    run = scored_replies(tmp_path, cases, answer=["day", "sum", "zip", "gift"])
    assert ranked(run)[0].parts == {"day": (1, 2), "sum": (2, 2), "zip": (1, 2), "gift": (2, 2)}
    assert (run.sorted_results()[0].reason, run.sorted_results()[0].parts[2]) == (
        "Wrong: zip.",
        ("zip", "01067", "1067", False),
    )
    task = run.experiment.task
    assert task.properties == {
        "day": {"type": "string", "pattern": "^[0-9]{4}-[0-9]{2}-[0-9]{2}$"},
        "sum": {"type": "number"},
        "zip": {"type": "string"},
        "gift": {"type": ["string", "null"]},
    }
    for case in task.cases:
        assert judge(make_check("json_schema", task.recipe().schema), task.ideal_reply(case))
    teams = Extraction([Case.of(str(n), expected={"team": "ab"[n % 2], "tags": ["x"]}) for n in range(8)]).properties
    assert teams == {
        "team": {"type": "string", "enum": ["a", "b"]},
        "tags": {"type": "array", "items": {"type": "string"}},
    }


@pytest.mark.parametrize(
    ("reply", "is_right"),
    [
        *((reply, True) for reply in ("B", "b.", "(B)", "**B**", "B. trout", "Trout", "It is a trout.", "A trout.")),
        *((reply, True) for reply in ("Not oak. The answer is B.", "Answer: (B)", "B) trout, since an oak is a tree")),
        *(
            (reply, False)
            for reply in (
                "A",
                "A. oak",
                "2",
                "A. oak\nB. trout",
                "oak or trout",
                "The answer is B or C",
                "It is not a trout.",
                "B. oak",
                "The answer is B. Owl.",
                "",
            )
        ),
    ],
)
def test_a_choice_is_picked_by_its_letter_or_its_text(tmp_path, reply, is_right):
    case = {"question": "Fish?", "choices": ["oak", "trout", "owl"], "answer": 1, "reply": reply}
    assert verdicts(scored_replies(tmp_path, [case])) == [is_right]


def test_indices_in_a_sheet_count_from_what_the_sheet_shows_or_are_refused(tmp_path):
    def sheet(*answers):
        return [{"question": f"Q{n}", "A": "x", "B": "y", "C": "z", "answer": n, "reply": "B"} for n in answers]

    assert (verdicts(scored_replies(tmp_path, sheet(0, 1))), verdicts(scored_replies(tmp_path, sheet(2, 3)))) == (
        [False, True],
        [True, False],
    )
    with pytest.raises(InputError, match="unclear whether they count from 0 or 1"):
        scored_replies(tmp_path, sheet(1, 2))


def test_the_function_its_arguments_and_no_call_are_scored_apart(tmp_path):
    def call(name, **arguments):
        return json.dumps({"name": name, "arguments": arguments})

    pairs = [
        (call("pay", to="Tom", sum=20), call("pay", sum=20.0, to="tom", note=None)),
        (call("pay", to="Tom"), call("pay", to="Tom", sum=1)),
        (call("pay", to="Tom"), call("find", to="Tom")),
        (call("pay", to="Tom"), "Paid."),
        (f"[{call('pay', to='A')}, {call('pay', to='B')}]", f"{call('pay', to='B')}\n{call('pay', to='A')}"),
        ("find", call("find", query="any")),
        ("none", "Hello."),
        ("none", call("find")),
    ]
    run = scored_replies(
        tmp_path, [{"prompt": str(n), "expected": one, "reply": reply} for n, (one, reply) in enumerate(pairs)]
    )
    assert verdicts(run) == [True, False, False, False, True, True, True, False]
    assert ranked(run)[0].parts == {"function": (4, 6), "arguments": (3, 4), "no call": (1, 2)}


def test_free_text_is_not_rated_until_something_judges_it(tmp_path):
    cases = [
        {"prompt": f"Note {n}", "output": "A long answer that is only a model", "reply": reply}
        for n, reply in enumerate(["Hello", "Due friday, sorry", "Due on friday at noon"])
    ]
    run = scored_replies(tmp_path, cases)
    assert (verdicts(run), ranked(run)[0].score) == ([None] * 3, None)
    checks = [{"contains": "friday"}, {"not_contains": "sorry"}, {"max_words": 5}, "ends"]
    checked = scored_replies(tmp_path, cases, check=checks)
    assert [result.reason for result in checked.sorted_results()] == [
        "The reply does not say 'friday'.",
        "The reply says 'sorry'.",
        "",
    ]


def test_an_overruling_counts_for_equal_replies_and_goes_with_the_case(tmp_path):
    cases = [{"prompt": "2+2?", "expected": "4", "a": "Four", "b": " Four\n", "c": "Five"}]
    run = scored_replies(tmp_path, cases, replies=["a", "b", "c"])
    run.add(Overruling(0, "Four", True))
    assert [(one.passed, one.total) for one in ranked(run)] == [(1, 1), (1, 1), (0, 1)]
    (tmp_path / "again.yaml").write_text(sweep_file_text(run.with_overrulings(), ""), encoding="utf-8")
    again = carried_out(None, read_sweep_file(tmp_path / "again.yaml").experiment)
    assert [(result.passed, result.overruled) for result in again.sorted_results()] == [
        (False, True),
        (False, True),
        (False, None),
    ]
    again.add(Overruling(0, "Four", None))
    assert (verdicts(again), "overruled" in again.with_overrulings().cases[0].columns) == ([False] * 3, False)


@pytest.mark.parametrize("day", ["04/03/2026", "4.3.2026", "2026/03/04", "4 March 2026", "Mar 4, 2026", "4-Mar-26"])
def test_fields_are_proposed_however_the_sheet_spells_a_date(tmp_path, day):
    rows = [{"text": "Paid Acme 42.50 on March 4th", "day": day, "sum": "42,5", "Remarks": "fine"}]
    assert swept(tmp_path, cases=rows).task.answer_columns == ("day", "sum")
    with pytest.raises(InputError, match=r"decimal commas, as in 42,5, so 1\.450 is ambiguous"):
        swept(tmp_path, cases=[*rows, rows[0] | {"sum": "1.450"}], answer=["day", "sum"])


@pytest.mark.parametrize(
    ("row", "keys"),
    [
        ({"question": "Q", "choices": ["3", "2", "1", "0"], "answer": 1, "reply": "B"}, {}),
        ({"question": "Q", "choices": ["x", "y", "Both (A) and (B)"], "answer": "C", "reply": "Answer: c"}, {}),
        (
            {
                "question": "Q",
                "choices": ["Rosa Parks or Susan B. Anthony", "y"],
                "answer": "A",
                "reply": "Rosa Parks or Susan B. Anthony",
            },
            {},
        ),
        ({"question": "Q", "answer": 0.1 + 0.2, "reply": "0.3"}, {}),
        ({"input": "Q", "__prefix": "<", "__suffix": ">", "__expected": "x", "reply": "x"}, {}),
        ({"prompt": "3+5?", "expected": 8, "A": "It is 8", "B": "x"}, {"replies": "A"}),
        ({"input": "Q", "target": "x", "expected": "y", "reply": "Y"}, {}),
        ({"input": "Q", "target": "42", "reply": "It comes to 42 apples"}, {"task": "number"}),
        ({"prompt": "Q", "name": "f", "arguments": "{}", "reply": '[\n {"name": "f",\n  "arguments": {}}\n]'}, {}),
    ],
)
def test_a_right_reply_stays_right_in_the_saved_sweep_file(tmp_path, row, keys):
    run = scored_replies(tmp_path, [row], **keys)
    (tmp_path / "again.yaml").write_text(sweep_file_text(run.experiment, ""), encoding="utf-8")
    again = carried_out(None, read_sweep_file(tmp_path / "again.yaml").experiment)
    assert (verdicts(run), verdicts(again), outline(again.experiment)) == ([True], [True], outline(run.experiment))


def test_a_typed_answer_leaves_a_files_answers_in_use():
    from_file = listed_cases([{"text": f"Ticket {n}", "label": "ab"[n % 2]} for n in range(4)], "").cases
    scored = choose_scoring([*from_file, Case.of("Typed", expected="a")])
    assert ([case.expected for case in scored.cases], scored.task) == ([*"ababa"], "label")


def test_a_search_asks_for_the_fields_that_the_users_check_names(tmp_path):
    experiment = swept(
        tmp_path, cases=[{"text": "T", "expected": "bug"}], check={"json_fields": {"team": "{{expected}}"}}
    )
    assert experiment.task.knowing(experiment.cases).ideal_reply(experiment.cases[0]) == '{"team": "bug"}'


def test_overruling_a_copy_overrules_its_original(tmp_path):
    run = scored_replies(tmp_path, [{"prompt": "2+2?", "expected": "4", "reply": "Four"}] * 2)
    run.add(Overruling(1, "Four", True))
    assert (ranked(run)[0].passed, ranked(run)[0].total) == (1, 1)


@pytest.mark.parametrize(
    "call", ['{"tool_calls": [{"function": {"name": "ring", "arguments": "{\\"at\\": 7}"}}]}', "ring(at=7)"]
)
def test_a_call_is_read_as_other_programs_write_it(tmp_path, call):
    cases = [{"prompt": str(n), "expected": one, "reply": call} for n, one in enumerate([call, "ring(at=8)", "none"])]
    assert verdicts(scored_replies(tmp_path, cases)) == [True, False, False]


def test_one_long_answer_leaves_the_short_ones_scored(tmp_path):
    answers = ["Lima", "Rome", "It depends on whom you ask there"]
    cases = [{"question": f"Q{n}", "answer": answer, "reply": "Lima"} for n, answer in enumerate(answers)]
    assert verdicts(scored_replies(tmp_path, cases)) == [True, False, None]


@pytest.mark.parametrize(
    ("row", "answer"),
    [
        (
            {
                "Ticket #": 7,
                "Customer wrote": "It broke",
                "Team (correct)": "bug",
                "Model reply": "I am so sorry to hear that",
            },
            "Team (correct)",
        ),
        ({"Email text": "It broke", "Key": "bug", "Response": "I am so sorry to hear that"}, "Key"),
        ({"Problem": "It broke", "Solution": "2", "LLM answer": "3"}, "Solution"),
    ],
)
def test_a_models_own_output_is_proposed_neither_as_the_prompt_nor_as_the_answer(tmp_path, row, answer):
    assert outline(swept(tmp_path, cases=[row]))[1:] == ((answer,), "It broke")
