"""Describes what an experiment will run and what it found, in the same words on the page and in the terminal."""

from collections.abc import Sequence

from engine import GeneratorParams
from engine.core.options.table import OPTIONS
from engine.core.parsing.typed_values import listed
from engine.core.requests.load_options import PROVIDER_TITLES
from engine.evaluation.cases.case import Case
from engine.evaluation.cases.pictures import picture_columns
from engine.evaluation.cases.reading import CaseSet
from engine.evaluation.scoring import Scoring
from engine.experiments.axes import value_name
from engine.experiments.comparison import Comparison
from engine.experiments.design import SET_BY_SEEDS, Experiment
from engine.experiments.estimate import search_replies
from engine.experiments.fidelity import FidelityReport
from engine.experiments.ranking import (
    Baseline,
    Basis,
    HeldOut,
    Lead,
    VariantScore,
    baseline,
    bases_of,
    variant_scores,
    wilson_interval,
)
from engine.experiments.run import Run, VariantBuild
from engine.experiments.search_space import searched_options
from engine.experiments.split import split_cases
from engine.experiments.untold_task import TOLD_THE_TASK
from engine.experiments.voting import agreement
from playground.wording.basics import count, duration, shorten
from playground.wording.teaching import describe_missed_labels, describe_training_gain, describe_word_counts

# With fewer held-out cases, not even winning them all is significant.
_FEWEST_CASES_FOR_A_GAIN = 6
_ONLY_ENDINGS = " The score says only that replies end without a loop, and not that they are good."


def describe_design(experiment: Experiment) -> str:
    if [variant.name for variant in experiment.listed[1:]] == [TOLD_THE_TASK]:
        return "Your settings do not tell the model its task, so Run also tries a variant that does."
    parts = [f"{axis.setting} takes {listed(list(axis.values), 12)}" for axis in experiment.axes]
    if len(experiment.listed) > 1:
        parts.insert(0, f"{len(experiment.listed)} variants")
    if optimize := experiment.optimize:
        split, options = split_cases(experiment), searched_options(experiment)
        limits = [count(optimize.trials, "trial")] if optimize.trials else []
        limits += [duration(60 * optimize.minutes)] if optimize.minutes else []
        parts += [f"it chooses values for {listed(options, 12)}"] if options else []
        parts += ["it also trains the model"] if optimize.train else []
        examples = f", has {len(split.examples):,} more to learn from" if split.examples else ""
        held = f"{len(split.held_out):,}" + (", your test cases" if experiment.test_count else "")
        return (
            f"A search of up to {' or '.join(limits)}: {'; '.join(parts)}. The search scores its trials on "
            f"{count(len(split.scored), 'case')}{examples} and holds out {held}."
        )
    return f"{'; '.join(parts)}." if parts else ""


def describe_estimate(experiment: Experiment, seconds: float | None) -> str:
    if experiment.optimize:
        replies = search_replies(experiment)
        limits = [*([f"{replies:,} replies"] if replies else []), *([duration(seconds)] if seconds else [])]
        training = " The training comes after that." if experiment.optimize.train else ""
        return f"A search takes at most {' or '.join(limits)}, and often far less.{training}" if limits else ""
    size = f"{experiment.size:,} {'reply' if experiment.size == 1 else 'replies'}"
    return f"{size}." if seconds is None else f"{size}: about {duration(seconds)} if all run to their limit."


def describe_rule(scoring: Scoring) -> str:
    if not scoring.checks:
        why = "the answers are too long for a reply to equal them" if scoring.task.cases else "there are no answers"
        return f"The replies are not rated, since {why}. Add a check, or rate pairs of replies."
    return f"A reply is right if it {scoring.rule}."


def describe_scoring(run: Run, basis: Basis | None = None) -> str:
    """Says what the scores mean."""
    basis, experiment = basis or bases_of(run)[0], run.experiment
    if basis != "checks":
        voter = "your votes" if basis == "votes" else "the judge's votes"
        return f"A score is the share of its pairs that a variant wins by {voter}. A tie counts as a half."
    marked = [number for number in run.overruled if not experiment.is_copy[number]]
    overruled = sum(one.overruled is not None for variant in run.variants for one in run.results_of(variant, marked))
    sentences = [describe_rule(experiment.scoring)]
    if overruled and not experiment.scoring.checks:
        sentences = ["Only the replies that you marked are rated."]
    elif overruled:
        sentences.append(f"You overruled {count(overruled, 'verdict')}.")
    settings = [experiment.params(variant) for variant in run.variants]
    if experiment.scoring.checks and any(params.reply_start for params in settings):
        sentences.append("A start that reply_start gives is allowed before the answer.")
    if any(params.example_pool for params in settings):
        sentences.append("A case that is in the pool of examples is never shown as its own example.")
    if run.split and run.split.examples:
        sentences.append(f"Not scored, but kept to learn from: {count(len(run.split.examples), 'case')}.")
    if copies := int(experiment.is_copy.sum()):
        sentences.append(f"Copies of a case count once, which leaves {count(len(experiment.cases) - copies, 'case')}.")
    return " ".join(sentences)


