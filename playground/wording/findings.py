"""What an experiment will run and what it found, in the same words on the page and in the terminal."""

import json
from collections.abc import Sequence
from typing import Any

from engine.core.parsing.typed_values import listed
from engine.core.requests.load_options import PROVIDER_TITLES
from engine.experiments.axes import value_name
from engine.experiments.cases.case import Case
from engine.experiments.cases.reading import CaseSet
from engine.experiments.design import Experiment, Variant
from engine.experiments.fidelity import FidelityReport
from engine.experiments.ranking import HeldOut, Lead, VariantScore, baseline
from engine.experiments.run import Build, Run
from engine.experiments.search import split_cases
from engine.experiments.search_space import searched_options
from playground.wording.basics import count, duration, shorten


def describe_design(experiment: Experiment) -> str:
    parts = [f"{axis.setting} takes {listed(list(axis.values), 12)}" for axis in experiment.axes]
    if experiment.listed[1:]:
        parts.insert(0, f"{len(experiment.listed)} variants")
    if optimize := experiment.optimize:
        split, options = split_cases(experiment), searched_options(experiment)
        limits = [count(optimize.trials, "trial")] if optimize.trials else []
        limits += [duration(60 * optimize.minutes)] if optimize.minutes else []
        parts += [f"it makes up {listed(options, 12)}"] if options else []
        lent = f", takes examples from {len(split.examples)}" * bool(split.examples)
        return (
            f"A search of up to {' or '.join(limits)}: {'; '.join(parts)}. It is scored on "
            f"{count(len(split.scored), 'case')}{lent} and holds out {len(split.held_out)}."
        )
    return f"{'; '.join(parts)}." if parts else ""


def describe_estimate(replies: int, seconds: float | None) -> str:
    size = f"{replies:,} {'reply' if replies == 1 else 'replies'}"
    return f"{size}." if seconds is None else f"{size}: about {duration(seconds)} if all run to max_new_tokens."


def describe_aim(experiment: Experiment) -> str:
    """What makes a reply count as good."""
    if not (check := experiment.check):
        return "With no check, a reply is good if it ends by itself and does not loop."
    if not experiment.own_check:
        return "A reply is right if it equals the expected answer, but for case, outer space and closing punctuation."
    given = check.given if isinstance(check.given, str) else json.dumps(check.given, ensure_ascii=False)
    return f"A reply is right if it passes the check {check.kind} “{shorten(given, 80)}”."


def describe_cases(cases: CaseSet) -> str:
    text = f"{cases.source}: {count(len(cases.cases), 'case')}"
    if cases.columns != ("prompt",):
        text += f", from {listed([' then '.join(map(repr, layout)) for layout in cases.layouts], 3)}"
    if pictures := sum(any(message.pictures for message in case.messages) for case in cases.cases):
        text += f", {pictures:,} with pictures"
    others = dict.fromkeys(repr(name) for case in cases.cases for name in case.columns)
    return f"{text}. Kept with the results, and not sent: {listed(list(others))}." if others else f"{text}."


def describe_case(case: Case, length: int) -> str:
    """Each message in at most `length` characters."""
    turns = [(message.role, message.text) for message in case.messages] + [("then", text) for text in case.follow_ups]
    shown = [
        f"{role}: " * bool(turns[1:]) + f"“{shorten(text.replace(chr(10), ' ↵ '), length)}”" for role, text in turns
    ]
    return " ".join(shown if len(shown) <= 5 else [*shown[:2], f"({len(shown) - 4} more)", *shown[-2:]])


def describe_build(build: Build) -> str:
    return f"{build.model}{f', {build.precision},' * bool(build.precision)} on {PROVIDER_TITLES[build.provider]}"


def unnamed_settings(variant: Variant) -> dict[str, Any]:
    """Those that its name does not spell out."""
    spelled = variant.name.split(", ")
    return {name: value for name, value in variant.settings.items() if f"{name} {value_name(value)}" not in spelled}


def ties_with_best(best: VariantScore, other: VariantScore, rivals: int) -> bool:
    return not Lead.of(best.marks, other.marks).is_real(rivals)


def describe_lead(ranking: Sequence[VariantScore]) -> str:
    if not (scored := [one for one in ranking if one.total])[1:]:
        return ""
    best, *others = scored
    lead, unit = Lead.of(best.marks, others[0].marks), "case" if best.experiment.cases[1:] else "seed"
    if best.score == others[-1].score:
        return "All variants score the same."
    tied = sum(ties_with_best(best, other, len(others)) for other in others)
    rivals = f"{tied} of the {len(others)} others" if others[1:] else "the other"
    record = f"it did better on {count(lead.wins, unit)} and worse on {lead.losses}"
    if not tied:
        return f"The lead of “{best.variant.name}” is more than noise. Against the next one {record}."
    return (
        f"The lead of “{best.variant.name}” is within the noise: {rivals} may be as good. "
        f"Against the next one {record}. More {unit}s would tell."
    )


def describe_baseline(run: Run) -> str:
    found = baseline(run.experiment, run.scored_cases)
    return f"Always answering “{shorten(found.answer, 40)}” would score {found.score:.0%}." if found else ""


def describe_held_out(found: HeldOut) -> str:
    start, best, usual = found.start, found.best, found.baseline
    cases = count(len(best.marks), "case")
    if best.variant.key == start.variant.key:
        return f"No real gain: no trial beat the starting settings. Held out, they score {start.score or 0:.0%}."
    figures = (
        f"On {cases} that the search never saw, the winner scores {best.score or 0:.0%} "
        f"and the starting settings {start.score or 0:.0%}."
    )
    figures += f" Always answering “{shorten(usual.answer, 40)}” scores {usual.score:.0%}." if usual else ""
    if found.is_real_gain:
        return f"A real gain. {figures}"
    lead = found.over_start
    if lead.is_real():
        return f"No real gain. {figures} The winner is not clearly above that."
    return (
        f"No real gain. {figures} It did better on {lead.wins} and worse on {lead.losses}, "
        f"which is {'within the noise. More cases would tell.' if lead.wins > lead.losses else 'no lead.'}"
    )


def describe_fidelity(report: FidelityReport) -> str:
    return (
        f"{len(report.changed):,} of {count(len(report.pairs), 'answer')} changed. "
        f"Over {count(len(report.drifts), 'token')}, the mean KL is {report.mean_kl:.4f} "
        f"and the top token agrees on {report.top_token_agreement:.1%}."
    )
