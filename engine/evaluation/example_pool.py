"""The pools of cases that nearest examples are picked from, and the copies of those in the data folder.

An experiment keeps a copy of its pool, under a name that depends on the content. So its score, its presets and its
bundle stay true when the user's file changes.
"""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from engine.core.chat.messages import Message
from engine.core.errors import InputError
from engine.core.options.framing import column_template, columns_in
from engine.core.options.params import GeneratorParams
from engine.core.parsing.typed_values import quote
from engine.core.storage import home, short_name, user_path, write_atomically
from engine.evaluation.cases.case import Case
from engine.evaluation.cases.pictures import PictureError
from engine.evaluation.cases.reading import UnclearColumnError, read_cases
from engine.evaluation.cases.table import find_column
from engine.evaluation.scoring import Scoring, UnclearAnswerError, choose_scoring
from engine.text.framing import apply_prompt_template
from engine.text.nearest import NearestTexts

KEPT_NAME = re.compile(r"[\w-]*-[0-9a-f]{12}\.pool")
# The files that the user named when starting the app, which its page may therefore read.
FILES_NAMED_AT_START = set[Path]()


class PoolEntry(NamedTuple):
    prompt: str
    expected: str  # The whole of a right reply.
    columns: Mapping[str, str]  # For the placeholders of a prompt_template.


@dataclass(frozen=True, eq=False)
class ExamplePool:
    entries: tuple[PoolEntry, ...]

    @classmethod
    def of(cls, cases: Sequence[Case], reply_to: Callable[[Case], str]) -> "ExamplePool":
        """Returns the pool of those cases that can be examples, without copies."""
        entries: dict[str, PoolEntry] = {}
        for case in cases:
            if can_be_example(case) and (reply := reply_to(case)):
                names = [name for name in (*case.sent, *case.columns) if name not in ("prompt", *case.answer_names)]
                columns = {name: case.text_in(name) for name in names}
                entries.setdefault(case.identity, PoolEntry(case.prompt, reply, columns))
        return cls(tuple(entries.values()))

    def examples(self, template: str) -> list[dict[str, str]]:
        """Returns all entries as values of the option `examples`, in which a template's columns are filled in."""
        return self._indexed(column_template(template))[0]

    def nearest(self, question: str, count: int, template: str) -> list[dict[str, str]]:
        """Returns the examples for a question, with the nearest last. A template with columns is part of both."""
        examples, index = self._indexed(column_template(template))
        return [examples[at] for at in index.nearest(question, count)]

    def without(self, cases: Collection[Case]) -> "ExamplePool":
        questions = {Case.of(case.prompt).question for case in cases}
        return ExamplePool(tuple(one for one in self.entries if Case.of(one.prompt).question not in questions))

    def require_read_like(self, cases: Sequence[Case]) -> None:
        """Raises InputError if an entry is one of the cases, but has other columns as its prompt."""
        names = list(cases[0].sent)
        rows = {tuple(map({"prompt": one.prompt, **one.columns}.get, names)): one.prompt for one in self.entries}
        if names and any(rows.get(tuple(map(case.text_in, names)), case.prompt) != case.prompt for case in cases):
            raise InputError(
                "example_pool has these cases with other columns as their prompts, so each would be shown its own "
                "answer. Give both files one column called prompt, or clear example_pool: a search makes its own."
            )

    def as_text(self, template: str | None = None) -> str:
        """Returns the content of a .pool file. With a template, it has only the columns that this needs."""
        entries = [
            one if template is None else one._replace(columns={name: _cell(one, name) for name in columns_in(template)})
            for one in self.entries
        ]
        return "".join(f"{json.dumps(entry._asdict())}\n" for entry in entries)

    def keep(self, title: str) -> str:
        """Saves the pool in the data folder, and returns the value of `example_pool` that names it."""
        text = self.as_text()
        stem = re.sub(r"(-[0-9a-f]{12})?\.\w+$", "", Path(title).name)
        name = f"{short_name(stem) or 'cases'}-{hashlib.sha256(text.encode()).hexdigest()[:12]}.pool"
        if not (pools_folder() / name).is_file():
            write_atomically(pools_folder() / name, text)
        return name

    @cached_property
    def _indexed(self) -> Callable[[str], tuple[list[dict[str, str]], NearestTexts]]:
        @cache
        def indexed(template: str) -> tuple[list[dict[str, str]], NearestTexts]:
            examples = [{"user": _framed(entry, template), "assistant": entry.expected} for entry in self.entries]
            return examples, NearestTexts([example["user"] for example in examples])

        return indexed


def can_be_example(case: Case) -> bool:
    """An example is one question in words. A system message before it is left out."""
    *earlier, last = case.messages
    return not (case.follow_ups or last.pictures or any(message.role != "system" for message in earlier))