def describe_settings(params: GeneratorParams) -> str:
    """Names a preset and the options that were changed from it."""
    changed = [name for name in OPTIONS if params.origin(name) == "override" and name not in SET_BY_SEEDS]
    changes = [f"{name} {value_name(params.values[name])}".strip() for name in changed]
    return f"the preset {params.preset.name}" + (f", with {listed(changes)}" if changes else "")


def describe_score(scored: VariantScore | None) -> str:
    if scored is None or scored.score is None:
        return "not rated" if scored and scored.done else "no score yet"
    is_about_endings = scored.basis == "checks" and _scores_only_endings(scored.experiment)
    how = {"checks": " held out" if scored.run.split else "", "votes": " by votes", "judge": " by a judge"}
    return f"{scored.score:.0%} of {scored.total:,}{how[scored.basis]}" + (
        " end without a loop" if is_about_endings else ""
    )


def describe_parts(scored: VariantScore) -> str:
    parts = [f"{name} {right / total:.0%} ({right} of {total})" for name, (right, total) in scored.parts.items()]
    return f"Right in “{scored.variant.name}”: {', '.join(parts)}." if parts else ""


def describe_cases(cases: CaseSet, *, has_results: bool = True) -> str:
    text = f"{cases.source}: {count(len(cases.cases), 'case')}"
    if cases.columns != ("prompt",):
        text += f", from {listed([' then '.join(map(repr, layout)) for layout in cases.layouts], 3)}"
    if with_pictures := [case for case in cases.cases if case.has_pictures]:
        text += f", {len(with_pictures):,} with pictures"
    if with_tools := [case.tools_column for case in cases.cases if case.tools_column]:
        text += f", {len(with_tools):,} with their own tools"
    sent = {*with_tools, *(name for case in with_pictures for name in picture_columns(case.columns))}
    if others := dict.fromkeys(repr(name) for case in cases.cases for name in case.columns if name not in sent):
        start = "Kept with the results, but not" if has_results else "Not"
        text += f". {start} sent to the model: {listed(list(others))}"
    return f"{text}."


def describe_task(experiment: Experiment) -> str:
    answers = list(map(repr, experiment.task.answer_columns))
    return f"The task is {experiment.task.name}" + (f", with the answers in {listed(answers)}." if answers else ".")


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


def ties_with_best(best: VariantScore, other: VariantScore) -> bool:
    return not Lead.of(best.case_scores, other.case_scores).is_significant


def describe_lead(ranking: Sequence[VariantScore]) -> str:
    """Says whether an experiment's best variant wins significantly. Returns "" if fewer than two have a score."""
    scored = [one for one in ranking if one.total]
    if any(one.not_run and not one.run.ending for one in scored):
        return "The experiment is unfinished. Replies that have not run yet count as wrong."
    if len(scored) < 2:
        return ""
    best, *others = scored
    if best.score == others[-1].score:
        return "All variants score the same."
    if level := [f"“{one.variant.name}”" for one in others if one.score == best.score]:
        return f"{listed([f'“{best.variant.name}”', *level], 4)} share the best score."
    lead = Lead.of(best.case_scores, others[0].case_scores)
    unit = "case" if len(best.experiment.cases) > 1 else "seed"
    tied = sum(ties_with_best(best, other) for other in others)
    rivals = f"{tied} of the {len(others)} others" if len(others) > 1 else "the other variant"
    subject = f"The lead of “{best.variant.name}”"
    record = f"The leader beat “{others[0].variant.name}” on {count(lead.wins, unit)} and lost on {lead.losses}."
    if not tied:
        return f"{subject} is more than noise. {record}"
    return f"{subject} is within the noise: {rivals} may be as good. {record} Add more {unit}s to find out."


