"""The example cards of the Experiments tab, each of which fills in the form. Their cases are model-written."""

import filecmp
from pathlib import Path

from engine import InputError
from playground.config.reply_views import EXAMPLES
from playground.experiments.cases import FILE, CaseForm
from playground.experiments.items import add_item, field, items
from playground.experiments.variants import AXES, LISTED, MY_SETTINGS, add_axis, add_variant
from playground.store.tabs import store_file
from playground.web.feature import Action, Feature
from playground.web.session import Session

SAMPLES = Path(__file__).with_name("samples")
# The model cannot know these tasks from their prompts alone, so the card leads to the search, which tells it.
_NEED_A_SEARCH = ("tickets.csv", "payments.csv")
_NOTES = "notes.csv"
_NOTE_PROMPTS = {
    "one sentence": "Rewrite the user's note as one clear sentence.",
    "a list": "Rewrite the user's note as a short list of things to do.",
}
_NOTE_CHECK = {"check": "max_words", "check-against": "30"}
_SWEEP_PROMPT, _SWEEP_SEEDS = "Write the first sentence of a story about a lighthouse.", "3"
feature = Feature()


@feature.action("begin-with-sample")
def _begin_with_sample(session: Session, action: Action) -> None:
    """Puts a sample file into the form. It replaces another sample with its variants, but nothing of the user's."""
    samples, current = {path.name: path for path in SAMPLES.iterdir()}, session.record.files.get(FILE)
    if current and not (current[0].name in samples and filecmp.cmp(current[0].path, samples[current[0].name], False)):
        raise InputError("The form already has a file of cases. Remove that file first.")
    changes = {name: f"system_prompt={prompt}" for name, prompt in _NOTE_PROMPTS.items()}
    own = [item for item in items(session, LISTED) if session.text(field(item, "changes")) not in changes.values()]
    session.fields[LISTED] = " ".join(own)
    if all(session.text(name) == value for name, value in _NOTE_CHECK.items()):
        for name in _NOTE_CHECK:
            del session.fields[name]
    session[CaseForm].use_file(store_file(samples[action.subject]))
    if action.subject == _NOTES:
        session.fields |= {} if session.text("check") else _NOTE_CHECK
        for name, typed in changes.items():
            add_item(session, LISTED, {"preset": MY_SETTINGS, "name": name, "changes": typed})
    session.focus("#run-search" if action.subject in _NEED_A_SEARCH else "#run-experiment")


@feature.action("begin-with")
def _begin_with(session: Session, action: Action) -> None:
    """Adds variants to the form, and a prompt if it has no case. Whatever the user has entered is kept."""
    cases = session[CaseForm]
    if not (cases.source().file or cases.source().typed):
        session.fields[field(cases.free_row(), "prompt")] = _SWEEP_PROMPT if action.subject == "sweep" else EXAMPLES[0]
        if action.subject == "sweep":  # Variety needs several replies to a prompt.
            session.fields.setdefault("seeds", _SWEEP_SEEDS)
    if action.subject == "sides" and not items(session, LISTED):
        add_variant(session)
    while action.subject == "sweep" and len(items(session, AXES)) < 2:
        add_axis(session)
    session.focus("#run-experiment")
