"""An experiment's results as a ranking, a heat map, a grid of cases, a confusion table or a precision report."""

import math
from collections.abc import Callable

from engine.experiments.design import Variant
from engine.experiments.fidelity import fidelity_report
from engine.experiments.ranking import confusion, held_out, is_good, ranked, standing, standings
from engine.experiments.results import SCORES, score, show_score
from engine.experiments.run import Run
from playground.experiments.items import TAB
from playground.experiments.sides import side_by_side
from playground.experiments.viewing import Viewing
from playground.settings.box_text import to_box
from playground.web.feature import Feature
from playground.web.session import Session
from playground.web.templates import macros, parts
from playground.wording import findings

_ROWS_SHOWN, _TRIALS_SHOWN, _COLUMNS_SHOWN, _CASES_ON_A_PAGE, _TEXTS_ON_A_PAGE = 60, 5, 8, 50, 20
# A KL from each of these on gets the next tint.
_KL_LEVELS = ((1.0, "rare"), (0.1, "open"), (0.01, "likely"))
feature = Feature()
_html = macros("experiments/results.html")


def _state(session: Session) -> object:
    viewing = session[Viewing]
    if not (saved := viewing.saved):
        return None
    is_live = viewing.view(saved.run) == "Side by side"
    growing = [(len(reply.token_ids), reply.progress) for reply in saved.run.growing.values()] if is_live else ()
    return saved.key, saved.run.version, saved.is_running, dict(viewing.picks), growing


@feature.view("results", TAB, is_live=True, key=_state)
def _results(session: Session) -> str:
    viewing = session[Viewing]
    if not (saved := viewing.saved):
        return ""
    if not saved.run.variants:
        return str(parts.notice("Results show here when the first trial has ended."))
    return _VIEWS[viewing.view(saved.run)](viewing, saved.run)


def _ranking(viewing: Viewing, run: Run) -> str:
    order, picked, found = ranked(run), viewing.variant(run), held_out(run)
    pruned = {trial.variant.key for trial in run.trials if trial.is_pruned}
    most = len(order) if "all" in viewing.picks else _TRIALS_SHOWN if run.trials else _ROWS_SHOWN
    places, rivals, rows = _places(run), sum(bool(one.total) for one in order) - 1, []
    for rank, one in enumerate(order):
        is_tied = rank and one.total and not run.trials and findings.ties_with_best(order[0], one, rivals)
        mark = "stopped early" if one.variant.key in pruned else "within the noise" if is_tied else ""
        if rank < most or (run.trials and one.variant is run.variants[0]):
            rows.append((rank + 1, places[one.variant.key], one, mark, one.variant is picked))
    verdict = findings.describe_held_out(found) if found else "" if run.trials else findings.describe_lead(order)
    words = [findings.describe_aim(run.experiment), findings.describe_baseline(run)]
    if run.split:
        words.append(f"These scores are on the {len(run.split.scored)} cases that the search used, so they flatter it.")
    head = _html.verdict(verdict, bool(found and found.is_real_gain))
    table = _html.ranking(rows, len(order) - len(rows), " ".join(filter(None, words)))
    card = _variant_card(run, picked)
    return str(head + card + _plot(run) + table if run.winner else head + _plot(run) + table + card)


def _plot(run: Run) -> str:
    best, points = 0.0, []
    for trial in run.trials:
        best = best if trial.is_pruned else max(best, trial.score)
        points.append((trial, best))
    optimize = run.experiment.optimize
    html: str = _html.plot(points, max(1, len(points) - 1, (optimize and not run.ending and optimize.trials) or 0))
    return html


def _variant_card(run: Run, variant: Variant | None) -> str:
    if variant is None:
        return ""
    results, build = run.results_of(variant), run.build_of(variant)
    scores = [
        f"{about.label} {show_score(name, value)}"
        for name, about in SCORES.items()
        if name != "check" and (value := score(name, results)) is not None
    ]
    settings = {
        f"{name} ({len(value)})" if name == "examples" else name: to_box(value)
        for name, value in findings.unnamed_settings(variant).items()
    }
    about = " · ".join([*([findings.describe_build(build)] if build else []), *scores])
    html: str = _html.variant(variant, _places(run)[variant.key], variant is run.winner, settings, about)
    return html