def describe_comparison(found: Comparison) -> str:
    """Says how a run differs from the one that it is compared with."""
    if not found.shared:
        return "The two runs have no scored case in common."
    record = f"Of {count(found.shared, 'shared case')}, {len(found.better)} got better and {len(found.worse)} worse"
    meaning = f", which is {_against_noise(found.lead)}" if any(found.lead) else ""
    others = f" Scored in only one of the runs: {count(found.unmatched, 'case')}." if found.unmatched else ""
    return f"{record}{meaning}.{others}"


def _against_noise(lead: Lead) -> str:
    """Says whether a difference in either direction is significant."""
    return "more than noise" if Lead(max(lead), min(lead)).is_significant else "within the noise"


def describe_judge(run: Run) -> str:
    if not (run.judge and (found := agreement(run)).judged):
        return ""
    steady = f"The judge picked the same reply in both orders on {found.consistent} of {count(found.judged, 'pair')}."
    if not found.shared:
        return f"{steady} The others count as ties. Rate some pairs yourself to see how often it agrees with you."
    low, high = wilson_interval(found.agreed / found.shared, found.shared)
    return (
        f"{steady} The others count as ties. It agrees with {found.agreed} of your {count(found.shared, 'vote')} "
        f"for one reply ({low:.0%} to {high:.0%})."
    )


def describe_baseline(run: Run) -> str:
    found = None if run.winner else baseline(run.experiment, run.scored_cases)  # A search's verdict has its own.
    return f"{_always(found)} would score {found.score:.0%}." if found else ""


def _always(majority: Baseline) -> str:
    return f"Always answering “{shorten(majority.answer, 40)}”" if majority.answer else "Never calling a tool"


def describe_held_out(found: HeldOut) -> str:
    """Says whether the best settings that a search found are a real gain on the held-out test cases, with scores."""
    sentences = (_describe_gain, describe_missed_labels, describe_training_gain, describe_word_counts)
    verdict = " ".join(filter(None, (describe(found) for describe in sentences)))
    return verdict + (_ONLY_ENDINGS if _scores_only_endings(found.best.experiment) else "")


def _scores_only_endings(experiment: Experiment) -> bool:
    return [check.kind for check in experiment.scoring.checks] == ["ends"]


def _describe_gain(found: HeldOut) -> str:
    start, best, majority = found.start, found.best, found.baseline
    cases = count(len(best.case_scores), "case")
    if best.variant.key == start.variant.key:
        is_perfect = start.run.trials[0].score == 1
        why = (
            "the starting settings passed every case that the search scores"
            if is_perfect
            else "no trial that was tested beat the starting settings"
        )
        return f"No real gain: {why} ({start.score or 0:.0%} on the held-out cases)."
    figures = (
        f"On {cases} that the search did not learn from, the winner scores {best.score or 0:.0%} "
        f"and the starting settings {start.score or 0:.0%}."
    )
    if majority:
        figures += f" {_always(majority)} scores {majority.score:.0%}."
    if found.is_real_gain:
        return f"A real gain. {figures}"
    if len(best.case_scores) < _FEWEST_CASES_FOR_A_GAIN:
        return f"Too few cases to tell. {figures} Give 60 cases or more for a clear answer."
    lead = found.over_start
    if found.is_clear(lead):
        return f"No real gain. {figures} The winner is not clearly better than that."
    record = f"The winner beat the starting settings on {count(lead.wins, 'case')} and lost on {lead.losses}"
    meaning = ", which is within the noise. Add more cases to find out" if lead.wins > lead.losses else ""
    return f"No real gain. {figures} {record}{meaning}."


def describe_fidelity(report: FidelityReport, run: Run) -> str:
    """Leads with each build's score, if the cases are scored."""
    first, second = variant_scores(run, "checks")
    scores = ""
    if first.score is not None and second.score is not None:
        lead = Lead.of(first.case_scores, second.case_scores)
        meaning = f" The difference is {_against_noise(lead)}." if any(lead) else ""
        if (majority := baseline(run.experiment)) and max(first.score, second.score) <= majority.score < 1:
            meaning = (
                f" {_always(majority)} would score {majority.score:.0%}, so these scores say nothing about the builds. "
                "Compare them under better settings, such as the winner of a search."
            )
        each = (f"{one.variant.name} scores {one.score:.0%} ({one.passed} of {one.total})" for one in (first, second))
        scores = f"{', and '.join(each)}.{meaning} "
    return (
        f"{scores}{len(report.changed):,} of {count(len(report.pairs), 'answer')} changed. "
        f"Over {count(len(report.drifts), 'token')}, the mean KL is {report.mean_kl:.4f} "
        f"and the top token agrees on {report.top_token_agreement:.1%}."
    )
