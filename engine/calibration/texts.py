"""Has a model write the texts that it is calibrated on: replies to the user's cases, and general text."""

import itertools
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib.resources import files

import yaml

from engine.calibration.conversion import MAX_TOKENS, MAX_TOKENS_OF_A_TEXT, SampleTexts
from engine.calibration.trace import SampleTokens
from engine.core.errors import InputError
from engine.core.options.params import GeneratorParams
from engine.core.requests.arguments import make_request
from engine.core.requests.events import Progress
from engine.core.requests.request import Generate
from engine.evaluation.cases.case import Case
from engine.experiments.design import request_for
from engine.experiments.replies import RunContext
from engine.generation.admission import MAX_BATCH
from engine.handle import ModelHandle

_REPLY_TOKENS = 256
# Cases get at most half of the tokens. Fitted to them alone, the weights would be wrong for whatever they do not show.
_MAX_CASE_TOKENS, _MAX_CASES = MAX_TOKENS // 2, 256


def write_texts(model: ModelHandle, cases: Sequence[Case], params: GeneratorParams, context: RunContext) -> SampleTexts:
    """Takes cases at random until there are enough. Their replies follow `params`, and their answers are unused."""
    began = time.monotonic()

    def report(done: int) -> None:
        done = min(done, MAX_TOKENS * 99 // 100)  # The last batch goes on past the limit.
        left = (time.monotonic() - began) * (MAX_TOKENS - done) / done if 0.05 < done / MAX_TOKENS < 0.98 else 0
        progress = Progress(phase="calibrating", done=done, total=MAX_TOKENS, seconds_left=left)
        context.report_or_stop(replace(progress, detail="1 of 3, the model writes sample text"))

    reply_tokens = min(params.max_new_tokens, _REPLY_TOKENS)
    params = params.replace(max_new_tokens=reply_tokens, num_samples=1, num_beams=1, num_return_sequences=1)
    chosen = random.Random(0).sample(cases, min(len(cases), _MAX_CASES))
    asked = (request_for(params.replace(random_seed=at), case) for at, case in enumerate(chosen))
    try:
        own = _written(model, asked, _MAX_CASE_TOKENS, context, report)
    except InputError as error:
        raise InputError(f"A case cannot be run. {error}") from None
    so_far = len(own.ids)
    general = _written(model, _general_requests(), MAX_TOKENS - so_far, context, lambda done: report(so_far + done))
    # The two kinds are spread evenly, so that the first few texts stand for all.
    spread = [(at / len(part.texts), part, text) for part in (own, general) for at, text in enumerate(part.texts)]
    ids = [[part.ids[place] for place in text] for _, part, text in sorted(spread, key=lambda one: one[0])]
    return SampleTexts(ids, context.title if cases else "", len(own.texts))


def _general_requests() -> Iterator[Generate]:
    prompts = yaml.safe_load((files(__package__) / "prompts.yaml").read_bytes())
    params = GeneratorParams("model-default", do_sample=True, temperature=1, top_k=50, top_p=1, repetition_penalty=1)
    pairs = list(zip(prompts["requests"], prompts["openings"], strict=True))
    # A model that writes briefly is asked everything twice.
    for seed, (request, opening) in enumerate(2 * pairs):
        seeded = params.replace(max_new_tokens=_REPLY_TOKENS, random_seed=seed)
        yield make_request(request, seeded)
        yield make_request(opening, seeded.replace(min_length=_REPLY_TOKENS // 2), raw=True)


def _written(
    model: ModelHandle, requests: Iterator[Generate], limit: int, context: RunContext, report: Callable[[int], None]
) -> SampleTokens:
    """Runs `requests`, a batch at a time, until their prompts and replies have `limit` tokens."""
    texts, tokens = list[list[int]](), SampleTokens((), limit)
    while len(tokens.ids) < limit and (batch := list(itertools.islice(requests, MAX_BATCH))):
        with ExitStack() as stack:
            jobs = []
            for request in batch:
                jobs.append(model.submit(replace(request, owner=context.owner, check_memory=context.check_memory)))
                stack.callback(jobs[-1].cancel)
            while unread := [job for job in jobs if not job.is_read]:
                report(len(tokens.ids) + sum(len(job.replies[0].token_ids) for job in jobs))
                unread[0].wait(0.1)
                for job in unread:
                    list(job.poll())  # Reading a job's events updates its reply.
            texts += [[*job.validated.prompt.ids.tolist(), *job.replies[0].token_ids] for job in jobs]
        tokens = SampleTokens(texts, limit, MAX_TOKENS_OF_A_TEXT)
    return tokens
