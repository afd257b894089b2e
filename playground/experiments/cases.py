"""The Cases section of the experiment form: an uploaded file, and a table of cases typed in or added from a chat."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from engine import EngineError, InputError
from engine.core.chat.messages import Document, Message
from engine.core.chat.openai_fields import with_openai_fields
from engine.core.chat.pictures import PICTURE_SUFFIXES, Picture
from engine.core.parsing.typed_values import quote
from engine.core.requests.reply import Reply
from engine.evaluation.cases.bfcl import has_only_answers
from engine.evaluation.cases.case import EXPECTED, Case
from engine.evaluation.cases.pictures import PictureError
from engine.evaluation.cases.reading import CaseSet, RowFileError, listed_cases, read_cases
from engine.evaluation.cases.writing import as_chat
from playground.background.tasks import Task
from playground.chat.current_chat import CurrentChat
from playground.experiments.items import TAB, add_item, field, items, remove_example
from playground.store.attachments import Attachment, attach
from playground.store.tabs import TabFile, store_attachment, store_file, store_text
from playground.store.uploads import only_upload, take_uploads
from playground.web.feature import Action, Feature
from playground.web.session import Alert, Button, Session, SessionState
from playground.web.templates import macros

FILE, PICTURES, COLUMN, ALERT_VIEW = "cases-file", "cases-pictures", "prompt-column", "experiment-remark"
TEST_FILE = "test-file"
ROWS, COLUMNS, ENCODING = "case-rows", "case-columns", "cases-encoding"
ANSWERS, REPLIES, TASK = "answer-columns", "reply-columns", "task"
# A field that names several columns has this between them, since a heading may contain any other character.
SEPARATOR = "\x1f"
# A small file is waited for, so that its card appears complete.
_QUICK_READ_SECONDS = 0.1
feature = Feature({COLUMN: ""})
_html = macros("experiments/cases.html")


@dataclass(frozen=True)
class TypedCase:
    """A test case typed into the form. For a multi-turn case, `chat` holds a JSON file with the earlier messages."""

    prompt: str
    cells: tuple[tuple[str, str], ...]
    files: tuple[TabFile, ...]
    chat: tuple[TabFile, ...]  # Empty, or one file, whose last message has "?" in place of the prompt.

    def case(self) -> Case:
        *earlier, last = _messages_in(self.chat[0].path) if self.chat else [Message.of("user", "")]
        asked = Message.of(last.role, self.prompt, (file.attachment().part for file in self.files))
        asked = with_openai_fields(asked, {"tool_call_id": last.results[0].call_id}) if last.results else asked
        return Case((*earlier, asked), columns=dict(self.cells))


class FileReading:
    """One reading of the form's file, in the background. The preview, the estimate and Run share its result or error.

    It stops when it is cancelled or the browser tab disconnects.
    """

    def __init__(self, session: Session, file: TabFile, column: str, encoding: str, pictures: tuple[TabFile, ...]):
        self.file, self.column, self.encoding, self.pictures = file, column, encoding, pictures
        self.result: CaseSet | None = None
        self.with_pictures = 0  # How many of the cases have pictures.
        self._by_name = {picture.name.casefold(): picture for picture in pictures}
        left_at = session.left_at

        def read(task: Task) -> None:
            def is_cancelled() -> bool:
                return task.cancelled.is_set() or session.left_at != left_at

            cases = read_cases(
                file.path, column.split(SEPARATOR), self._find, encoding=encoding, is_cancelled=is_cancelled
            )
            self.with_pictures = sum(case.has_pictures for case in cases.cases)
            self.result = cases

        self.task = session.backend.host.runner.start(Task("", is_listed=False), read)

    def answers(self, file: TabFile, column: str, encoding: str, pictures: tuple[TabFile, ...]) -> bool:
        """Whether reading the file with these choices would only repeat this reading."""
        if (file, column, encoding) != (self.file, self.column, self.encoding):
            return False
        if self.task.error:
            return pictures == self.pictures or not isinstance(self.task.error, RowFileError)
        return pictures == self.pictures and (self.task.running or self.result is not None)

    def cases(self) -> tuple[Case, ...]:
        """Waits for the reading to end, and returns the cases or raises its error."""
        self.task.ended.wait()
        if self.task.error:
            raise self.task.error.with_traceback(None)
        if self.result is None:
            raise InputError(f"The reading of {self.file.name} was stopped. Try again.")
        return self.result.cases

    def _find(self, name: str) -> Path:
        """Finds a picture among the uploads only, so that a spreadsheet cannot read other files on the server."""
        if (found := self._by_name.get(PureWindowsPath(name).name.casefold())) and found.path.is_file():
            return found.path
        raise PictureError(f"the picture {quote(name)} is not uploaded. Upload the pictures, as you did the file.")


@dataclass(frozen=True)
class CaseSource:
    """A snapshot of the test cases in the experiment form. Their file may still be being read."""

    reading: FileReading | None
    typed: tuple[TypedCase, ...]

    @property
    def file(self) -> TabFile | None:
        return self.reading.file if self.reading else None

    @property
    def title(self) -> str:
        return self.file.name if self.file else next((row.prompt for row in self.typed), "") or "Typed cases"

    def cases(self) -> tuple[Case, ...]:
        return (*(self.reading.cases() if self.reading else ()), *(row.case() for row in self.typed))


class CaseForm(SessionState):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._readings: dict[str, FileReading] = {}
        session.fields.setdefault(ROWS, "0")  # The table starts with one empty row, whose id is 0.

    def reading(self, name: str = FILE) -> FileReading | None:
        """Returns the reading of the form's FILE or TEST_FILE, if any. One with outdated choices is replaced."""
        session, files = self.session, self.session.record.files
        if not files.get(name):
            return None
        choices = (files[name][0], session.text(COLUMN), session.text(ENCODING), tuple(files.get(PICTURES, ())))
        if not (name in self._readings and self._readings[name].answers(*choices)):
            self.stop_reading(name)
            self._readings[name] = FileReading(session, *choices)
            self._readings[name].task.ended.wait(_QUICK_READ_SECONDS)
        return self._readings[name]

    def stop_reading(self, name: str = FILE) -> None:
        if reading := self._readings.pop(name, None):
            reading.task.cancel()

    def leave(self) -> None:
        for name in [name for name, reading in self._readings.items() if not reading.task.error]:
            self.stop_reading(name)

    @property
    def file_error(self) -> EngineError | None:
        return self._readings[FILE].task.error if FILE in self._readings else None

    @property
    def rows(self) -> list[str]:
        return items(self.session, ROWS)

    def source(self) -> CaseSource:
        """Returns a snapshot of the form's test cases. Raises InputError for a missing prompt or a bad column name."""
        session, files = self.session, self.session.record.files
        added = {column: session.text(field(column, "name")).strip() for column in items(session, COLUMNS)}
        names = {EXPECTED: EXPECTED} | added
        typed = []
        for number, row in enumerate(self.rows, 1):
            prompt, cells = session.text(field(row, "prompt")), {key: session.text(field(row, key)) for key in names}
            attached, chat = (tuple(files.get(field(row, part), ())) for part in ("files", "chat"))
            if any(text and not names[key] for key, text in cells.items()):
                raise InputError("A column of the cases has no name. Type a name in its header.")
            if len(named := [*filter(None, names.values())]) > len(set(named)):
                raise InputError("Two columns of the cases have the same name. Rename one.")
            if prompt.strip() or attached:
                filled = tuple((names[key], text) for key, text in cells.items() if text)
                typed.append(TypedCase(prompt, filled, attached, chat))
            elif any(cells.values()):
                raise InputError(f"Row {number} of the cases has no prompt. Type one, or remove the row.")
        return CaseSource(self.reading(), tuple(typed))

    def use_file(self, file: TabFile) -> None:
        self.stop_reading()
        self.session.record.files[FILE] = [file]
        for name in (COLUMN, ENCODING, ANSWERS, REPLIES, TASK):
            self.session.fields.pop(name, None)

    def clear_example(self) -> bool:
        """Makes room for a file in place of an example card's content, and returns whether anything went."""
        if was_removed := remove_example(self.session, ROWS):
            self.free_row()
        return was_removed

    def free_row(self) -> str:
        """Returns the id of an empty last row in the table of test cases, adding such a row if there is none."""
        session, rows = self.session, self.rows
        contents = (*session.fields.items(), *session.record.files.items())
        if rows and not any(content for name, content in contents if name.startswith(field(rows[-1], ""))):
            return rows[-1]
        return add_item(session, ROWS)


