"""Computes how likely a model is to give a case's expected answer."""

from typing import NamedTuple

from engine.core.options.framing import as_continuation
from engine.core.requests.request import Generate, Rescore
from engine.handle import ModelHandle
from engine.text.framing import apply_prompt_template


class ScoredAnswer(NamedTuple):
    """An expected answer and its log-probability. `token_ids` include the reply_start option's text, unscored."""

    text: str
    token_ids: tuple[int, ...]
    logprob: float


def score_expected_answer(model: ModelHandle, request: Generate, expected: str) -> ScoredAnswer:
    """Returns the log-probability that the reply is `expected`. Of several capitalisations, the likeliest counts."""
    params, answer, tokenizer = request.params, expected.strip(), model.tokenizer
    prompt = apply_prompt_template(request.messages[-1], "" if request.is_framed else params.prompt_template)
    before = params.reply_start or (prompt.text if params.raw else "")
    start = tuple(tokenizer.encode_text(params.reply_start))
    jobs = {}
    for spelling in dict.fromkeys([answer, answer[:1].upper() + answer[1:], answer.lower()]):
        text = as_continuation(before, spelling)
        ids = (*start, *(tokenizer.encode_mid_reply(text) if before else tokenizer.encode_text(text)))
        rescore = Rescore(
            params=params, messages=request.messages, is_framed=request.is_framed, reply=ids, owner=request.owner
        )
        jobs[text, ids] = model.submit(rescore)
    scored = [
        ScoredAnswer(text, ids, sum(job.result()[0].scores[at].logprob for at in range(len(start), len(ids))))
        for (text, ids), job in jobs.items()
    ]
    return max(scored, key=lambda one: one.logprob)
