"""The checks that users and well-known sets name."""

import json
import random
import time
from fractions import Fraction

import pytest

from engine import InputError
from engine.core.notices import Code, Notice
from engine.evaluation.cases.case import Case
from engine.evaluation.checks.calls import calls_in
from engine.evaluation.checks.check import make_check
from engine.evaluation.checks.numbers import cell_number, final_number
from tests.support.experiments import grid, judge
from tests.support.running import cli
from tests.support.scripted import scripted_model

ROW = Case.of(
    "Q", expected="Billing", n="1,200", x=2.5, either=["a", "b"], dot="a.b", fields='{"n": 3}', schema={"type": "array"}
)


@pytest.mark.parametrize(
    ("kind", "given", "right", "wrong"),
    [
        ("equals", "{{expected}}", [" billing.\n", "BILLING!"], ["billing issue", "", ".billing"]),
        ("equals", "{{ Either }}", ["A", "b."], ["a, b"]),
        ("equals", "?", ["?"], ["", "!"]),
        ("contains", "CAFE\u0301", ["Un café."], ["Rome"]),
        ("contains", "to {{expected}}", ["Go to billing now"], ["billing"]),
        ("contains", "valid", ["Valid!", "**valid**", "_valid_"], ["invalid", "validate", "is_valid"]),
        ("contains", "5", ["It is 5.", "$5", "5kg", "5.0", "4-5"], ["25", "2.5", "5.5", "5,000", "-5", "-$5", "B5"]),
        ("contains", "да", ["Да, конечно"], ["вода"]),
        ("contains", "東京", ["首都は東京です"], ["京都"]),
        ("contains", "Tokyo", ["首都はTokyoです"], ["Tokyoite"]),
        ("contains", "서울", ["수도는 서울입니다"], ["부산"]),
        ("contains", "C++", ["in C++."], ["ObjC++"]),
        ("not_contains", '["sorry", "as an AI"]', ["Sorrybot"], ["Sorry!", "As an AI, no"]),
        ("max_words", "3", ["It's well-known - really", "", "東京。都"], ["a b c d", "東京都です"]),
        ("min_words", 2, ["a\nb"], ["a ..."]),
        ("starts_with", ["Yes", "Ja"], ["Yes, sure", "Ja"], ["yes", " Yes"]),
        (
            "final_answer",
            "valid",
            ["It may be invalid. So the answer is valid."],
            ["Is it valid? The answer is invalid"],
        ),
        ("squad", ["the Nile", "Nile river"], ["Nile.", "a nile river"], ["It is the Nile"]),
        ("promptfoo", "contains: Rome", ["Romeo"], ["rome"]),
        ("promptfoo", "Note: this", ["Note: this"], ["note: this", "this"]),
        ("promptfoo", ["not-icontains-any: a1, B2", "", "starts-with:x"], ["x"], ["xb2", "y"]),
        ("promptfoo", [{"type": "contains-all", "value": ["a,b", "c"]}], ["a,b c"], ["a b c"]),
        ("promptfoo", "is-json", ["[1]", "null"], ["So: [1]"]),
        ("promptfoo", {"type": "contains-json", "value": {"required": ["a"]}}, ['{x} {"a": 1}.'], ['{"b": 1}']),
        (
            "json_fields",
            {"zip": "01067", "sum": "$1,450.00"},
            ['{"zip": "01067", "sum": 1450}'],
            ['{"zip": 1067, "sum": 1450}'],
        ),
        ("json_fields", {"a": "x", "b": ""}, ['{"a": "x"}', '{"a": "x", "b": null}'], ['{"a": "x", "b": "y"}']),
        ("regex", r"^\d+$", ["12"], ["12a"]),
        ("regex", r"^{{dot}}{2}$", ["a.bb"], ["axbb"]),
        ("number", "{{n}}", ["600 * 2 = $1,200.", "1200.0", "1.2e3"], ["1200 or 3", "-1200", "none", "1,2000"]),
        ("number", "{{x}} +- 0.1", ["about 2.6", "3-2.45"], ["2.61"]),
        ("number", {"value": "-.5"}, ["It is −0.5", "-.5"], ["0.5"]),
        ("json_schema", '{"required": ["a"]}', ['{"a": 1}'], ["{}", "Sure!"]),
        ("json_schema", "{{schema}}", ["[]"], ["{}"]),
        ("json_fields", "{{fields}}", ['{"n": 3.0, "more": 1}', '{"n": "3"}'], ['{"n": 4}', "[3]", "n: 3"]),
        ("json_fields", {"to": {"team": "{{expected}}"}}, ['{"to": {"team": "billing"}}'], ['{"team": "billing"}']),
        ("json_fields", "x, expected", ['{"x": 2.5, "expected": "billing"}'], ['{"x": 2.5}']),
        ("json_fields", '{"ok": true}', ['{"ok": true}'], ['{"ok": 1}']),
    ],
)
def test_each_check(kind, given, right, wrong):
    check = make_check(kind, given)
    assert [judge(check, text, ROW) for text in (*right, *wrong)] == [True] * len(right) + [False] * len(wrong)


def test_a_sketch_in_place_of_a_schema_passes_no_reply():
    with pytest.raises(InputError, match=r'any JSON would fit. Write it as .*"name": {"type": "string"}'):
        judge(make_check("json_schema", '{"name": "string"}'), "[1]", ROW)


def test_a_given_start_is_forgiven_and_earns_nothing():
    for kind, given, start, rest, passes in [
        ("equals", "{{expected}}", "Team:", " billing", True),
        ("equals", "{{expected}}", "Bill", "ing", True),
        ("contains", "{{expected}}", "Billing or bug:", " bug", False),
        ("regex", "Billing", "Billing or bug:", " bug", False),
        ("regex", r"^Total: \d$", "Total:", " 4", True),
        ("json_schema", '{"type": "object"}', '{"a":', " 1}", True),
    ]:
        assert judge(make_check(kind, given), start + rest, ROW, len(start)) == passes, (kind, start)


