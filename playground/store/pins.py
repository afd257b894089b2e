"""Stores the prompts and cases that are pinned to the board. Each is a JSON file that a browser tab's record names."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import BaseModel

from engine import EngineError, GeneratorParams
from engine.core.chat.messages import Document, Message
from engine.core.chat.pictures import Picture
from engine.core.requests.reply import Reply
from engine.core.requests.request import Generate
from engine.evaluation.cases.case import Case
from engine.experiments.design import params_for, request_for
from engine.experiments.replies import as_result, judged
from engine.experiments.results import ReplyKey, Result
from playground.store.conversation import params_to_answer
from playground.store.experiments import ExperimentStore, SavedExperiment
from playground.store.records import MessageRecord
from playground.store.tabs import TabFile, store_text


class PinnedPicture(BaseModel):
    size: tuple[int, int]
    data: str  # Base64.


class PinRecord(BaseModel):
    """A pin's file. It has either `messages`, or the key of an `experiment` and the index of one of its cases."""

    format: Literal[1] = 1
    title: str
    messages: list[MessageRecord] = []
    pictures: dict[str, PinnedPicture] = {}  # By digest.
    experiment: str = ""
    case: int = 0


@dataclass(frozen=True, eq=False)
class Pin:
    """A prompt, or case `number` of the experiment `saved`. A pin that cannot be used has a `problem`."""

    file: TabFile
    title: str
    messages: tuple[Message, ...] = ()
    is_framed: bool = False
    saved: SavedExperiment | None = None
    number: int = 0
    problem: str = ""

    @property
    def case(self) -> Case | None:
        return self.saved.run.experiment.cases[self.number] if self.saved else None

    @property
    def expected(self) -> str:
        case = self.case
        return self.saved.run.experiment.scoring.shown_answer(case) if self.saved and case and case.expected else ""

    def adapt(self, params: GeneratorParams) -> GeneratorParams:
        """Returns the options for this pin's reply, as an experiment or the chat would change them."""
        return params_for(params, case) if (case := self.case) else params_to_answer(self.messages[-1], params)

    def request(self, params: GeneratorParams) -> Generate:
        if case := self.case:
            return request_for(params, case)
        return Generate(
            params=self.adapt(params), messages=self.messages, is_framed=self.is_framed, may_drop_turns=True
        )

    def result(self, reply: Reply) -> Result:
        """Returns a finished reply as a Result, with the verdict of its experiment's checks, if it has any."""
        result, parts = as_result(ReplyKey("", self.number, reply.seed), reply), reply.parts()
        return judged(self.saved.run, result, parts.calls, parts.is_cut, reports=False) if self.saved else result

    def is_right(self, result: Result) -> bool | None:
        """Returns the verdict that counts: the user's own on this answer in the experiment, or else the checks'."""
        overruled = self.saved.run.overruled.get(self.number, {}) if self.saved else {}
        return overruled.get(result.answer.strip(), result.passed)


def store_pin(as_json: str) -> TabFile:
    return store_text(as_json, "pin.json")


def store_prompt_pin(messages: Sequence[Message], is_framed: bool = False) -> TabFile:
    last = messages[-1]
    names = ", ".join(part.name for part in last.parts if isinstance(part, Picture | Document))
    record = PinRecord(
        title=" · ".join(filter(None, [names, last.text.strip()])) or last.content,
        messages=[MessageRecord.of(message, is_framed=is_framed) for message in messages],
        pictures={
            picture.digest: PinnedPicture(size=picture.size, data=base64.b64encode(picture.data).decode())
            for message in messages
            for picture in message.pictures
        },
    )
    return store_pin(record.model_dump_json())


def store_case_pin(saved: SavedExperiment, number: int) -> TabFile:
    title = saved.run.experiment.cases[number].prompt or f"Case {number + 1}"
    return store_pin(PinRecord(title=title, experiment=saved.key, case=number).model_dump_json())


def read_pin(file: TabFile, experiments: ExperimentStore) -> Pin:
    try:
        record = PinRecord.model_validate_json(file.path.read_bytes())
        pictures = {
            digest: Picture("", digest, one.size, base64.b64decode(one.data)) for digest, one in record.pictures.items()
        }
        messages = tuple(message.restore(pictures) for message in record.messages)
    except (OSError, ValueError, LookupError):
        problem = f"{file.path} is missing, damaged or from a newer version. Unpin it, and pin the prompt again."
        return Pin(file, "A pin that cannot be read", problem=problem)
    pin = Pin(file, record.title, messages, any(message.is_framed for message in record.messages))
    try:
        return replace(pin, saved=experiments.open(record.experiment), number=record.case) if record.experiment else pin
    except EngineError:
        return replace(pin, problem="This case's experiment has been deleted, or cannot be read. Unpin the case.")