def _messages_in(file: Path) -> tuple[Message, ...]:
    try:
        chat = json.loads(file.read_bytes())
    except (OSError, ValueError):
        raise InputError("The earlier messages of a case are gone from the data folder. Remove that row.") from None
    return listed_cases([{"messages": chat}], "A case", is_saved=True).cases[0].messages


@feature.action(f"attach-{FILE}", place=ALERT_VIEW, is_slow=True)
def _attach_file(session: Session, action: Action) -> None:
    """Adds an uploaded test case file, its pictures, or both to the form. With no such file, each picture is a case."""
    with ExitStack() as stack:
        paths = list(map(stack.enter_context, take_uploads(action.text)))
        answers = [path for path in paths if has_only_answers(path)]
        tables = [path for path in paths if path.suffix.lower() not in PICTURE_SUFFIXES and path not in answers]
        if len(tables) > 1:
            raise InputError(f"The form takes one file of cases. Choose either {tables[0].name} or {tables[1].name}.")
        stored = list(map(store_file, tables))
        pictures = [store_attachment(attach(path)) for path in paths if path not in (*tables, *answers)]
        side_files = list(map(store_file, answers))
    with session.sessions.lock:
        files, form = session.record.files, session[CaseForm]
        if stored:
            form.use_file(stored[0])
            if form.clear_example():
                session.alert = Alert("Your file has replaced the example.")
        if files.get(FILE) or side_files:
            files[PICTURES] = list(dict.fromkeys([*files.get(PICTURES, ()), *pictures, *side_files]))
            if not files.get(FILE):
                session.alert = Alert("That file has the answers. Add the file of questions too.", place=ALERT_VIEW)
        else:
            for picture in pictures:
                files[field(form.free_row(), "files")] = [picture]


