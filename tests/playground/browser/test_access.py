"""For people who use a keyboard, a screen reader, a phone or dark mode."""

import re

import httpx
import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.playground.browser.test_chat import TYPESET
from tests.support.scenes import disc
from tests.support.scripted import scripted_model

# Returns each control that cannot be scrolled to a place where a click reaches it, and any tab that scrolls sideways.
OUT_OF_REACH = """async () => {
  const layer = document.querySelector("dialog[open]") ?? document.querySelector(".pg-menu[open]") ?? document.getElementById("pg");
  const isShown = (control) => control.checkVisibility({visibilityProperty: true}) && !control.closest("[aria-hidden=true]");
  const isReached = (control) => ["center", "start", "end"].some((block) => {
    control.scrollIntoView({block, inline: "nearest"});
    const box = control.getClientRects()[0];
    const hit = document.elementFromPoint(box.x + box.width / 2, box.y + Math.min(box.height / 2, 12));
    return control.contains(hit) || [...control.labels ?? []].some((label) => label.contains(hit));
  });
  const controls = [...layer.querySelectorAll("button, a, summary, select, textarea, input:not([type=file])")];
  const scrolled = [...document.querySelectorAll("#pg *")].map((element) => [element, element.scrollLeft, element.scrollTop]);
  const missed = [];
  for (const control of controls.filter(isShown).filter((control) => !isReached(control))) {
    // The page may react to the scrolling: "Go to the end" leaves when the end is in view.
    control.scrollIntoView({block: "center"});
    await new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)));
    if (!isReached(control)) missed.push(control);
  }
  scrolled.forEach(([element, left, top]) => element.scrollTo(left, top));
  const wide = [...document.querySelectorAll("html, .pg-tab, #bench, #options")].filter((tab) => tab.scrollWidth > tab.clientWidth + 1);
  return [...missed, ...wide].map((element) => element.outerHTML.slice(0, 140));
}"""  # noqa: E501


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return scripted_model(tmp_path_factory.mktemp("access") / "model", f"```py\nif 1: f('a')  # b\n```{TYPESET}")


@pytest.mark.parametrize("size", [(1366, 768), (375, 667)], ids=["laptop", "phone"])
def test_no_tab_has_a_control_out_of_reach_or_a_serious_fault(start_app, open_tab, folder, tmp_path, size):
    tab, faults = open_tab(app := start_app("--model", folder), size).ready(), []

    def examine(where):
        for _ in ("light", "dark"):
            tab.page.evaluate("document.body.classList.toggle('dark')")
            tab.page.wait_for_timeout(500)
            found = Axe().run(tab.page).response["violations"]
            serious = [fault for fault in found if fault["impact"] in ("serious", "critical")]
            faults.extend((where, fault["id"], node["html"][:120]) for fault in serious for node in fault["nodes"])
        faults.extend((where, "out of reach", html) for html in tab.page.evaluate(OUT_OF_REACH))

    examine("an empty chat")
    tab.ask("Hi")
    tab.press("Retry")
    tab.press("Edit message")
    disc("red").save(tmp_path / "disc.png")
    tab.attach(tmp_path / "disc.png")
    expect(tab.panel).to_contain_text("cannot see")
    examine("a chat")
    tab.page.locator("#picker summary").click()
    examine("the model menu")
    tab.page.keyboard.press("Escape")
    tab.set("min_p", 1)
    tab.press("Exact prompt")
    expect(tab.view("temperature-range")).to_contain_text("same reply")
    examine("the bench")
    tab.press("Export")
    expect(tab.page.get_by_role("dialog")).to_be_visible()
    examine("the export")
    tab.press("Close")
    tab.press("Pin to the board")
    tab.set("logit_bias", "p = ban")
    expect(tab.view("board-head")).to_contain_text(re.compile(r"Variety \d+% → \d+%"))
    examine("the board")
    tab.press("Revert")
    tab.press("Compare values of repetition_penalty")
    expect(tab.page.locator("[data-measure='Loop rate'] b")).to_have_text(["0%"] * 5)
    examine("the strip, above a toast")
    tab.page.locator(".pg-save summary").click()
    examine("the Save menu")
    tab.go("Experiments")
    tab.press("See two presets side by side")
    tab.page.get_by_label("Changes of variant 2").fill("logit_bias=p=ban")
    tab.press("Run")
    expect(tab.page.locator(".pg-sides mark")).to_have_count(2)
    examine("side by side")
    tab.press("Vary a setting")
    tab.choose("Setting 1", "examples")
    tab.unfold("What the search may do")
    (tmp_path / "cases.csv").write_text("prompt,expected\n" + "".join(f"{n},{n % 2}\n" for n in range(9)))
    tab.upload_cases(tmp_path / "cases.csv")
    tab.page.get_by_label("Trials").fill("2")
    tab.press("Find the best settings")
    expect(tab.view("experiment")).to_contain_text("Done after")
    for view in ("Ranking", "Cases", "Confusion"):
        tab.press(view)
        examine(view)
    tab.go("Models")
    tab.unfold("Expert settings")
    tab.unfold("Doctor")
    tab.press("Make a report")
    expect(tab.page.locator("#report")).to_be_visible()
    examine("the models")
    httpx.post(f"{app.url}/v1/chat/completions", json={"messages": [{"role": "user", "content": "Hi"}]})
    tab.go("API")
    tab.page.locator(".pg-call .pg-fold").click()
    expect(tab.view("api-call")).to_contain_text("Exact prompt")
    examine("the API")
    assert faults == []


