"""The candidates at one token, and the hypotheses of a beam search."""

from html import escape

from engine import GeneratorParams
from engine.core import Beams, Hypothesis
from engine.tuning import Candidate, Choice, Tokenizer
from playground.views.tokens import token_name
from playground.wording import count, percent

_BEAMS_SHOWN = 8
_BEAM_CHARACTERS = 70


def candidate_chart(choice: Choice, position: int, written: int, tokenizer: Tokenizer) -> str:
    rows = "".join(_candidate(candidate, choice, position, written, tokenizer) for candidate in choice.candidates)
    survive = "survives" if choice.survivors == 1 else "survive"
    return (
        f'<div class="pg-chart-head"><strong>Token {position + 1}</strong>'
        f"<span><b>{choice.survivors:,}</b> of {choice.vocabulary:,} {survive}</span>"
        f"<span><b>{percent(choice.mass_removed)}</b> of the probability removed</span>"
        f"<span>end token {percent(choice.end_probability)}</span></div>"
        '<div class="pg-candidate pg-columns"><span>Click one to branch</span>'
        '<span><i class="raw"></i> raw <i class="final"></i> final</span>'
        f"<span>raw</span><span>final</span><span></span></div>{rows}"
    )


def _candidate(candidate: Candidate, choice: Choice, position: int, written: int, tokenizer: Tokenizer) -> str:
    token_id, remarks = candidate.token_id, []
    if candidate.cut_by:
        remarks.append(f"cut by {candidate.cut_by}")
    if token_id == written:
        remarks.append("<b>in the reply</b>")
    elif token_id == choice.drawn:
        remarks.append('<b class="now">would be drawn now</b>')
    bars = "".join(f'<i class="{kind}" style="width:{getattr(candidate, kind):.1%}"></i>' for kind in ("raw", "final"))
    return (
        f'<button type="button" class="pg-candidate{" cut" * bool(candidate.cut_by)}" data-action="force" '
        f'data-subject="{position} {token_id}"><span>{token_name(token_id, tokenizer)}</span>'
        f'<span class="pg-bars">{bars}</span><span>{percent(candidate.raw)}</span>'
        f"<span>{'–' if candidate.cut_by else percent(candidate.final)}</span>"
        f"<span>{', '.join(remarks)}</span></button>"
    )


def beam_table(beams: Beams, prompt_length: int, params: GeneratorParams, tokenizer: Tokenizer) -> str:
    """Ranked by the length penalty of `params`, which need not be that of the search."""

    def score(beam: Hypothesis) -> float:
        return beam.score(prompt_length, params.length_penalty)

    rows, step = [], max((len(beam.token_ids) for beam in (*beams.open, *beams.ended)), default=0)
    for state, group in (("ended", beams.ended), ("open", beams.open)):
        for beam in sorted(group, key=score, reverse=True)[:_BEAMS_SHOWN]:
            text = " ".join(tokenizer.decode(beam.token_ids).split())
            tail = "…" * (len(text) > _BEAM_CHARACTERS) + text[-_BEAM_CHARACTERS:]
            rows.append(
                f'<tr class="{state}"><td>{state}</td><td title="{escape(text)}">{escape(tail)}</td>'
                f"<td>{len(beam.token_ids)}</td><td>{beam.logprob:.2f}</td><td><b>{score(beam):.4g}</b></td></tr>"
            )
    return (
        f'<table class="pg-beams"><tr><th></th><th>Beams after {count(step, "token")}, ranked with length_penalty '
        f"{params.length_penalty:g}</th><th>tokens</th><th>log p</th><th>score</th></tr>{''.join(rows)}</table>"
    )


def outline(position: int, kind: str) -> str:
    """Marks tokens of the strip from outside, so that a slider need not draw the strip again."""
    token = f'#bench-reply [data-at="{position}"]'
    if kind == "picked":
        return f'<style data-picked="{position}">{token} {{ outline: 2px solid var(--pg-accent); }}</style>'
    return f"<style>{token} {{ border-left: 3px solid var(--pg-bad); }} {token} ~ [data-at] {{ opacity: 0.5; }}</style>"