@feature.action(f"attach-{TEST_FILE}", place=ALERT_VIEW, is_slow=True)
def _attach_test_file(session: Session, action: Action) -> None:
    with only_upload(action.text) as path:
        stored = store_file(path)
    with session.sessions.lock:
        session.record.files[TEST_FILE] = [stored]


@feature.action("remove-test-file")
def _remove_test_file(session: Session, action: Action) -> None:
    session[CaseForm].stop_reading(TEST_FILE)
    session.record.files.pop(TEST_FILE, None)


@feature.action("attach-case", place=ALERT_VIEW, is_slow=True)
def _attach_to_row(session: Session, action: Action) -> None:
    with ExitStack() as stack:
        stored = [store_attachment(attach(path)) for path in list(map(stack.enter_context, take_uploads(action.text)))]
    name = field(action.subject, "files")
    with session.sessions.lock:
        session.record.files[name] = [*session.record.files.get(name, ()), *stored]


@feature.action("remove-cases-file")
def _remove_file(session: Session, action: Action) -> None:
    session[CaseForm].stop_reading()
    for name in (FILE, PICTURES):
        session.record.files.pop(name, None)
    for name in (ANSWERS, REPLIES, TASK):
        session.fields.pop(name, None)


@feature.action("choose-cases-encoding")
def _choose_encoding(session: Session, action: Action) -> None:
    session.fields[ENCODING] = action.subject


@feature.action("add-case-row", "add-case-column")
def _add(session: Session, action: Action) -> None:
    is_row = action.name == "add-case-row"
    item = add_item(session, ROWS if is_row else COLUMNS)
    session.focus(f"#{field(item, 'prompt' if is_row else 'name')}")


@feature.action("add-case")
def _add_from_chat(session: Session, action: Action) -> None:
    if not (turn := session[CurrentChat].conversation.find(action.numbers()[0])):
        raise InputError("That reply is no longer in this chat. Choose another reply.")
    add_case(session, turn.messages(), turn.reply)


def add_case(session: Session, messages: Sequence[Message], reply: Reply | None, extra_message: str = "") -> None:
    """Adds a chat to the experiment form as a test case. The last message is the prompt, `reply` the right answer."""
    last = messages[-1]
    if last.role not in ("user", "tool"):
        raise InputError(f"This chat cannot become a case, since its last message has the role {last.role}.")
    *earlier, asked = as_chat(Case(tuple(messages)))
    chat = json.dumps([*earlier, {**asked, "content": "?"}])
    stored = [store_text(chat, f"{len(earlier)}.json")] if earlier else []
    files = [store_attachment(Attachment(part)) for part in last.parts if isinstance(part, Picture | Document)]
    start = reply.params.reply_start if reply and reply.params else ""
    answer = reply.parts().outcome.removeprefix(start).strip() if reply and not reply.can_continue else ""
    row, prompt = session[CaseForm].free_row(), last.results[-1].text if last.results else last.text
    session.fields.update({field(row, "prompt"): prompt, field(row, EXPECTED): answer})
    session.record.files.update({field(row, "files"): files, field(row, "chat"): stored})
    expected = "this reply as the expected answer" if answer else "no expected answer, since this reply is incomplete"
    message = f"Added to the cases, with {expected}. You can edit the case on the Experiments tab.{extra_message}"
    session.alert = Alert(message, "offer", (Button("Show the cases", "show-cases"),))


@feature.action("show-cases")
def _show(session: Session, action: Action) -> None:
    session.effects.append(("tab", TAB))


@feature.view("case-table", TAB)
def _table(session: Session) -> str:
    return str(_html.table(session[CaseForm].rows, items(session, COLUMNS), session.record.files, field))