def test_columns_that_are_missing_or_empty_are_named():
    with pytest.raises(InputError, match=r"uses \{\{expcted}}.* Did you mean expected"):
        grid([ROW], check=make_check("equals", "{{expcted}}"))
    with pytest.raises(InputError, match=r"prompt_template uses \{\{body}}"):
        grid([ROW], prompt_template=["{{body}}"])
    with pytest.raises(InputError, match=r"No case can be scored.*needs a number"):
        grid([ROW], check=make_check("number", "{{expected}}"))
    assert grid([ROW, Case.of("R", expected=" ")]).notices() == [
        Notice(Code.NOT_SCORED, "Not scored: case 2. The answer is empty, in expected.")
    ]
    assert "ignore the expected" in grid([ROW], check=make_check("contains", "billing")).notices()[0].text


def test_a_prompt_that_shows_the_scored_answer_is_refused(tmp_path):
    document = {"cases": [{"prompt": "Q", "expected": "A", "hint": "A"}], "set": {"prompt_template": "{{ Expected }}"}}
    (sweep := tmp_path / "sweep.json").write_text(json.dumps(document))
    model = scripted_model(tmp_path / "model", "A")
    assert "would be shown the answer" in cli("sweep", sweep, "--model", model, status=2)
    sweep.write_text(json.dumps(document).replace("Expected", "hint"))
    assert json.loads(cli("sweep", sweep, "--model", model, "--json"))["best"]["score"] == 1


@pytest.mark.parametrize(
    ("text", "number"),
    [
        *((text, "-40") for text in ("-$40", "$-40", "It is −40.", "so 50 - 90 = -40", "(-40)", "\\boxed{-40}")),
        *(
            (text, "27000")
            for text in ("27{,}000", "27,000.00", "27\u202f000", "27\\,000", "2.7 × 10^4", "27 thousand")
        ),
        *(
            (text, "48")
            for text in ("48 m^2", "48 m²", "48 m^{2}", "48 m2", "48 kg of CO2", "48%", "6*8=48", "答案是48")
        ),
        *((text, "1/4") for text in ("1/4", "0.25", "\\frac{1}{4}", ".25", "2/8.")),
        ("1 1/2 cups", "3/2"),
        ("3-2", "2"),
        *(("Es sind 13,50 €.", "13.5"), ("0,125", "0.125"), ("1.900,00 €", "1900"), ("1,2,3", "3"), ("1,250", "1250")),
        ("#### 1. Add them\nThe answer is 42.", "42"),
        ("\\boxed{6 \\times 7 = 42 \\text{ eggs}}", "42"),
        ("1 000", "1000"),
        ("He has...18", "18"),
        ("2^10", "1024"),
        ("1.5 million", "1500000"),
        ("1, 2, 3", "3"),
        ("USD500", "500"),
        ("3 rows of 4.\n#### 12\nQuestion 2", "12"),
        ("#### Step 1\nIt is 7.", "7"),
        ("\\boxed{18} for 2 days", "18"),
        ("1000000001", "1000000001"),
    ],
)
def test_the_final_number_is_the_one_that_a_person_reads(text, number):
    assert final_number(text).value == Fraction(number)


def test_a_cells_number_is_read_as_a_sheet_shows_it():
    cells = {"-$40.00": -40, "$(40.00)": -40, "($40)": -40, "$ - ": 0, "CHF 1.50": 1.5, "1.234,5 €": 1234.5, "0,5": 0.5}
    cells |= {"1,200": 1200, "1 200": 1200, "15%": 15, "1.2E+03": 1200, "1/4": 0.25, "$-3": -3}
    cells |= dict.fromkeys(["-", "5 kg", "1 2", "(4", "1.2.3", "1/0", "2027-05-09", "17:00", True, "9" * 200])
    assert {cell: cell_number(cell) for cell in cells} == cells


def test_numbers_are_compared_exactly_and_any_text_is_read_quickly():
    assert not judge(make_check("number", "1000000000"), "1000000001")
    assert judge(make_check("number", "{{x}}"), "0.3", Case.of("Q", x=str(0.1 + 0.2)))
    assert final_number("\\boxed{\\sqrt{2}}") is None
    chance, pieces = random.Random(0), [*"0123456789-.,/^e$ {}", "\\boxed{", "####", "\\frac{", "9" * 5000, " million"]
    found = [final_number("".join(chance.choices(pieces, k=12))) for _ in range(2000)]
    assert all(number is None or number.value.numerator.bit_length() < 10_000 for number in found)


@pytest.mark.parametrize(
    "cell",
    [
        "javascript: output.length > 3",
        "llm-rubric: is polite",
        "similar(0.8): Hello",
        [{"$ref": "#/a"}],
        [{"type": "equals", "value": "file://a.txt"}],
    ],
)
def test_an_assertion_that_needs_code_or_a_model_is_not_taken_for_an_answer(cell):
    with pytest.raises(InputError, match="cannot be run here"):
        make_check("promptfoo", cell)


@pytest.mark.parametrize("filler", ["-", "\n", "#", " ", "1", "{", "\\boxed{", "answer "])
def test_a_long_run_of_one_character_is_judged_in_linear_time(filler):
    reply, case, began = filler * 20_000, Case.of("Q\nA. x\nB. y", expected="A"), time.process_time()
    for check in (make_check("number", "7"), make_check("min_words", 20_001), make_check("task")):
        assert not judge(check, reply, case)
    assert (calls_in(reply), time.process_time() - began < 3) == ((), True)
