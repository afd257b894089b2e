"""The loop for beam search. The first row shows the leading beam, and is replaced as the lead changes."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from engine.core.events import Delta
from engine.core.recording import AnyEvent, Beams, PromptInfo, TokenScore
from engine.core.request import Interrupted
from engine.generation.decoding import Decoding
from engine.generation.sequence import TokenSequence
from engine.sampling.beams import BeamSearch, Hypothesis
from engine.sampling.distribution import penalised
from engine.text.tokenizer import Tokenizer


def search_beams(
    decoding: Decoding, rows: Sequence[TokenSequence], prompt: PromptInfo, tokenizer: Tokenizer
) -> Iterator[AnyEvent]:
    lead, start, recording = rows[0], decoding.start, decoding.request.recording
    params = lead.params

    def stops(token_ids: Sequence[int]) -> bool:
        return any(stop in tokenizer.decode(token_ids) for stop in params.stop)

    search = BeamSearch(params, len(prompt.ids), start, prompt.end_ids, stops)
    scores: dict[tuple[int, ...], TokenScore] = {}
    length, times = len(start), []
    with suppress(Interrupted):
        logits = [(yield from decoding.read_prompt(rows))] * len(search.open)
        while not lead.limit_at(length):
            before = [beam.token_ids for beam in search.open]
            search.step(
                [penalised(row, lead.sampler.history(ids), params) for ids, row in zip(before, logits, strict=True)]
            )
            times.append(time.perf_counter())
            if recording:
                for path in set(map(_path, search.open + search.ended)) - scores.keys():
                    source = logits[before.index(path[:-1])]
                    scores[path] = TokenScore.of(source, path[-1], length, 0, replace(recording, logits=False))
                yield Beams(tuple(search.open), tuple(search.ended))
            length += 1
            if not search.open or lead.limit_at(length):
                break
            leader = search.ranked(search.open)[0].token_ids
            yield Delta(text=tokenizer.decode(leader), token_ids=leader, replace=True)
            logits = yield from decoding.reader.follow([beam.token_ids for beam in search.open])

    # A constraint may leave fewer replies than were asked for.
    for row, beam in zip(rows, search.ranked(search.ended + search.open), strict=False):
        path, row.draw_times = _path(beam), times
        for size in range(len(start), len(path)) if recording else ():
            yield replace(scores[path[: size + 1]], row=row.index)
        yield Delta(row=row.index, text=row.take(path), token_ids=beam.token_ids, replace=True)
        yield from decoding.finish(row, row.reason_to_end() or "cancelled")


def _path(beam: Hypothesis) -> tuple[int, ...]:
    return beam.token_ids if beam.end_id is None else (*beam.token_ids, beam.end_id)
