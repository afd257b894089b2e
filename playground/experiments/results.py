"""Renders an experiment's results: a ranking, heat map, grid of test cases, confusion matrix or model comparison."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from engine.experiments.axes import value_name
from engine.experiments.design import Variant
from engine.experiments.fidelity import fidelity_report
from engine.experiments.ranking import (
    VariantScore,
    bases_of,
    confusion,
    held_out,
    ranked,
    reported_cases,
    variant_score,
    variant_scores,
)
from engine.experiments.results import MEASURES, ReplyKey, Result, format_measure
from engine.experiments.run import Run
from playground.experiments.calibration import calibration_offer
from playground.experiments.confidence import confidence_view
from playground.experiments.history import changes
from playground.experiments.items import TAB
from playground.experiments.rating import rate_pairs
from playground.experiments.rungs import rungs, training_plot
from playground.experiments.side_by_side import side_by_side
from playground.experiments.viewer import MAX_VARIANTS_SHOWN, ResultViewer
from playground.settings.box_text import to_box
from playground.web.feature import Feature
from playground.web.session import Session
from playground.web.templates import macros, parts
from playground.wording import findings

_ROWS_SHOWN, _TRIALS_SHOWN, _CASES_ON_A_PAGE, _TEXTS_ON_A_PAGE = 60, 5, 50, 20
# With more labels than this, a label's row lists its commonest mistakes in place of a column for every label.
_LABELS_SHOWN = 24
# The CSS class that tints a token, by the lowest KL at which each applies.
_KL_LEVELS = ((1.0, "rare"), (0.1, "open"), (0.01, "likely"))
T = TypeVar("T")
feature = Feature()
_html = macros("experiments/results.html")


def _results_key(session: Session) -> object:
    viewer = session[ResultViewer]
    if not (saved := viewer.saved):
        return None
    is_live = viewer.view(saved.run) == "Side by side"
    streamed = [(len(reply.token_ids), reply.progress) for reply in saved.run.streaming.values()] if is_live else ()
    compared = viewer.compared and (viewer.compared.key, viewer.compared.title, viewer.compared.run.version)
    offer = calibration_offer(session, saved.run)
    return saved.key, saved.run.version, saved.is_running, dict(viewer.picks), streamed, compared, offer


@feature.view("results", TAB, is_live=True, key=_results_key)
def _results(session: Session) -> str:
    viewer = session[ResultViewer]
    if not (saved := viewer.saved):
        return ""
    if not saved.run.variants:
        return str(parts.notice("Results will appear here when the first trial has ended."))
    return _VIEWS[viewer.view(saved.run)](viewer, saved.run)


def _ranking(viewer: ResultViewer, run: Run) -> str:
    basis = viewer.basis(run)
    order, picked, found = ranked(run, basis), viewer.variant(run), held_out(run) if basis == "checks" else None
    is_search = bool(run.trials) and basis == "checks"
    order = [one for one in order if not (is_search and one.variant.build)]  # A trained model is only a finalist.
    limit = _TRIALS_SHOWN if run.trials else _ROWS_SHOWN
    indices, pruned, rows = _variant_indices(run), run.pruned_keys, []
    for rank, scored in enumerate(order):
        if rank < limit or "all" in viewer.picks or (run.trials and scored.variant is run.variants[0]):
            is_tied = (
                rank and scored.total and run.ending and not is_search and findings.ties_with_best(order[0], scored)
            )
            badge = f"{scored.not_run:,} not run" if scored.not_run else "within the noise" if is_tied else ""
            badge = "stopped early" if scored.variant.key in pruned else badge
            rows.append((rank + 1, indices[scored.variant.key], scored, badge, scored.variant is picked))
    verdict = findings.describe_held_out(found) if found else "" if is_search else findings.describe_lead(order)
    summary = [findings.describe_scoring(run, basis)]
    if basis == "checks":
        summary.append(findings.describe_baseline(run))
    elif basis == "judge":
        summary.append(findings.describe_judge(run))
    if run.split and is_search:
        summary.append(f"These scores are optimistic, since the search tuned on these {len(run.split.scored)} cases.")
    elif order[0].score == 0 and run.ending and run.experiment.aims_at_answers and not run.experiment.replies:
        summary.append("If the prompts do not say what to do, “Find the best settings” writes an instruction.")
    head = _html.bases(bases_of(run), basis) + parts.notice(
        verdict, "good" if found and found.is_real_gain else "offer"
    )
    table = _html.ranking(rows, len(order) - len(rows), " ".join(filter(None, summary)))
    card = _variant_card(run, picked)
    finalists = rungs(run, picked) if is_search else ""
    if run.winner:
        return str(head + finalists + card + training_plot(run) + _plot(run) + table)
    return str(head + training_plot(run) + finalists + _plot(run) + table + card)


def _plot(run: Run) -> str:
    best, points = 0.0, []
    for trial in (one for one in run.trials if not one.variant.build):
        best = best if trial.is_pruned else max(best, trial.score)
        points.append((trial, best))
    optimize = run.experiment.optimize
    planned = optimize.trials if optimize and not run.ending else None
    html: str = _html.plot(points, max(1, len(points) - 1, planned or 0))
    return html


def _variant_card(run: Run, variant: Variant) -> str:
    table, build = run.table(variant.key), run.build_of(variant)
    scores = [
        f"{measure.label} {format_measure(name, value)}"
        for name, measure in MEASURES.items()
        if (value := table.measure(name)) is not None and not run.experiment.replies
    ]
    threshold = {"label_threshold": run.thresholds[variant.key]} if variant.key in run.thresholds else {}
    settings = {
        f"{name} ({len(value)})" if name in ("examples", "labels") else name: (
            ", ".join(value) if name == "labels" else to_box(value)
        )
        for name, value in {**variant.settings, **threshold}.items()
        if f"{name} {value_name(value)}" not in variant.name.split(", ")  # The name already shows the others.
    }
    about = " · ".join([*([findings.describe_build(build)] if build else []), *scores])
    cases = reported_cases(run, variant)
    accuracy = variant_score(run, variant, cases, "checks").parts
    where = " on the held-out cases" if run.split and cases is run.split.held_out else ""
    index, is_given = _variant_indices(run)[variant.key], bool(run.experiment.replies)
    html: str = _html.variant(variant, index, variant is run.winner, is_given, settings, accuracy, where, about)
    return html


def _heat_map(viewer: ResultViewer, run: Run) -> str:
    basis = viewer.basis(run)
    experiment, scores, picked = run.experiment, variant_scores(run, basis), viewer.variant(run)
    labels = {"good": "Score"} if any(scored.total for scored in scores) or experiment.scoring.checks else {}
    labels |= {name: measure.label for name, measure in MEASURES.items()}
    name = viewer.picks.get("score", "")
    name = name if name in labels else "good" if "good" in labels else _telling_measure(scores)
    values = [scored.score if name == "good" else scored.table.measure(name, scored.cases) for scored in scores]
    known = [value for value in values if value is not None]
    format_spec = ".0%" if name == "good" else MEASURES[name].format_spec
    low, high = (0.0, 1.0) if format_spec.endswith("%") or not known else (min(known), max(known))
    total, cells = len(experiment.cases) * len(experiment.seeds), []
    case, seed = viewer.picked_index("case", len(experiment.cases)), viewer.picked_index("seed", len(experiment.seeds))
    for index, (scored, value) in enumerate(zip(scores, values, strict=True)):
        detail = f"{scored.passed} of {scored.total}" if name == "good" and scored.total else ""
        detail = f"{done} of {total} done" if (done := scored.done) < total else detail
        heat = 0 if value is None else (value - low) / (high - low or 1)
        text = "–" if value is None else format(value, format_spec)
        result = run.results.get(ReplyKey(scored.variant.key, case, experiment.seeds[seed]))
        cells.append((index, scored.variant.name, text, detail, heat, scored.variant is picked, result))
    axes = [("", [""]), *((axis.setting, list(axis.values)) for axis in experiment.axes)][-2:]
    lead = findings.describe_lead(ranked(run, basis))
    summary = f"{findings.describe_scoring(run, basis)} {lead}" if name == "good" or "good" not in labels else ""
    return str(_html.heat_map(axes, cells, labels, name, summary, experiment, case, seed) + _variant_card(run, picked))


def _telling_measure(scores: Sequence[VariantScore]) -> str:
    """Returns the first measure in which the variants differ."""

    def differs(name: str) -> bool:
        values = (scored.table.measure(name, scored.cases) for scored in scores)
        return len({format_measure(name, value) for value in values if value is not None}) > 1

    return next(filter(differs, dict.fromkeys(["loop_rate", "variety", *MEASURES])), "loop_rate")


def _cases(viewer: ResultViewer, run: Run) -> str:
    experiment, variants = run.experiment, viewer.shown_variants(run, MAX_VARIANTS_SHOWN)
    indices, only_failed = _variant_indices(run), viewer.picks.get("failed") == "1"
    scores = [variant_score(run, variant, None, "checks") for variant in variants]
    # Once a plain experiment has ended, a missing reply is one that could not be run, and is listed too.
    is_listed = [one.table.seconds().is_known | bool(run.ending and not run.split) for one in scores]
    if only_failed:
        # A search's starting settings often fail every case, which would hide the selected trial's failures.
        counted = [viewer.variant(run)] if run.trials else variants
        pairs = zip(is_listed, scores, strict=True)
        is_listed = [listed & (one.verdicts.cells == 0) for listed, one in pairs if one.variant in counted]
    numbers, pager = _paginate(viewer, "page", np.flatnonzero(np.any(is_listed, axis=(0, 2))).data, _CASES_ON_A_PAGE)
    unseen, shown = set(run.split.held_out if run.split else ()), []
    for number in numbers:
        case, cells = experiment.cases[number], [(indices[one.key], *_case_cell(run, one, number)) for one in variants]
        badge = "held out" if number in unseen else "copy" if experiment.is_copy[number] else ""
        shown.append((number, case, experiment.scoring.shown_answer(case), badge, cells))
    hidden, summary = len(run.variants) - len(variants), findings.describe_scoring(run, "checks")
    return str(_html.cases(run, variants, shown, hidden, only_failed, pager, summary))


def _case_cell(run: Run, variant: Variant, case: int) -> tuple[Result | None, int, int]:
    """Returns a variant's first wrong reply to a case, or else its first reply, and how many are right and wrong."""
    table = run.table(variant.key)
    verdicts = table.verdicts().cells[case]
    [wrong], [done] = np.nonzero(verdicts == 0), np.nonzero(table.seconds().is_known[case])
    if not len(done):
        return None, 0, 0
    seed = run.experiment.seeds[wrong[0] if len(wrong) else done[0]]
    return run.results[ReplyKey(variant.key, case, seed)], int((verdicts == 1).sum()), len(wrong)


