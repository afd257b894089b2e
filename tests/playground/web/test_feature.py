"""Registering views and actions, and what the stream does with a name that is not registered."""

import pytest

from playground.web.feature import Feature


@pytest.mark.parametrize("kind", ["view", "action", "edit"])
def test_a_name_cannot_be_registered_twice(kind):
    first, second = Feature(), Feature()
    for feature in (first, second):
        getattr(feature, kind)("twin")(print)
    with pytest.raises(ValueError, match=r"twice.*twin"):
        getattr(first, kind)("twin")(print)
    with pytest.raises(ValueError, match=r"twice.*twin"):
        Feature.of([first, second])


def test_an_unknown_action_is_an_error_and_keeps_the_text_that_it_took(visit_with, tiny_text):
    visit = visit_with(tiny_text).type("draft", "", action="sned", text="Hello")
    assert "no action 'sned'" in visit.text("toast")
    assert visit.shows("draft") == "Hello"
