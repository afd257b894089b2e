"""The controls through the stream: what each box shows is what is saved, exported and run."""

import json

import pytest

from engine import GeneratorParams
from engine.core.options.presets import load_preset
from tests.support.tab import Visit, restarted


@pytest.fixture
def visit(visit_with, tiny_text):
    return visit_with(tiny_text).type("tabs", "Config")


def test_a_half_typed_text_outlasts_everything_but_its_own_reset_and_holds_back_whatever_would_ignore_it(visit, home):
    visit.type("option-json_schema", '{"type": "string"}').type("option-json_schema", '{"type": "obj')
    visit.type("option-top_k", "7").press("reset-option", "top_k").type("preset", "creative")
    visit.type("preset-name", "mine").type("bench-prompt", "Hi")
    for action, place in (("save-preset", "toast"), ("export", "toast"), ("bench-run", "bench-alert")):
        assert "Reset json_schema" in visit.press(action).text(place)
    assert (visit.shows("option-json_schema"), (home / "presets").exists()) == ('{"type": "obj', False)
    assert visit.press("reset-option").shows("option-json_schema") == ""
    assert visit.press("undo-reset").shows("option-json_schema") == '{"type": "obj'


def test_a_preset_holds_what_is_in_force(visit):
    visit.type("option-min_p", "0.2").type("option-temperature", "3").type("ship-only", True)
    in_force = visit.settings.params
    visit.type("preset-name", "mine").press("save-preset")
    assert "min_p" not in load_preset("mine").values
    assert GeneratorParams("mine") == in_force == visit.settings.params
    assert visit.type("ship-only", False).shows("option-min_p") == "0.2"


def test_overrides_on_a_chosen_preset_are_named_and_can_be_dropped(visit):
    visit.type("option-top_k", "7").type("preset", "creative")
    assert visit.text("toast").startswith(
        "You still override 1 option of the preset creative: top_k.Use the preset alone"
    )
    assert visit.press("reset-option").settings.params == GeneratorParams("creative")


def test_settings_survive_a_restart_unless_another_preset_is_asked_for(visit, home):
    visit.type("option-logit_bias", '" a" = -5').type("option-stop", "x\\n").type("preset-name", "mine")
    visit.press("save-preset").type("option-template_args", '{"a": [1]}').press("fix-option", "dry_base")
    same = restarted(visit.session.sessions)
    assert Visit(same).settings.params == visit.settings.params
    other = Visit(restarted(same, load_preset("precise")))
    assert (other.shows("preset"), other.settings.overrides) == ("precise", visit.settings.overrides)
    (home / "presets" / "mine.yaml").unlink()
    assert "This tab now uses the preset balanced" in Visit(
        restarted(other.session.sessions, load_preset("balanced"))
    ).look().text("toast")


def test_conflicts_are_named_when_they_are_saved_or_exported(visit):
    visit.type("option-num_beams", "4").type("preset-name", "mine").press("save-preset")
    assert "But the preset cannot run: num_beams cannot be used" in visit.text("toast")
    for page in ("Preset", "curl"):
        assert "num_beams cannot be used" in visit.press("export").press("export-page", page).text("export")


def test_a_min_p_of_1_leaves_temperature_with_no_effect(visit):
    assert "No effect: min_p is 1.0" in visit.type("option-min_p", "1").text("temperature-note")
    assert "No effect" not in visit.press("fix-option", "temperature").text("temperature-note")


def test_a_top_p_of_0_is_said_to_keep_every_token(visit):
    note = visit.type("tabs", "Config").type("option-top_p", "0").text("top_p-note")
    assert "takes 0 to mean that every token is kept" in note and "Set top_p to 0.01" in note


@pytest.mark.parametrize(
    ("sketch", "properties"),
    [
        ({"name": "string", "age": 34}, {"name": {"type": "string"}, "age": {"type": "number"}}),
        ({"tags": ["str"]}, {"tags": {"type": "array", "items": {"type": "string"}}}),
        ({"ok": {"type": "boolean"}}, {"ok": {"type": "boolean"}}),
        ({"name": "answer", "schema": {"type": "object", "properties": {"a": {}}}}, {"a": {}}),
    ],
)
def test_a_sketch_in_place_of_a_schema_is_refused_and_one_press_makes_it_a_schema(visit, sketch, properties):
    visit.type("tabs", "Config").type("option-json_schema", json.dumps(sketch)).type("bench-prompt", "Hi")
    assert "any answer would fit" in visit.press("bench-run").text("bench-alert")
    params = visit.press("fix-option", "json_schema").settings.params
    assert (json.loads(params.json_schema)["properties"], params.why_inert("json_schema")) == (properties, None)


def test_a_preset_can_be_deleted_and_brought_back(visit, home):
    visit.type("tabs", "Config").type("option-top_k", "7").type("preset-name", "mine").press("save-preset")
    text = (file := home / "presets" / "mine.yaml").read_text()
    assert (visit.press("delete-preset", "mine").shows("preset"), file.exists()) == ("balanced", False)
    visit.press("undo-delete-preset")
    assert (file.read_text(), visit.shows("preset")) == (text, "mine")
