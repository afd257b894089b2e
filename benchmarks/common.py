"""What the benchmarks share: models, fixed texts, and our engine set up as the page runs it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

from engine import Delta, GeneratorParams
from engine.convert.target import Target
from engine.core.options.presets import load_preset
from engine.core.requests.arguments import make_request
from engine.core.requests.events import ignore_progress
from engine.core.requests.load_options import LoadOptions
from engine.core.requests.reply import Reply
from engine.core.requests.request import Generate
from engine.generation.slots import MAX_IDLE_SLOTS
from engine.loading import model_on_disk
from engine.runtime.machine import default_threads
from engine.sources.locate import find_model
from engine.sources.shards import INDEX_NAME, weight_files
from engine.sources.variants import SIDE_FILES
from engine.text.tokenizer import Tokenizer
from playground.backend.shared import Backend
from playground.background.host import Host
from playground.chat.reply_task import PAGE_RECORDING, events_caching_logits
from playground.store.conversation import Conversation, UserMessage
from playground.web.session import Session, Sessions
from run import ROOT

# The published figures are of this model, whichever is the app's default.
TEXT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
THREADS = default_threads()
PASSAGE = (ROOT / "tests" / "fixtures" / "passage.txt").read_text(encoding="utf-8")
PROMPT = "Write a long story about a lighthouse keeper."


def original(repo: str) -> Path:
    """Downloads a model's safetensors files if needed, and returns their folder."""
    found = find_model(repo, "cpu")
    found.source.fetch(found.existing_files(*SIDE_FILES, INDEX_NAME), ignore_progress)
    found.source.fetch(found.existing_files(*weight_files(found.folder)), ignore_progress)
    return found.folder


def converted(repo: str, precision: str = "int8") -> Path:
    """Converts a model for the CPU if needed, and returns the converted folder."""
    return model_on_disk(find_model(repo, "cpu"), Target(precision), ignore_progress).path


def passage_ids(folder: Path) -> list[int]:
    return Tokenizer(folder / "tokenizer.json").encode_text(PASSAGE)[:512]


@contextmanager
def our_worker(folder: Path) -> Iterator[Backend]:
    """Yields a Backend with the model loaded in a worker process, on the CPU."""
    with Host() as host:
        opening = host.open(LoadOptions(str(folder), "cpu", THREADS))
        opening.ended.wait()
        if opening.error:
            raise opening.error
        yield Backend(host, load_preset("balanced"))


def new_tab(backend: Backend) -> Session:
    return Sessions(backend)[uuid4().hex]


def token_times(backend: Backend, request: Generate, *, recorded: bool = True) -> list[float]:
    """Returns the seconds from the request to each token's arrival. `recorded` caches the logits, as the page does."""
    began, times = time.perf_counter(), []
    job = backend.host.current().submit(replace(request, recording=PAGE_RECORDING if recorded else None))
    for event in events_caching_logits(job, backend.logit_cache):
        if isinstance(event, Delta) and event.token_ids:
            times.append(time.perf_counter() - began)
    return times


def evict_prompts(backend: Backend) -> None:
    """Evicts every prompt from the prefix cache, so that the next prompt is prefilled cold."""
    for token_id in range(100, 100 + MAX_IDLE_SLOTS):
        request = make_request([token_id, token_id], GeneratorParams("precise", max_new_tokens=1))
        backend.host.current().submit(request).result()


def tokens_per_second(times: Sequence[float]) -> float:
    return (len(times) - 1) / (times[-1] - times[0])


def long_chat(turns: int) -> Conversation:
    """Returns a chat whose turns each have a message of about 25 tokens and a reply of about 475."""
    conversation, sentences = Conversation(), PASSAGE.split(". ")
    for number in range(turns):
        reply = Reply(0, PASSAGE[number % 50 :][:2150], running=False)
        message = UserMessage.from_text(sentences[number % len(sentences)][:110])
        conversation.visit(conversation.add(conversation.last, message, reply))
    return conversation
