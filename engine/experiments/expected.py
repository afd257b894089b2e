"""What a model makes of the answer that it should have given."""

from typing import NamedTuple

from engine.core.options.framing import go_on
from engine.core.requests.request import Generate, Rescore
from engine.handle import ModelHandle
from engine.text.framing import framed


class Expectation(NamedTuple):
    """`token_ids` are the whole reply's, with its given start. `logprob` is that of the answer alone."""

    text: str
    token_ids: tuple[int, ...]
    logprob: float


def expectation(model: ModelHandle, request: Generate, expected: str) -> Expectation:
    """In the spelling that the model finds likeliest, since the check forgives case and outer space."""
    params, answer, tokenizer = request.params, expected.strip(), model.tokenizer
    asked = framed(request.messages[-1], "" if request.is_framed else params.prompt_template)
    before = params.reply_start or asked.text * params.raw
    start = tuple(tokenizer.encode_text(params.reply_start))
    jobs = {}
    for spelling in dict.fromkeys([answer, answer[:1].upper() + answer[1:], answer.lower()]):
        text = go_on(before, spelling)
        ids = (*start, *(tokenizer.encode_inside(text) if before else tokenizer.encode_text(text)))
        rescore = Rescore(
            params=params, messages=request.messages, is_framed=request.is_framed, reply=ids, owner=request.owner
        )
        jobs[text, ids] = model.submit(rescore)
    found = [
        Expectation(text, ids, sum(job.result()[0].scores[at].logprob for at in range(len(start), len(ids))))
        for (text, ids), job in jobs.items()
    ]
    return max(found, key=lambda one: one.logprob)
