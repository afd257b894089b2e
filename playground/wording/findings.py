"""Describes what an experiment will run and what it found, in the same words on the page and in the terminal."""

import json
from collections.abc import Sequence

from engine.core.parsing.typed_values import listed
from engine.core.requests.load_options import PROVIDER_TITLES
from engine.experiments.cases.case import Case
from engine.experiments.cases.reading import CaseSet
from engine.experiments.design import Experiment
from engine.experiments.fidelity import FidelityReport
from engine.experiments.ranking import HeldOut, Lead, VariantScore, baseline
from engine.experiments.run import Run, VariantBuild
from engine.experiments.search import split_cases
from engine.experiments.search_space import searched_options
from playground.wording.basics import count, duration, shorten


def describe_design(experiment: Experiment) -> str:
    parts = [f"{axis.setting} takes {listed(list(axis.values), 12)}" for axis in experiment.axes]
    if len(experiment.listed) > 1:
        parts.insert(0, f"{len(experiment.listed)} variants")
    if optimize := experiment.optimize:
        split, options = split_cases(experiment), searched_options(experiment)
        limits = [count(optimize.trials, "trial")] if optimize.trials else []
        limits += [duration(60 * optimize.minutes)] if optimize.minutes else []
        parts += [f"it chooses values for {listed(options, 12)}"] if options else []
        examples = f", takes examples from {len(split.examples)}" if split.examples else ""
        return (
            f"A search of up to {' or '.join(limits)}: {'; '.join(parts)}. The search scores its trials on "
            f"{count(len(split.scored), 'case')}{examples} and holds out {len(split.held_out)}."
        )
    return f"{'; '.join(parts)}." if parts else ""


def describe_estimate(replies: int, seconds: float | None) -> str:
    size = f"{replies:,} {'reply' if replies == 1 else 'replies'}"
    return f"{size}." if seconds is None else f"{size}: about {duration(seconds)} if all run to max_new_tokens."


def describe_scoring(experiment: Experiment) -> str:
    if not (check := experiment.check):
        return "No check is set, so a reply counts as good if it ends before the token limit and does not loop."
    if not experiment.own_check:
        return "A reply is right if it equals the expected answer, ignoring case, outer spaces and final punctuation."
    value = check.value if isinstance(check.value, str) else json.dumps(check.value, ensure_ascii=False)
    return f"A reply is right if it passes the check {check.kind} “{shorten(value, 80)}”."


def describe_cases(cases: CaseSet) -> str:
    text = f"{cases.source}: {count(len(cases.cases), 'case')}"
    if cases.columns != ("prompt",):
        text += f", from {listed([' then '.join(map(repr, layout)) for layout in cases.layouts], 3)}"
    if pictures := sum(any(message.pictures for message in case.messages) for case in cases.cases):
        text += f", {pictures:,} with pictures"
    others = dict.fromkeys(repr(name) for case in cases.cases for name in case.columns)
    if others:
        text += f". Kept with the results, but not sent to the model: {listed(list(others))}"
    return f"{text}."


def describe_case(case: Case, length: int) -> str:
    """Returns a one-line preview of an experiment's test case, with each message cut to `length` characters."""
    turns = [(message.role, message.text) for message in case.messages] + [("then", text) for text in case.follow_ups]
    shown = []
    for role, text in turns:
        line = shorten(text.replace("\n", " ↵ "), length)
        shown.append(f"{role}: “{line}”" if len(turns) > 1 else f"“{line}”")
    return " ".join(shown if len(shown) <= 5 else [*shown[:2], f"({len(shown) - 4} more)", *shown[-2:]])


def describe_build(build: VariantBuild) -> str:
    precision = f", {build.precision}," if build.precision else ""
    return f"{build.model}{precision} on {PROVIDER_TITLES[build.provider]}"


def ties_with_best(best: VariantScore, other: VariantScore, rivals: int) -> bool:
    return not Lead.of(best.case_scores, other.case_scores).is_significant(rivals)


def describe_lead(ranking: Sequence[VariantScore]) -> str:
    """Says whether an experiment's best variant wins significantly. Returns "" if fewer than two have a score."""
    scored = [one for one in ranking if one.total]
    if len(scored) < 2:
        return ""
    best, *others = scored
    lead = Lead.of(best.case_scores, others[0].case_scores)
    unit = "case" if len(best.experiment.cases) > 1 else "seed"
    if best.score == others[-1].score:
        return "All variants score the same."
    tied = sum(ties_with_best(best, other, len(others)) for other in others)
    rivals = f"{tied} of the {len(others)} others" if len(others) > 1 else "the other variant"
    subject = f"The lead of “{best.variant.name}”"
    record = f"Against the runner-up it did better on {count(lead.wins, unit)} and worse on {lead.losses}."
    if not tied:
        return f"{subject} is more than noise. {record}"
    return f"{subject} is within the noise: {rivals} may be as good. {record} Add more {unit}s to find out."


def describe_baseline(run: Run) -> str:
    found = baseline(run.experiment, run.scored_cases)
    return f"Always answering “{shorten(found.answer, 40)}” would score {found.score:.0%}." if found else ""


def describe_held_out(found: HeldOut) -> str:
    """Says whether the best settings that a search found are a real gain on the held-out test cases, with scores."""
    start, best, majority = found.start, found.best, found.baseline
    cases = count(len(best.case_scores), "case")
    if best.variant.key == start.variant.key:
        return f"No real gain: no trial beat the starting settings ({start.score or 0:.0%} on the held-out cases)."
    figures = (
        f"On {cases} that the search never saw, the winner scores {best.score or 0:.0%} "
        f"and the starting settings {start.score or 0:.0%}."
    )
    if majority:
        figures += f" Always answering “{shorten(majority.answer, 40)}” scores {majority.score:.0%}."
    if found.is_real_gain:
        return f"A real gain. {figures}"
    lead = found.over_start
    if lead.is_significant():
        return f"No real gain. {figures} The winner is not clearly better than always giving that answer."
    record = f"The winner beat the starting settings on {count(lead.wins, 'case')} and lost on {lead.losses}"
    meaning = ", which is within the noise. Add more cases to find out" if lead.wins > lead.losses else ""
    return f"No real gain. {figures} {record}{meaning}."


def describe_fidelity(report: FidelityReport) -> str:
    return (
        f"{len(report.changed):,} of {count(len(report.pairs), 'answer')} changed. "
        f"Over {count(len(report.drifts), 'token')}, the mean KL is {report.mean_kl:.4f} "
        f"and the top token agrees on {report.top_token_agreement:.1%}."
    )