def example_reply(scoring: Scoring, case: Case) -> str:
    """Returns the reply that a case has as an example, or "" if it has none."""
    # Assertions, such as promptfoo's, say how to check a reply, and not what it is.
    if case.has_answer and not case.follow_ups and not any(check.kind == "promptfoo" for check in scoring.checks):
        with suppress(InputError):
            return scoring.task.ideal_reply(case)
    return ""


def pools_folder() -> Path:
    return home() / "example-pools"


class PoolColumns(NamedTuple):
    """The columns to read a pool's file by, as far as it has them."""

    prompt: tuple[str, ...] = ()
    answer: tuple[str, ...] = ()


def load_pool(
    name: str, *, anywhere: bool = False, template: str = "", columns: PoolColumns | None = None
) -> ExamplePool:
    """Returns the pool that a value of `example_pool` names.

    Unless the file may be `anywhere`, it must be a kept pool or lie beside the user's presets, so that neither a page
    nor a client of the API can read the computer's files.
    """
    path = user_path(name).absolute()
    if KEPT_NAME.fullmatch(path.name) and (pools_folder() / path.name).is_file():
        path = pools_folder() / path.name
    elif KEPT_NAME.fullmatch(name):
        raise InputError(f"example_pool names {name}, which is not in {pools_folder()}. Choose the cases again.")
    elif not (anywhere or path.parent == home() / "presets" or path in FILES_NAMED_AT_START):
        raise InputError(
            f"example_pool names the file {quote(name)}, but the page and the API cannot read this computer's files. "
            "Upload it with “Choose a file” under example_pool on the Config tab."
        )
    stat = path.stat() if path.is_file() else None
    version = stat and (stat.st_mtime_ns, stat.st_size)
    if stat and path.suffix == ".pool":
        return _read_kept(path, version)
    return _read_users(path, version, columns or PoolColumns(), tuple(columns_in(template)))


def kept_pool(
    name: str, template: str = "", cases: Sequence[Case] = (), column: Sequence[str] = (), *, anywhere: bool = True
) -> str:
    """Keeps a copy of the pool in a file, and returns the copy's name.

    The file is read like the `cases` that it is for, whose prompts are in `column`.
    """
    if not name:
        return name
    columns = PoolColumns(tuple(filter(None, column)), cases[0].answer_columns if cases else ())
    pool = load_pool(name, anywhere=anywhere, template=template, columns=columns)
    if cases:
        pool.require_read_like(cases)
    return name if KEPT_NAME.fullmatch(name) else pool.keep(name)


def with_kept_pool(params: GeneratorParams, cases: Sequence[Case] = (), column: Sequence[str] = ()) -> GeneratorParams:
    name = kept_pool(params.example_pool, params.prompt_template, cases, column)
    return params if name == params.example_pool else params.replace(example_pool=name)


@lru_cache(maxsize=4)
def _read_kept(path: Path, version: object) -> ExamplePool:
    """`version` only tells the cache when the file has changed."""
    try:
        return ExamplePool(tuple(PoolEntry(**json.loads(line)) for line in path.read_bytes().splitlines()))
    except (ValueError, TypeError):
        raise InputError(f"{path} is damaged. Delete it, and choose the cases for example_pool again.") from None


@lru_cache(maxsize=4)
def _read_users(path: Path, version: object, columns: PoolColumns, shown: tuple[str, ...]) -> ExamplePool:
    def no_picture(name: str) -> Path:
        raise PictureError(f"it names the picture {quote(name)}, but an example is words only. Remove such rows.")

    try:
        cases: Sequence[Case] = ()
        with suppress(InputError):
            cases = read_cases(path, columns.prompt, no_picture).cases if columns.prompt else ()
        cases = cases or read_cases(path, (), no_picture).cases
        has_answer = columns.answer and all(find_column(name, cases[0].columns) for name in columns.answer)
        scored = choose_scoring(cases, columns.answer if has_answer else None, taken=shown)
    except (UnclearAnswerError, UnclearColumnError) as error:
        raise InputError(f"example_pool: {error.cause} Call the two columns prompt and expected.") from None
    except InputError as error:
        raise InputError(f"example_pool: {error}") from None
    scoring = scored.scoring()
    if not (pool := ExamplePool.of(scored.cases, lambda case: example_reply(scoring, case))).entries:
        raise InputError(
            f"example_pool: {path.name} has no case that can be an example. An example is one question in words, "
            "with an answer in words or fields. Give each row a prompt and an expected answer."
        )
    return pool


def _framed(entry: PoolEntry, template: str) -> str:
    return apply_prompt_template(Message.of("user", entry.prompt), template, lambda name: _cell(entry, name)).text


def _cell(entry: PoolEntry, name: str) -> str:
    if (column := find_column(name, entry.columns)) is None:
        raise InputError(f"prompt_template names {{{{{name}}}}}, but example_pool has no such column. Add it.")
    return entry.columns[column]
