import re

from playwright.sync_api import expect

from tests.support.scenes import disc
from tests.support.scripted import scripted_model

AWKWARD = (
    "List<int> <think>a</think> from $4 to $9, $$x$$ &amp; \\(y\\) ${1+1} {{7}}\n\n<script>window.ran = 1</script> "
    '<img src="/never" onerror="window.ran = 1"> ![a](/never)\n\n```py\nif a:\n\tb = "<b>"\n```\n\nend <unclosed rest'
)
DELIVER = """async ([kind, bytes]) => {
  const data = new DataTransfer();
  data.items.add(new File([new Uint8Array(bytes)], `${kind}.png`, {type: 'image/png'}));
  const options = {bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data};
  const event = kind === 'paste' ? new ClipboardEvent(kind, options) : new DragEvent(kind, options);
  document.querySelector('#message textarea').dispatchEvent(event);
}"""


def test_text_stays_text_and_copy_gives_the_original(start_app, open_tab, tmp_path):
    tab = open_tab(start_app("--model", scripted_model(tmp_path, AWKWARD))).ready()
    shown = tab.ask(AWKWARD)
    for part in [*AWKWARD.split(" ![a]")[0].split("\n\n"), 'if a:\n\tb = "<b>"', "end <unclosed rest"]:
        assert part in shown
    assert tab.page.locator(".pg-typed").text_content() == AWKWARD
    assert (tab.page.evaluate("window.ran"), tab.page.locator("#chat img").count()) == (None, 0)
    tab.press("Copy")
    assert tab.page.evaluate("navigator.clipboard.readText()") == AWKWARD


def test_continue_edit_versions_and_undo(looping_app, open_tab):
    tab = open_tab(looping_app).ready()
    tab.set("max_new_tokens", 7)
    tab.go("Chat")
    tab.press("Why is the sky blue?")
    assert tab.finished(1) == "one two"
    expect(tab.figures).to_contain_text("cut at max_new_tokens")
    tab.press("Continue")
    expect(tab.figures).to_contain_text("14 tokens")
    expect(tab.replies).to_have_text("one two three")

    tab.ask("Second")
    tab.page.get_by_role("button", name="Edit").first.click()
    tab.page.get_by_label("Edit the message").fill("Changed <b>")
    tab.page.locator(".pg-editor").get_by_role("button", name="Send").click()
    expect(tab.page.locator(".pg-typed")).to_have_text(["Changed <b>"])
    tab.press("Previous version")
    expect(tab.page.locator(".pg-typed")).to_have_text(["Why is the sky blue?", "Second"])

    tab.box.fill("half typed")
    tab.press("Undo")
    expect(tab.box).to_have_value("Second\nhalf typed")
    tab.page.reload()
    expect(tab.replies).to_have_text(["one two three"])


def test_a_refusal_keeps_the_text_and_a_full_context_marks_what_it_drops(looping_app, open_tab):
    tab = open_tab(looping_app).ready()
    tab.set("max_new_tokens", 3)
    tab.set("max_length", 60)
    tab.ask("The code word is heron.")
    tab.send("x" * 100)
    expect(tab.panel).to_contain_text("max_length is 60")
    expect(tab.box).to_have_value("x" * 100)
    expect(tab.messages).to_have_count(1)
    tab.ask("What was the code word that I gave?")
    expect(tab.messages.first).to_contain_text("Dropped to make room")
    expect(tab.messages.last).not_to_contain_text("Dropped")


def test_two_tabs_share_only_the_model_and_leaving_frees_it(looping_app, open_tab):
    one, two = open_tab(looping_app).ready(), open_tab(looping_app).ready()
    one.set("max_new_tokens", 4000)
    two.set("max_new_tokens", 3)
    one.send("From the first")
    expect(one.replies).to_contain_text("one two")
    two.send("From the second")
    assert two.finished(1) == "one"
    expect(one.figures).to_have_count(0)

    one.send("Sent over the running reply")
    expect(one.figures).to_contain_text("stopped")
    expect(one.replies.nth(1)).to_contain_text("one two")
    one.page.reload()
    expect(one.figures.nth(1)).to_contain_text("stopped")
    expect(one.replies.nth(1)).to_contain_text("one two")

    one.press("Continue")
    expect(one.figures).to_have_count(1)
    one.page.close()
    assert two.ask("Now?") == "one"
    expect(two.page.locator("#chat")).not_to_contain_text("From the first")


def test_stop_works_while_the_prompt_is_read(looping_app, open_tab):
    tab, workers = open_tab(looping_app).ready(), looping_app.workers()
    tab.set("max_new_tokens", 3)
    tab.send("word " * 600)
    expect(tab.page.locator("#chat")).to_contain_text(re.compile(r"Reading the prompt: [\d,]+ of 3,00\d tokens"))
    tab.press("Stop")
    assert tab.finished(1) == ""
    assert tab.ask("Short") == "one"
    assert looping_app.workers() == workers


def test_pictures_by_upload_paste_and_drop(start_app, open_tab, tiny_vision, tiny_text, tmp_path):
    tab = open_tab(start_app("--model", tiny_vision)).ready()
    tab.set("max_new_tokens", 5)
    tab.go("Chat")
    (tmp_path / "notes.png").write_text("not a picture")
    tab.attach(tmp_path / "notes.png")
    tab.send("Keep me")
    expect(tab.panel).to_contain_text("notes.png is not a picture")
    expect(tab.box).to_have_value("Keep me")
    tab.page.locator("#message .thumbnail-item").hover()
    tab.page.locator("#message .delete-button").click()

    disc("red", (300, 200)).save(tmp_path / "upload.png")
    tab.attach(tmp_path / "upload.png")
    expect(tab.panel).to_contain_text(re.compile("300 × 200 pixels.*4 tiles, 20 tokens"))
    expect(tab.panel.get_by_alt_text("What the model will see")).to_be_visible()
    tab.set("max_image_tiles", 1)
    tab.go("Chat")
    expect(tab.panel).to_contain_text("1 tile, 4 tokens")
    for kind in ("paste", "drop"):
        tab.page.evaluate(DELIVER, [kind, list((tmp_path / "upload.png").read_bytes())])
        expect(tab.panel).to_contain_text(f"{kind}.png")
    tab.ask("Three of them")
    expect(tab.messages.locator("img")).to_have_count(3)
    expect(tab.figures).to_contain_text("(12 for pictures)")

    tab.go("Models")
    tab.page.get_by_label("Model folder or Hub id").fill(str(tiny_text))
    tab.press("Open")
    tab.ready("textCPU").ask("And now?")
    expect(tab.messages.first).to_contain_text("cannot see these pictures")
