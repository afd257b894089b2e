"""Proposes which columns of a sheet are the prompt and the answers, from their headings and their cells."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple

from engine.evaluation.cases.case import EXPECTED, OVERRULED, Case, as_label, as_text, is_blank
from engine.evaluation.cases.known_layouts import CHAT_COLUMNS, Layout, layouts_for
from engine.evaluation.cases.pictures import picture_columns
from engine.evaluation.cases.table import column_key
from engine.evaluation.checks.calls import ARGUMENT_KEYS, FUNCTION_KEYS
from engine.evaluation.checks.numbers import cell_number, numbers_in

_SAMPLE_ROWS = 300
_ROWS_TO_COUNT = 8  # The answers of fewer rows may count up by chance.
_DATE = re.compile(r"\d{1,4}([-./])\d\d?\1\d{1,4}|(\d\d?[ .-]+[^\W\d]+|[^\W\d]+\.? \d\d?)[ ,.-]+\d{2,4}")
# Headings that say what a column is, as patterns for lower-case words with single spaces between them.
_ROW_NUMBER = re.compile(r"id|nr|no|idx|index|#?|row|(case|row) (id|number)|unnamed: 0|column 1")
_BOOKKEEPING = re.compile(
    r".* (id|nr|no|index|number|#)|uuid|notes?|comments?|remarks?|source|description|metadata|system.*"
)
_REPLY_WORDS = re.compile(r"repl(y|ies)|(.* )?(model|llm|ai|bot|gpt.*|actual|predicted|prediction|generated)( .*)?")
_PROMPT_WORDS = re.compile(r".*\b(message|question|text|prompt|query|request|review|ticket|sentence|utterance)s?")
# The first of these that matches any heading counts.
_ANSWER_WORDS = (
    re.compile(
        r"(expected|correct|right|true|gold|ideal|wanted) .+|.+ (expected|correct|answer)"
        r"|answer( key)?|key|ground truth|gold"
    ),
    re.compile(r"(.* )?(label|target|intent|class|sentiment)|solution|output|reference|completion|response|ideal"),
)
_INSTRUCTION_COLUMNS = frozenset({"prompt", "prompts", "question", "instruction", "problem", *CHAT_COLUMNS[:-1]})


class AnswerProposal(NamedTuple):
    """The columns that seem to have the right answers. If that is unclear, there are `candidates` in their place."""

    columns: tuple[str, ...] = ()
    candidates: tuple[str, ...] = ()


def propose_prompt(rows: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> str | None:
    """Returns the column that clearly has the prompts: by its heading, or by having far the longest texts."""
    rows = rows[:_SAMPLE_ROWS]
    texts = {name: [as_text(row.get(name)) for row in rows] for name in columns}
    columns = [name for name in columns if not any(isinstance(row.get(name), dict | list) for row in rows)]
    # A first row that looks like the others is no header.
    if any(len(name.split()) > 4 or name.endswith((".", "!")) or name in texts[name] for name in columns):
        return None
    unused = [
        name
        for name in columns
        if not _says(name, _ROW_NUMBER, _BOOKKEEPING, _REPLY_WORDS, *_ANSWER_WORDS) or _words(name) == "description"
    ]
    lengths = {name: fmean(len(text) for text in texts[name]) for name in unused if _is_prose(texts[name])}
    named = [name for name in lengths if _says(name, _PROMPT_WORDS)]
    longest = [
        name for name in lengths if all(lengths[name] > 2 * lengths[other] for other in lengths if other != name)
    ]
    clear = named if len(named) == 1 else [name for name in longest if name in named or not named]
    return clear[0] if clear else None


def owner_layout(cases: Sequence[Case]) -> tuple[Layout, tuple[str, ...]] | None:
    """Returns the known layout that says how these cases are scored, if any, with their answer columns."""
    names = dict.fromkeys(name for case in cases[:_SAMPLE_ROWS] for name in (*case.sent, *case.columns))
    keys = {name: name if name.startswith("__") else column_key(name) for name in names}
    has_own_answers = any(case.has_answer for case in cases[:_SAMPLE_ROWS] if case.sent) and EXPECTED in keys.values()
    for layout in () if has_own_answers else layouts_for(keys.values()):
        if layout.answer and (answers := tuple(name for name in keys if re.fullmatch(layout.answer, keys[name]))):
            return layout, answers
    return None


def propose_answers(cases: Sequence[Case], taken: Collection[str]) -> AnswerProposal:
    """Proposes the answer columns, leaving out those that are `taken` for something else."""
    if owned := owner_layout(cases):
        return AnswerProposal(owned[1])
    filled = dict.fromkeys(name for case in cases for name, cell in case.columns.items() if not is_blank(cell))
    if expected := [name for name in filled if column_key(name) == EXPECTED]:
        # Cases that were typed into the page have no sent cells, and say nothing of a file beside them.
        from_file = [case for case in cases if case.sent]
        own = propose_answers(from_file, taken) if 0 < len(from_file) < len(cases) else AnswerProposal()
        return own if any(own) else AnswerProposal(tuple(expected[:1]))
    cases = cases[:_SAMPLE_ROWS]
    sent = {name for case in cases for name in (case.tools_column, *picture_columns(case.columns))}
    unusable = {OVERRULED, *map(column_key, (*taken, *sent))}
    names = [name for name in filled if column_key(name) not in unusable and not name.startswith("__")]
    call = [name for keys in (FUNCTION_KEYS, ARGUMENT_KEYS) for name in names if column_key(name) in keys]
    if len(call) == 2 and column_key(call[0]) in FUNCTION_KEYS and column_key(call[1]) in ARGUMENT_KEYS:
        return AnswerProposal(tuple(call))
    names = [name for name in names if not (_says(name, _ROW_NUMBER) or _counts_rows(name, cases))]
    fields = [name for name in names if _is_quoted_from_prompts(name, cases)]
    names = [
        name for name in names if not _says(name, _BOOKKEEPING, _REPLY_WORDS) or (name in fields and len(fields) > 1)
    ]
    names = [name for name in names if not (_says(name, _REPLY_WORDS) and _says(name, *_ANSWER_WORDS))]
    named = next((found for words in _ANSWER_WORDS if (found := [name for name in names if _says(name, words)])), [])
    if len(named) == 1 and (len(fields) < 2 or _says(named[0], _ANSWER_WORDS[0])):
        return AnswerProposal(tuple(named))
    # Beside a text, other columns are its label or its fields. Beside an instruction, they may well be its topic.
    is_text = cases[0].sent and _INSTRUCTION_COLUMNS.isdisjoint(map(column_key, cases[0].sent))
    is_label = len(names) == 1 and _recurs([case.text_in(names[0]) for case in cases])
    is_clear = is_text and (is_label or (len(fields) > 1 and fields == names))
    return AnswerProposal(tuple(names)) if is_clear else AnswerProposal((), tuple(names))


def _says(heading: str, *patterns: re.Pattern[str]) -> bool:
    return any(pattern.fullmatch(_words(heading)) for pattern in patterns)


def _words(heading: str) -> str:
    return " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|[_.()-]", " ", heading[:100]).lower().split())


def _is_prose(texts: Sequence[str]) -> bool:
    """Returns whether cells are mostly different texts of several words. Some scripts have no spaces."""
    wordy = sum(bool(re.search(r"[^\W\d_]\S* \S|[\u0e00-\u0eff\u3040-\u9fff]{4}", text)) for text in texts)
    return wordy > len(texts) / 2 and len(set(texts)) > len(texts) / 2


def _counts_rows(name: str, cases: Sequence[Case]) -> bool:
    """Returns whether a column counts up by one from row to row, unless its heading calls it the answer."""
    numbers = [cell_number(case.text_in(name)) for case in cases]
    is_count = all(one is not None and following == one + 1 for one, following in pairwise(numbers))
    return is_count and len(numbers) >= _ROWS_TO_COUNT and not _says(name, *_ANSWER_WORDS)


def _recurs(texts: Sequence[str]) -> bool:
    return 2 <= len({as_label(text) for text in texts if text}) < len(list(filter(None, texts)))


def _is_quoted_from_prompts(name: str, cases: Sequence[Case]) -> bool:
    """Returns whether most of a column's cells stand in their prompts: as text, as an amount or as a date."""

    def is_quoted(case: Case) -> bool:
        text, prompt = case.text_in(name).strip(), case.prompt[:20_000]
        if _DATE.fullmatch(text):
            # A prompt may spell a date in any way, but has its day as a number.
            day_and_month = {int(part) for part in re.findall(r"\b\d\d?\b", text)}
            return not day_and_month.isdisjoint(map(int, re.findall(r"\d{1,9}", prompt)))
        if (number := cell_number(text)) is not None:
            return abs(number) in numbers_in(prompt)
        return text.casefold() in prompt.casefold()

    filled = [case for case in cases if case.text_in(name).strip()]
    return sum(map(is_quoted, filled)) > 0.6 * len(filled)