def _heat_map(viewing: Viewing, run: Run) -> str:
    experiment, own, picked = run.experiment, standings(run), viewing.variant(run)
    labels = {"good": "Right" if experiment.check else "Good"}
    labels |= {name: about.label for name, about in SCORES.items() if name != "check"}
    name = viewing.picks["score"] if viewing.picks.get("score") in labels else "good"
    values = [one.score if name == "good" else score(name, one.results) for one in own]
    known, form = [value for value in values if value is not None], "check" if name == "good" else name
    low, high = (0.0, 1.0) if SCORES[form].form.endswith("%") or not known else (min(known), max(known))
    whole, cells = len(experiment.cases) * len(experiment.seeds), []
    for index, (one, value) in enumerate(zip(own, values, strict=True)):
        detail = f"{one.passed} of {one.total}" if name == "good" and one.total else ""
        detail = f"{len(one.results)} of {whole} done" if len(one.results) < whole else detail
        heat = 0 if value is None else (value - low) / (high - low or 1)
        cells.append((index, one.variant.name, show_score(form, value), detail, heat, one.variant is picked))
    axes = [("", [""]), *((axis.setting, list(axis.values)) for axis in experiment.axes)][-2:]
    words = " ".join([findings.describe_aim(experiment), findings.describe_lead(ranked(run))]) * (name == "good")
    return str(_html.heat_map(axes, cells, labels, name, words) + _variant_card(run, picked))


def _cases(viewing: Viewing, run: Run) -> str:
    experiment, variants, places = run.experiment, viewing.leading(run, _COLUMNS_SHOWN), _places(run)
    only_failed, rows = viewing.picks.get("failed") == "1", []
    for number, case in enumerate(experiment.cases):
        cells = []
        for variant in variants:
            results = run.results_of(variant, [number])
            failed = [result for result in results if is_good(experiment, result) is False]
            passed = sum(is_good(experiment, result) is True for result in results)
            cells.append((places[variant.key], next(iter(failed or results), None), passed, len(failed)))
        if any(failed if only_failed else result for _, result, _, failed in cells):
            rows.append((number, case, run.split is not None and number in run.split.held_out, cells))
    pages = math.ceil(len(rows) / _CASES_ON_A_PAGE)
    at = viewing.number("page", pages) * _CASES_ON_A_PAGE
    hidden = len(run.variants) - len(variants)
    pager = parts.pager("page", at // _CASES_ON_A_PAGE, pages, "Page")
    return str(
        _html.cases(
            variants, rows[at : at + _CASES_ON_A_PAGE], hidden, only_failed, pager, findings.describe_aim(experiment)
        )
    )


def _confusion(viewing: Viewing, run: Run) -> str:
    picked, places = viewing.variant(run), _places(run)
    assert picked
    choices = [(places[one.key], one.name, one is picked) for one in viewing.leading(run, _COLUMNS_SHOWN)]
    return str(_html.confusion(choices, confusion(standing(run, picked))))


def _precision(viewing: Viewing, run: Run) -> str:
    if not (report := fidelity_report(run)):
        return ""
    builds = [
        (findings.describe_build(run.builds[one.variant.key]), run.builds[one.variant.key], one)
        for one in standings(run)
    ]
    worst_first = sorted(
        report.pairs, key=lambda pair: (pair[0].text == pair[1].text, -max(one.kl for one in pair[1].drifts))
    )
    pages = math.ceil(len(worst_first) / _TEXTS_ON_A_PAGE)
    page = viewing.number("texts", pages)
    pairs = worst_first[page * _TEXTS_ON_A_PAGE :][:_TEXTS_ON_A_PAGE]
    pager = parts.pager("texts", page, pages, "Page")
    return str(_html.precision(findings.describe_fidelity(report), builds, pairs, run, _tint, _KL_LEVELS, pager))


def _tint(kl: float) -> str:
    return next((kind for least, kind in _KL_LEVELS if kl >= least), "")


def _places(run: Run) -> dict[str, int]:
    return {variant.key: index for index, variant in enumerate(run.variants)}


_VIEWS: dict[str, Callable[[Viewing, Run], str]] = {
    "Ranking": _ranking,
    "Heat map": _heat_map,
    "Cases": _cases,
    "Side by side": side_by_side,
    "Confusion": _confusion,
    "Precision": _precision,
}
