"""Sums up a set of samples, and finds where two samples differ."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from engine.core.tokens import common_prefix_length
from engine.experiments.results import ReplyKey, measure_value
from playground.board.samples import Sample

RIGHT, LOOPS, VARIETY, LIKELIHOOD = "Right", "Loop rate", "Variety", "Likelihood"
MEANINGS = {
    RIGHT: "The share of the samples that pass their case's check",
    LOOPS: "The share of the samples that repeat themselves",
    VARIETY: "How much the samples of one prompt differ from each other, by their pairs of tokens",
    LIKELIHOOD: "The probability that the model gave a typical token. It falls as the text turns to nonsense",
}
_WORD_END, _WORD_START = re.compile(r"\w{0,20}\Z"), re.compile(r"\w{0,20}")


def figures(samples: Sequence[Sample | None]) -> dict[str, float]:
    """Returns each share that applies to these samples. It is empty until all are done, as the short ones end first."""
    if not all(sample and sample.is_done for sample in samples):
        return {}
    done = [(sample, sample.result) for sample in samples if sample and sample.result]
    pins = list(dict.fromkeys(sample.pin for sample, _ in done))
    results = [replace(result, place=ReplyKey("", pins.index(sample.pin), 0)) for sample, result in done]
    verdicts = [verdict for sample, _ in done if (verdict := sample.is_right) is not None]
    # A label has its own probability, among the labels. That of its tokens would only contradict it.
    free = [(sample, result) for sample, result in done if not (sample.reply.params and sample.reply.params.labels)]
    logprobs = [result.mean_logprob for sample, result in free if sample.reply.scores]
    values = {
        RIGHT: fmean(verdicts) if verdicts else None,
        LOOPS: measure_value("loop_rate", [result for _, result in done]),
        VARIETY: measure_value("variety", results),
        LIKELIHOOD: math.exp(fmean(logprobs)) if logprobs else None,
    }
    return {name: value for name, value in values.items() if value is not None}


def split_at_difference(text: str, other: str) -> tuple[str, str, str]:
    """Splits `text` into the words that it shares with the start of `other`, those that differ, and the shared end."""
    start = common_prefix_length(text, other)
    end = len(text) - common_prefix_length(text[start:][::-1], other[start:][::-1])
    if start < end and not any(map(str.isalnum, text[end:])):  # A shared full stop is not worth a mark of its own.
        end = len(text)
    if start < end:
        before, after = _WORD_END.search(text[:start]), _WORD_START.match(text, end)
        start = before.start() if before and text[start].isalnum() else start
        end = after.end() if after and text[end - 1].isalnum() else end
    return text[:start], text[start:end], text[end:]