def test_every_job_can_be_done_by_keyboard(start_app, open_tab, folder, tiny_text, tmp_path):
    tab = open_tab(start_app("--model", folder)).ready()
    page, keys = tab.page, tab.page.keyboard

    def reach(target, key="Tab"):
        expect(target).to_be_visible()
        for _ in range(120):
            if target.evaluate("target => target === document.activeElement"):
                return keys
            keys.press(key)
        raise AssertionError(f"{target} cannot be reached")

    def press(name, key="Tab"):
        reach(tab.button(name).last, key).press("Enter")

    def go(name):
        reach(page.get_by_role("tab", name=name), "Shift+Tab").press("Enter")

    expect(tab.box).to_be_focused()
    (tmp_path / "notes.txt").write_text("Notes")
    with page.expect_file_chooser() as chooser:
        press("Attach a picture or a document", "Shift+Tab")
    chooser.value.set_files(tmp_path / "notes.txt")
    reach(tab.box).type("Hi\n")
    tab.finished(1)
    press("Retry", "Shift+Tab")
    expect(page.locator("#chat")).to_contain_text("2 / 2")
    tab.finished(1)
    press("Previous version", "Shift+Tab")
    expect(page.locator("#chat")).to_contain_text("1 / 2")
    reach(page.locator(".pg-chat-row summary"), "Shift+Tab").press("Enter")
    press("Rename")
    expect(page.get_by_label("Name of the chat")).to_be_focused()
    keys.type("Named\n")
    expect(tab.chats).to_have_text("Named")

    press("Open in Config")
    reach(page.locator("#temperature [type=range]")).press("ArrowRight")
    expect(tab.field("temperature")).to_have_value("0.71")
    reach(tab.view("strip"))
    token = int(tab.view("bench-chart").locator("style").get_attribute("data-picked"))
    keys.press("ArrowRight")
    expect(tab.view("bench-chart")).to_contain_text(f"Token {token + 2}")
    reach(page.get_by_label("Text to force")).type("x\n")
    expect(page.locator(".pg-version")).to_have_count(3)
    press("Pin to the board", "Shift+Tab")
    expect(tab.view("board-head")).to_contain_text("4 samples")
    reach(page.locator("#top_k [type=range]"), "Shift+Tab").press("ArrowRight")
    expect(tab.view("board-head")).to_contain_text("top_k 40 → 41")
    keys.press("k")
    expect(tab.toast).to_contain_text("Kept top_k 41")
    press("Compare values of top_p")
    press("Use top_p 0.5")
    expect(tab.field("top_p")).to_have_value("0.5")
    reach(page.locator(".pg-save summary"), "Shift+Tab").press("Enter")
    expect(tab.field("preset-name")).to_be_focused()
    keys.type("mine\n")
    expect(tab.toast).to_contain_text("Saved the preset")
    press("Export")
    press("genai_config.json")
    with page.expect_download():
        press("Save genai_config.json")
    keys.press("Escape")
    expect(tab.button("Export")).to_be_focused()

    go("Experiments")
    reach(page.get_by_label("Prompt of case 1")).type("Hi")
    press("Vary a setting")
    expect(page.get_by_label("Setting 1")).to_be_focused()
    press("Run")
    expect(page.locator(".pg-sides")).to_contain_text("the same as the first")
    press("Heat map")
    reach(page.locator(".pg-cell").first).press("Enter")
    press("Use these settings")
    expect(tab.toast).to_contain_text("now use")
    go("Models")
    reach(tab.field("model-source")).insert_text(str(tiny_text))
    keys.press("Enter")
    tab.ready("text")
    reach(page.locator("#picker summary"), "Shift+Tab").press("Enter")
    reach(page.locator("#picker button").nth(1)).press("Enter")
    tab.ready("model")
