"""What the benchmarks share: models, the fixed passage, and our side as the page runs it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from engine import Delta, GeneratorParams
from engine.convert.target import Target
from engine.core.events import ignore_progress
from engine.core.presets import load_preset
from engine.core.request import LoadOptions, Request
from engine.model import make_request
from engine.runtime.machine import default_threads
from engine.sources.locate import find_model, prepare
from engine.sources.variants import SIDE_FILES
from engine.text.tokenizer import Tokenizer
from engine.worker.client import WorkerClient
from playground.state.backend import Backend
from playground.state.conversation import Conversation
from playground.state.recorder import PAGE_RECORDING, Recorder
from playground.state.reply import Reply
from run import ROOT

THREADS = default_threads()
PASSAGE = (ROOT / "tests" / "fixtures" / "passage.txt").read_text(encoding="utf-8")


def original(repo: str) -> Path:
    found = find_model(repo, "cpu")
    found.source.fetch(found.present(*SIDE_FILES, "model.safetensors"), ignore_progress)
    return found.folder


def converted(repo: str, precision: str = "int8") -> Path:
    return prepare(find_model(repo, "cpu"), Target(precision), ignore_progress).path


def passage_ids(folder: Path) -> list[int]:
    return Tokenizer(folder / "tokenizer.json").encode_text(PASSAGE)[:512]


@contextmanager
def our_worker(folder: Path) -> Iterator[Backend]:
    with WorkerClient() as client:
        opening = client.open(LoadOptions(str(folder), "cpu", THREADS))
        opening.ended.wait()
        if opening.error:
            raise opening.error
        yield Backend(client, load_preset("balanced"))


def token_times(backend: Backend, request: Request, *, recorded: bool = True) -> list[float]:
    """The seconds after which each token arrives from the worker, with its logits kept as on the page."""
    recorder, began, times = Recorder(backend, [Reply(0)]), time.perf_counter(), []
    recorder.request = replace(request, recording=PAGE_RECORDING if recorded else None)
    for event in backend.client.submit(recorder.request):
        recorder(event)
        if isinstance(event, Delta) and event.token_ids:
            times.append(time.perf_counter() - began)
    return times


def forget_prompt(backend: Backend) -> None:
    """So that the next one is read cold."""
    list(backend.client.submit(make_request([7, 7], GeneratorParams("precise", max_new_tokens=1))))


def rate(times: Sequence[float]) -> float:
    return (len(times) - 1) / (times[-1] - times[0])


def long_chat(turns: int) -> Conversation:
    """Each turn has about 25 tokens of message and 475 of reply, from the passage."""
    conversation, sentences = Conversation(), PASSAGE.split(". ")
    for number in range(turns):
        reply = Reply(0, PASSAGE[number % 50 :][:2150], running=False)
        conversation.visit(conversation.add(conversation.last, sentences[number % len(sentences)][:110], (), reply))
    return conversation
