"""Looks for the best settings with Optuna, and tries the winner on cases that the search never saw."""

import itertools
import random
from collections import defaultdict
from collections.abc import Sequence

from engine.core.errors import InputError
from engine.core.options.params import conflict_in
from engine.core.requests.events import Progress
from engine.experiments.checks import as_label
from engine.experiments.design import BUILD_SETTINGS, Experiment, Variant
from engine.experiments.ranking import standing
from engine.experiments.replies import Caller, Replies
from engine.experiments.run import Ending, Run, Split, Trial
from engine.experiments.search_space import SearchSpace, searched_options
from engine.handle import ModelHandle

START = Variant("starting settings")
_FEWEST_CASES = 4
_HELD_OUT_SHARE = 1 / 3
# A trial is judged after each of so many parts of the cases, of at least so many cases.
_PARTS, _SMALLEST_PART = 4, 8
_RANDOM_TRIALS = 6
# After so many suggestions in a row that were tried already, there is nothing left to try.
_MOST_REPEATS = 60


def split_cases(experiment: Experiment) -> Split:
    """Each part has its share of each label, and cases with one prompt stay together."""
    optimize, check = experiment.optimize, experiment.check
    assert optimize
    if any(name in BUILD_SETTINGS for one in experiment.listed for name in one.settings) or any(
        axis.setting in BUILD_SETTINGS for axis in experiment.axes
    ):
        raise InputError("A search stays on one model, precision and provider. Compare those in a run of their own.")
    alike: dict[object, list[int]] = defaultdict(list)
    for number, case in enumerate(experiment.cases):
        if not (check and check.obstacle(case)):
            chat = tuple((as_label(message.text), message.pictures) for message in case.messages)
            alike[chat, case.follow_ups].append(number)
    if len(alike) < _FEWEST_CASES:
        raise InputError(
            f"A search needs at least {_FEWEST_CASES} different cases, to keep some back for testing its winner. "
            f"There {'is' if len(alike) == 1 else 'are'} {len(alike)}; 60 or more give a clear answer."
        )
    groups, by_label = list(alike.values()), defaultdict(list)
    random.Random(optimize.seed).shuffle(groups)
    for group in groups:
        by_label[as_label(experiment.cases[group[0]].expected) if experiment.labels else ""].append(group)
    spread = {group[0]: (place + 0.5) / len(own) for own in by_label.values() for place, group in enumerate(own)}
    groups.sort(key=lambda group: spread[group[0]])
    held = round(len(groups) * _HELD_OUT_SHARE)
    lends = "examples" in searched_options(experiment) and experiment.has_expected
    lent = min(optimize.examples * 3 // 2, (len(groups) - held) // 3) if lends else 0
    parts = groups[held + lent :], groups[held : held + lent], groups[:held]
    return Split(*(tuple(itertools.chain(*part)) for part in parts))


def search(run: Run, model: ModelHandle, caller: Caller) -> None:
    """The suggestions follow from the seed and the scores, so a resumed search goes its old way at once."""
    import optuna  # Slow to import.

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    experiment, optimize = run.experiment, run.experiment.optimize
    assert optimize
    run.add(split := run.split or split_cases(experiment))
    space, scores = SearchSpace(experiment, split, model.tokenizer), dict[str, Trial]()
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=optimize.seed, n_startup_trials=_RANDOM_TRIALS),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=2),
    )
    for guess in space.first_guesses():
        study.enqueue_trial(guess)
    phase = "searching"

    def progress(growing: float) -> Progress:
        return Progress(
            phase=phase, done=max(0, len(scores) - 1), total=optimize.trials or 0, detail=str(len(run.results))
        )

    replies = Replies(run, model, caller, progress)

    def try_out(variant: Variant, trial: optuna.Trial | None) -> Trial:
        score, is_pruned = 0.0, False
        for step, cases in enumerate(_growing_parts(split.scored)):
            replies.write([variant], cases)
            # A case that could not be run counts as failed, or settings that refuse the hard ones would win.
            score = standing(run, variant, cases).passed / len(cases) / len(experiment.seeds)
            if trial and len(cases) < len(split.scored):
                trial.report(score, step)
                if is_pruned := bool(trial.should_prune()):
                    break
        run.add(tried := Trial(len(scores), variant, score, is_pruned))
        return tried

    def has_budget() -> bool:
        is_known = len(scores) < len(run.trials)
        has_time = is_known or optimize.minutes is None or run.seconds < 60 * optimize.minutes
        is_perfect = any(trial.score == 1 and not trial.is_pruned for trial in scores.values())
        return has_time and not is_perfect and (optimize.trials is None or len(scores) <= optimize.trials)

    scores[START.key], repeats = try_out(START, None), 0
    while has_budget() and repeats < _MOST_REPEATS:
        caller.go_on(progress(0))
        trial = study.ask()
        variant, repeats = space.suggest(trial, f"trial {len(scores)}"), repeats + 1
        if conflict_in(model.folder.with_model_defaults(experiment.params(variant))):
            study.tell(trial, 0)
            continue
        if variant.key not in scores:
            scores[variant.key], repeats = try_out(variant, trial), 0
        if (known := scores[variant.key]).is_pruned and not repeats:
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        else:
            study.tell(trial, known.score)
    winner = max((trial for trial in scores.values() if not trial.is_pruned), key=lambda trial: trial.score)
    phase = "testing"
    replies.write([START, winner.variant][: 1 + bool(winner.number)], split.held_out)
    run.add(Ending(winner.number))


def _growing_parts(cases: Sequence[int]) -> list[Sequence[int]]:
    size = max(_SMALLEST_PART, -(-len(cases) // _PARTS))
    return [cases[:end] for end in range(size, len(cases) + size, size)]
