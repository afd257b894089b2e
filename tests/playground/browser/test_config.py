import json
import random

from playwright.sync_api import expect

from engine.core.options.presets import load_preset, preset_files
from engine.core.options.table import OPTIONS
from playground.settings.sections import section_of

TYPED = {
    "temperature": [0.3, 1.25, 3],
    "top_k": [5, 150, 500],
    "top_p": [0.5, 0.955],
    "min_p": [0.00001, 0.2],
    "repetition_penalty": [1.1, 2.5],
    "system_prompt": ["Be brief.", " <b>\n"],
}


def shows(tab, option, value, *mark):
    expect(tab.field(option)).to_have_value(str(value))
    expect(tab.note(option).locator(".pg-origin")).to_have_text(list(mark))


def save_as(tab, name):
    if not tab.field("preset-name").is_visible():
        tab.page.locator(".pg-save summary").click()
    tab.field("preset-name").fill(name)
    tab.field("preset-name").press("Enter")


def test_each_value_shows_with_its_layer_also_after_a_reload(looping_app, open_tab):
    tab = open_tab(looping_app).ready()
    tab.go("Config")
    for name in OPTIONS:
        tab.unfold(section_of(name))
        expect(tab.field(name)).to_be_visible()
    shows(tab, "temperature", 0.7)
    tab.choose("Preset", "model-default")
    shows(tab, "temperature", 0.6, "from the model's config")
    expect(tab.note("temperature")).to_contain_text("top_k is 1 from the model's config")

    tab.set("temperature", 0.9, slider=True)
    tab.set("stop", "zzz\n thr")
    tab.reload().unfold("Length")
    shows(tab, "temperature", 0.9, "changed from 0.6")
    shows(tab, "stop", "zzz\n thr", "changed from empty")
    assert tab.ask("Count") == "one two"
    expect(tab.field("side-temperature")).to_have_value("0.9")

    with tab.page.expect_popup() as popup:
        tab.page.evaluate("window.open(location.href)")
    copy = type(tab)(popup.value).ready()
    expect(copy.field("side-temperature")).to_have_value("0.9")
    copy.field("side-temperature").fill("1.5")
    tab.go("Config")
    tab.press("Reset temperature")
    shows(tab, "temperature", 0.6, "from the model's config")
    tab.press("Reset all options to the preset")
    shows(tab, "stop", "")
    expect(copy.field("side-temperature")).to_have_value("1.5")


def test_what_each_box_shows_is_what_the_next_request_carries(start_app, open_tab, tiny_text):
    tab, chance = open_tab(start_app("--model", tiny_text)).ready(), random.Random(0)
    page, presets, turns = tab.page, list(preset_files()), 0

    def type_or_drag(side):
        name = chance.choice(list(TYPED))
        value, slider = chance.choice(TYPED[name]), OPTIONS[name].slider
        if not tab.field(side + name).is_visible():
            return
        if slider and chance.random() < 0.4:
            page.locator(f"#{side}{name} [type=range]").press(chance.choice(["ArrowLeft", "ArrowRight", "End"]))
        else:
            tab.field(side + name).fill(str(value))
            tab.field(side + name).blur()

    tab.go("Config")
    tab.unfold(section_of("min_p"))
    for step in range(70):
        side = chance.choice(["", "side-"])
        tab.go("Chat" if side else "Config")
        match chance.choices(["type", "preset", "reset", "ship", "save"], [6, 2, 1, 1, 0.5])[0]:
            case "type":
                type_or_drag(side)
            case "preset":
                tab.choose("Preset", chance.choice([name for name in presets if name not in ("beam", "json")]))
                type_or_drag(side)
            case "reset":
                tab.press("Reset all options to the preset")
            case "ship" if not side:
                page.locator("#ship-only input").click()
            case "save" if not side:
                save_as(tab, f"mine {step}")
        if step == 35:
            tab.reload().go("Config")
            tab.unfold(section_of("min_p"))
        if step % 7 == 6:
            tab.go("Chat")
            tab.field("side-max_new_tokens").fill("2")
            tab.send("Hi")
            tab.finished(turns := turns + 1)
            tab.figures.last.locator("summary").click()
            carried = json.loads(tab.download("Replay file").read_text())["params"]
            for box in (*TYPED, *(f"side-{name}" for name in TYPED)):
                name, shown = box.removeprefix("side-"), tab.field(box).input_value()
                assert (float(shown) if OPTIONS[name].slider else shown) == carried[name], (step, box)
            assert page.locator("#do_sample input").is_checked() == carried["do_sample"]


def test_a_box_keeps_what_was_typed_and_messages_stay_in_view(start_app, open_tab, tiny_text, tmp_path, home):
    (tmp_path / "odd.yaml").write_text("temperature: 2.345\nmin_p: 1e-5\ntop_k: 250\n")
    tab = open_tab(start_app("--model", tiny_text, "--preset", tmp_path / "odd.yaml")).ready()
    tab.set("top_p", 0.5, slider=True)
    shows(tab, "temperature", 2.345)
    shows(tab, "min_p", "0.00001")
    tab.field("top_k").fill("500")
    tab.field("top_k").blur()
    shows(tab, "top_k", 500, "changed from 250")

    tab.unfold("More sampling")
    tab.field("random_seed").fill("seven")
    expect(tab.note("random_seed")).to_contain_text("must be a whole number, not 'seven'")
    save_as(tab, "creative")
    expect(tab.field("random_seed")).to_have_value("seven")
    tab.toast.get_by_role("button", name="Reset random_seed").click()
    save_as(tab, "creative")
    expect(tab.toast.get_by_text("creative is a built-in preset")).to_be_in_viewport(ratio=1)
    save_as(tab, "mine")
    shows(tab, "top_p", 0.5)
    assert load_preset("mine").values == {"temperature": 2.345, "min_p": 1e-5, "top_k": 500, "top_p": 0.5}

    (home / "presets" / "mine.yaml").write_text("top_k: many")
    tab.choose("Preset", "creative")
    shows(tab, "top_k", 100)
    tab.choose("Preset", "mine")
    expect(tab.toast).to_contain_text("line 1: top_k must be a whole number")
    expect(tab.page.get_by_role("combobox", name="Preset")).to_have_value("creative")


def test_options_are_searched_and_a_chat_format_that_cannot_work_is_named_beside_its_field(looping_app, open_tab):
    tab = open_tab(looping_app).ready()
    tab.go("Config")
    expect(tab.field("system_prompt")).to_be_in_viewport()
    search, options = tab.page.get_by_label("Search options"), tab.page.locator("#options .pg-option:visible")
    search.fill("Dry breakers")
    expect(options).to_have_count(1)
    search.fill("nothing of the kind")
    expect(tab.page.get_by_text("No option matches")).to_be_visible()
    search.fill("")
    for option, value, remark in (
        ("end_tokens", "<|eot_id|>", "not one token of this model"),
        ("template_args", '{"thinks": false}', "thinks can have no effect"),
        ("chat_template", "{% for %}", "broken at line 1"),
    ):
        tab.set(option, value)
        expect(tab.note(option)).to_contain_text(remark)
