import re

import openai
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support.real import SMOL_135M
from tests.support.scripted import scripted_model
from tests.support.tools import CALLS, MARKERS, TEMPLATES


def serious_faults(tab):
    found = Axe().run(tab.page).response["violations"]
    return [(fault["id"], fault["nodes"][0]["html"]) for fault in found if fault["impact"] in ("serious", "critical")]


def test_from_an_api_call_to_its_token_chart_and_a_case(start_app, open_tab, converted):
    app = start_app("--model", converted(SMOL_135M, "int8"))
    tab, client = open_tab(app).ready(), openai.OpenAI(base_url=f"{app.url}/v1", api_key="none")
    tab.go("API")
    expect(tab.view("api-head")).to_contain_text(f"{app.url}/v1")
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Name a colour."}]
    # The seed is left to chance, so that the bench must take the call's. Two lines, whatever it is.
    fields = {"temperature": 1.2, "max_tokens": 8, "extra_body": {"regex": r"[A-Z][a-z]{2,4}\n[a-z]{3,40}"}}
    said = client.chat.completions.create(model="default", messages=chat, **fields)
    tab.press("Python")
    expect(tab.view("api-sample")).to_contain_text("urllib")
    tab.press("Copy the sample")
    assert f"{app.url}/v1/chat/completions" in tab.page.evaluate("navigator.clipboard.readText()")
    tab.page.get_by_role("button", name="Name a colour.").click()
    expect(tab.view("api-call")).to_contain_text(re.compile(r"temperature\s*1.2 from the call.*system.*Be brief", re.S))
    assert serious_faults(tab) == []

    tab.press("Open in Config")
    expect(tab.view("strip")).to_contain_text(said.choices[0].message.content.replace("\n", "↵\n"))
    expect(tab.view("bench-chart")).to_contain_text("of 49,152 tokens survive")
    expect(tab.view("bench-verdict")).to_contain_text("the same reply")
    expect(tab.field("temperature")).to_have_value("1.2")
    tab.go("API")
    tab.press("Add to the cases")
    tab.press("Show the cases")
    expect(tab.page.get_by_label("Prompt of case 1")).to_have_value("Name a colour.")


def test_a_thought_is_folded_and_a_tools_result_is_typed(start_app, open_tab, tmp_path):
    script = f"<think>I should ask.</think>\n\n{CALLS['hermes']}"
    tab = open_tab(
        start_app("--model", scripted_model(tmp_path, script, template=TEMPLATES["hermes"], more=MARKERS))
    ).ready()
    tab.go("Config")
    tab.unfold("Thinking and tools")
    tab.press("Fill in this example")
    expect(tab.note("tools")).to_contain_text("changed from empty")
    tab.ask("Weather?")
    thought, result = tab.page.locator("#chat .pg-thought > div"), tab.page.get_by_label("Result of get_weather")
    expect(thought).to_be_hidden()
    tab.page.locator("#chat .pg-thought summary").click()
    expect(thought).to_have_text("I should ask.")
    result.fill("Rain")
    assert serious_faults(tab) == []
    tab.is_saved()
    tab.reload()
    expect(result).to_have_value("Rain")
    result.press("Enter")
    tab.finished(2)
    expect(tab.messages.last).to_contain_text(re.compile(r"Result of\s*get_weather\s*Rain"))
    tab.press("Off")
    tab.go("Config")
    tab.unfold("Thinking and tools")
    expect(tab.field("thinking")).to_have_value("off")


def test_a_thought_that_is_unfolded_while_it_streams_stays_so(start_app, open_tab, tmp_path):
    folder = scripted_model(tmp_path, "<think>Hm.", loops=True, slowness=60, template=TEMPLATES["hermes"], more=MARKERS)
    tab = open_tab(start_app("--model", folder, "--threads", 1)).ready()
    tab.set("max_new_tokens", 4000)
    tab.send("Think")
    tab.view("growing").locator("summary").click()
    expect(thought := tab.page.locator("#chat .pg-thought > div")).to_be_visible()
    tab.press("Stop")
    tab.finished(1)
    expect(thought).to_be_visible()
