"""How Gradio's components are bound to the session's fields."""

from playwright.sync_api import expect

from tests.support.scenes import disc

# Lists the browser's functions and setters. It runs before any script of the page, and again for the check.
GLOBALS = """() => [window, document, EventTarget.prototype, HTMLInputElement.prototype, HTMLTextAreaElement.prototype]
  .flatMap((owner) => Object.entries(Object.getOwnPropertyDescriptors(owner))
    .map(([name, property]) => [owner, name, property.set ?? property.value]))
  .filter(([, , value]) => typeof value === "function")"""


def test_no_function_of_the_browser_is_replaced(looping_app, open_tab):
    tab = open_tab(looping_app).ready()
    tab.page.add_init_script(f"window.before = ({GLOBALS})()")
    tab.reload().set("temperature", 3)
    replaced = tab.page.evaluate(f"""() => {{
      const now = ({GLOBALS})(), controls = [...document.querySelectorAll("input, textarea")];
      const changed = before.filter(([owner, name, value]) => !now.some((one) => one[0] === owner && one[2] === value));
      const patched = controls.filter((control) => Object.hasOwn(control, "value"));
      return [before.length > 500, changed.map((one) => one[1]), patched.length];
    }}""")
    assert replaced == [True, [], 0]


def test_typing_deleting_and_pasting_survive_opening_each_tab_and_a_reload(looping_app, open_tab):
    tab = open_tab(looping_app).ready()
    keys = tab.page.keyboard
    tab.box.press_sequentially("one twoo")
    keys.press("Backspace")
    keys.press("Shift+Enter")
    keys.insert_text("three")
    tab.field("side-system_prompt").press_sequentially("Be\nbrief")
    tab.field("side-temperature").fill("")
    tab.field("side-temperature").press_sequentially("3.05")
    for name in ("Config", "Experiments", "Models", "API", "Chat"):
        tab.go(name)
    for _ in ("before", "after the reload"):
        expect(tab.box).to_have_value("one two\nthree")
        tab.go("Config")
        for prefix in ("", "side-"):
            expect(tab.field(f"{prefix}system_prompt")).to_have_value("Be\nbrief")
            expect(tab.field(f"{prefix}temperature")).to_have_value("3.05")
        expect(tab.view("preset")).to_contain_text("2 overrides")
        tab.is_saved()
        tab.reload()
        expect(tab.page.get_by_role("tab", name="Config")).to_have_attribute("aria-selected", "true")
        tab.go("Chat")


def test_keys_that_come_faster_than_the_page_redraws_are_neither_lost_nor_sent(looping_app, open_tab):
    tab = open_tab(looping_app).ready()
    tab.field("side-max_new_tokens").fill("2")
    tab.box.evaluate("""(box) => {
      box.focus();
      document.execCommand("insertText", false, "First");
      box.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", bubbles: true, cancelable: true }));
      document.execCommand("insertText", false, "Second");
    }""")
    tab.finished(1)
    expect(tab.typed).to_have_text(["First"])
    expect(tab.box).to_have_value("Second")


def test_the_message_box_fits_text_that_the_page_clears_or_puts_back(looping_app, open_tab):
    tab = open_tab(looping_app).ready()
    tab.field("side-max_new_tokens").fill("2")
    one_line = tab.box.bounding_box()["height"]
    is_tall = f"document.querySelector('#draft textarea').offsetHeight > {one_line} + 40"
    tab.box.fill("one\ntwo\nthree\nfour\nfive")
    tab.page.wait_for_function(is_tall)
    tab.box.press("Enter")
    tab.finished(1)
    tab.page.wait_for_function(f"!({is_tall})")
    tab.go("Config")
    tab.go("Chat")
    expect(tab.box).to_have_value("")
    tab.page.locator("#chat [data-action=undo]").click()
    expect(tab.box).to_have_value("one\ntwo\nthree\nfour\nfive")
    tab.page.wait_for_function(is_tall)


def test_a_box_that_is_filled_on_a_hidden_tab_shows_all_its_lines(looping_app, open_tab):
    tab = open_tab(looping_app).ready()
    tab.set("system_prompt", "one")
    tab.go("Chat")
    tab.field("side-system_prompt").fill("one\ntwo\nthree\nfour\nfive")
    tab.go("Config")
    expect(tab.field("system_prompt")).to_have_value("one\ntwo\nthree\nfour\nfive")
    assert tab.field("system_prompt").evaluate("(box) => box.scrollHeight - box.clientHeight") == 0


def test_a_number_box_keeps_a_decimal_comma_a_last_fast_digit_and_a_value_beyond_its_slider(looping_app, open_tab):
    tab = open_tab(looping_app).ready()
    keys = tab.page.keyboard
    tab.field("side-temperature").select_text()
    keys.type("0,5")
    tab.field("side-min_p").select_text()
    keys.insert_text("0,25")
    tab.field("side-max_new_tokens").select_text()
    keys.type("100,000")
    tab.field("side-top_p").evaluate("""(box) => {
      box.select();
      box.focus();
      document.execCommand("insertText", false, "0.67");
      box.blur();
    }""")
    for _ in ("before", "after the reload"):
        expect(tab.view("preset")).to_contain_text("4 overrides")
        for name, value in {"temperature": "0.5", "min_p": "0.25", "max_new_tokens": "100000", "top_p": "0.67"}.items():
            expect(tab.field(f"side-{name}")).to_have_value(value)
        expect(tab.page.locator("#side-top_p input[type=range]")).to_have_value("0.67")
        tab.is_saved()
        tab.reload()


def test_a_message_waits_for_its_upload_and_stays_in_the_box_if_that_fails(looping_app, open_tab, tmp_path):
    tab, held = open_tab(looping_app).ready(), []
    tab.page.route("**/upload*", lambda route: held.append(route))
    tab.field("side-max_new_tokens").fill("2")

    def send_during_upload(path):
        with tab.page.expect_request("**/upload*"):
            tab.attach(path)
        tab.send("Read this")
        tab.page.wait_for_timeout(300)
        expect(tab.box).to_have_value("Read this")
        return held.pop()

    (tmp_path / "notes.txt").write_text("Notes")
    send_during_upload(tmp_path / "notes.txt").continue_()
    tab.finished(1)
    expect(tab.messages).to_contain_text("notes.txt")

    disc("red").save(tmp_path / "disc.png")
    send_during_upload(tmp_path / "disc.png").fulfill(status=507, body="The disk is full.")
    expect(tab.page.get_by_text("The disk is full.")).to_be_visible()
    expect(tab.box).to_have_value("Read this")
    tab.box.fill("Without it, then")
    tab.box.press("Enter")
    tab.finished(2)
    expect(tab.typed).to_have_text(["Read this", "Without it, then"])