def _confusion(viewer: ResultViewer, run: Run) -> str:
    cases = reported_cases(run, picked := viewer.variant(run))
    table = confusion(variant_score(run, picked, cases, "checks"))
    where = "the held-out cases" if run.split and cases is run.split.held_out else "the scored cases"
    return str(viewer.variant_buttons(run) + _html.confusion(table, len(table) <= _LABELS_SHOWN, where))


def _fidelity(viewer: ResultViewer, run: Run) -> str:
    if not (report := fidelity_report(run)):
        return ""
    scores = [(run.builds[scored.variant.key], scored) for scored in variant_scores(run, "checks")]
    builds = [(findings.describe_build(build), build, scored) for build, scored in scores]
    worst_first = sorted(
        report.pairs, key=lambda pair: (pair[0].text == pair[1].text, -max(drift.kl for drift in pair[1].drifts))
    )
    pairs, pager = _paginate(viewer, "texts", worst_first, _TEXTS_ON_A_PAGE)
    summary, offer = findings.describe_fidelity(report, run), calibration_offer(viewer.session, run)
    return str(_html.fidelity(summary, builds, offer, pairs, run, _tint, _KL_LEVELS, pager))


def _paginate(viewer: ResultViewer, name: str, rows: Sequence[T], per_page: int) -> tuple[Sequence[T], str]:
    pages = math.ceil(len(rows) / per_page)
    page = viewer.picked_index(name, pages)
    return rows[page * per_page : (page + 1) * per_page], parts.pager(name, page, pages, "Page")


def _tint(kl: float) -> str:
    return next((kind for least, kind in _KL_LEVELS if kl >= least), "")


def _variant_indices(run: Run) -> dict[str, int]:
    return {variant.key: index for index, variant in enumerate(run.variants)}


_VIEWS: dict[str, Callable[[ResultViewer, Run], str]] = {
    "Ranking": _ranking,
    "Heat map": _heat_map,
    "Cases": _cases,
    "Side by side": side_by_side,
    "Confusion": _confusion,
    "Confidence": confidence_view,
    "Fidelity": _fidelity,
    "Rate pairs": rate_pairs,
    "Changes": changes,
}
