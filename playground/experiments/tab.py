"""The Experiments tab: an experiment's form beside its results."""

from playground.experiments import (
    calibration,
    cases,
    confidence,
    examples,
    expected_answer,
    form,
    history,
    items,
    rating,
    results,
    sheet,
    variant_actions,
    variants,
    viewer,
)
from playground.web.controls import container, html, upload_button, view
from playground.web.feature import Feature
from playground.web.templates import macros, parts

_FORM = (items, cases, variants, sheet, form, examples)
_RESULTS = (viewer, history, rating, results, confidence, calibration, variant_actions, expected_answer)
feature = Feature.of(part.feature for part in (*_FORM, *_RESULTS))
_html = macros("experiments/form.html")


def build() -> None:
    with container(name="experiments"):
        with container(name="experiment-form"):
            html(_html.heading("Cases"))
            with container(f"files:{cases.FILE}", name="cases-upload"):
                upload_button(cases.FILE, "Choose or drop a file: CSV, xlsx, JSON, YAML")
            view(cases.FILE, "case-table", "check")
            html(_html.heading("Variants"))
            view("variants", "estimate", cases.ALERT_VIEW)
            with container(name="experiment-starts"):
                view("run-cost")
                html(_html.buttons())
            with container("pg-group"):
                html(parts.fold("What the search may do"))
                with container(f"files:{cases.TEST_FILE}", name="test-upload"):
                    upload_button(cases.TEST_FILE, "Hold out a file of your own test cases")
                view(cases.TEST_FILE, "search-options")
            with container("pg-group"):
                html(parts.fold("Is int4 good enough?"))
                html(_html.fidelity())
        with container(name="experiment-results"):
            view("saved-experiments", "experiment", "results")
