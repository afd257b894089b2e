"""The example cards of the Experiments tab, each of which fills in the form. Their cases are model-written."""

import filecmp
from pathlib import Path

from engine import InputError
from playground.config.reply_views import EXAMPLES
from playground.experiments.cases import FILE, ROWS, CaseForm
from playground.experiments.items import add_item, field, items, mark_as_example
from playground.experiments.variants import AXES, LISTED, MY_SETTINGS, add_axis, add_variant
from playground.store.tabs import store_file
from playground.web.feature import Action, Feature
from playground.web.session import Alert, Session

SAMPLES = Path(__file__).with_name("samples")
# The model cannot know these tasks from their prompts alone, so the card leads to the search, which tells it.
_NEED_A_SEARCH = ("tickets.csv", "payments.csv")
_NOTES = "notes.csv"
_NOTE_PROMPTS = {
    "one sentence": "Rewrite the user's note as one clear sentence.",
    "a list": "Rewrite the user's note as a short list of things to do.",
}
_NOTE_CHECK = {"check": "max_words", "check-against": "30"}
_SWEEP_PROMPT = "Write the first sentence of a story about a lighthouse."
_SWEEP_SEEDS = {"seeds": "3"}  # Variety needs several replies to a prompt.
feature = Feature()


@feature.action("begin-with-sample")
def _begin_with_sample(session: Session, action: Action) -> None:
    """Puts a sample file into the form. It replaces another example with its variants, but nothing of the user's."""
    samples, current = {path.name: path for path in SAMPLES.iterdir()}, session.record.files.get(FILE)
    if current and not (current[0].name in samples and filecmp.cmp(current[0].path, samples[current[0].name], False)):
        raise InputError("The form already has a file of cases. Remove that file first.")
    session[CaseForm].clear_example()
    session[CaseForm].use_file(store_file(samples[action.subject]))
    if action.subject == _NOTES:
        check = {} if session.text("check") else _NOTE_CHECK
        session.fields |= check
        for name, prompt in _NOTE_PROMPTS.items():
            item = add_item(
                session, LISTED, {"preset": MY_SETTINGS, "name": name, "changes": f"system_prompt={prompt}"}
            )
            mark_as_example(session, [(LISTED, item)], check)
    _point_to_button(session, is_search=action.subject in _NEED_A_SEARCH)


@feature.action("begin-with")
def _begin_with(session: Session, action: Action) -> None:
    """Adds variants to the form, and a prompt if it has no case. Whatever the user has entered is kept."""
    cases, is_sweep, added = session[CaseForm], action.subject == "sweep", []
    if not is_sweep and not items(session, LISTED):
        add_variant(session)
        added = [(LISTED, item) for item in items(session, LISTED)]
    while is_sweep and len(items(session, AXES)) < 2:
        added.append((AXES, add_axis(session)))
    if not (cases.source().file or cases.source().typed):
        row = cases.free_row()
        session.fields[field(row, "prompt")] = _SWEEP_PROMPT if is_sweep else EXAMPLES[0]
        seeds = _SWEEP_SEEDS if is_sweep and "seeds" not in session.fields else {}
        session.fields |= seeds
        mark_as_example(session, [(ROWS, row), *added], seeds)
    _point_to_button(session, is_search=False)


def _point_to_button(session: Session, *, is_search: bool) -> None:
    session.alert = Alert(f"The form is filled in. Press {'“Find the best settings”' if is_search else 'Run'}.")
    session.focus("#run-search" if is_search else "#run-experiment")
