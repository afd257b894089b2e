import re
from urllib.parse import urlsplit

import psutil
from playwright.sync_api import expect

from tests.support.running import wait_until
from tests.support.scenes import disc
from tests.support.scripted import scripted_model


def test_the_chat_survives_a_killed_worker_and_no_worker_outlives_the_app(start_app, open_tab, tmp_path):
    app = start_app("--model", scripted_model(tmp_path / "model", "one two three " * 12, slowness=150))
    tab = open_tab(app).ready()
    tab.send("Count")
    expect(tab.replies.last).to_contain_text("one two")
    (worker,) = app.workers()
    worker.kill()
    assert tab.finished(1) == ("one two three " * 12).strip()
    expect(tab.page.locator("#chat .pg-notice.warning")).to_contain_text("was killed")
    expect(tab.page.locator("#chat")).to_contain_text("This reply repeats itself")
    tab.send("Again")
    expect(tab.replies.nth(1)).to_contain_text("one two")
    expect(tab.messages).to_have_count(2)

    (worker,) = app.workers()
    app.process.kill()
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


def test_the_user_may_go_ahead_against_the_memory_estimate(start_app, open_tab, tmp_path):
    tab = open_tab(start_app("--model", scripted_model(tmp_path / "model", "Done."), "--memory-limit", "1MB"))
    expect(tab.banner).to_contain_text("1 MB is allowed by the memory limit")
    tab.press("Load anyway")
    tab.ready().send("Hi")
    expect(tab.panel).to_contain_text("This request needs about")
    expect(tab.box).to_have_value("Hi")
    tab.press("Go ahead anyway")
    assert tab.finished(1) == "Done."
    tab.go("Models")
    tab.page.get_by_role("button", name="Doctor").click()
    tab.press("Make a report")
    expect(tab.page.locator("#report")).to_contain_text("Provider: CPU")


def test_a_restart_keeps_the_chat_the_draft_its_picture_and_the_settings(start_app, open_tab, tiny_vision, tmp_path):
    app = start_app("--model", tiny_vision)
    tab, port = open_tab(app).ready(), urlsplit(app.url).port
    tab.choose("Preset", "creative")
    tab.field("side-max_new_tokens").fill("3")
    tab.ask("Chat B")
    tab.press("New chat")
    expect(tab.messages).to_have_count(0)
    tab.ask("Chat A")
    tab.press("Chat B")
    disc("red", (40, 40)).save(tmp_path / "disc.png")
    tab.attach(tmp_path / "disc.png")
    expect(tab.panel).to_contain_text("disc.png")

    # A page that is busy for seconds while it loads, and a text that had no time to be sent.
    tab.page.add_init_script("for (const end = performance.now() + 3000; performance.now() < end; );")
    tab.box.fill("Typed")
    expect(tab.reload().box).to_have_value("Typed")
    expect(tab.typed).to_have_text(["Chat B"])

    app.process.kill()
    expect(tab.page.locator("#offline")).to_be_visible()
    tab.box.fill("Typed meanwhile")
    tab.box.press("Enter")
    app = start_app("--model", tiny_vision, "--port", port)
    expect(tab.page.locator("#offline")).to_be_hidden()
    tab.is_saved()
    tab.page.close()
    app.process.kill()

    tab = open_tab(start_app("--model", tiny_vision), resumes=True).ready()
    expect(tab.page.get_by_role("combobox", name="Preset")).to_have_value("creative")
    expect(tab.box).to_have_value("Typed meanwhile")
    tab.press("Send")
    tab.finished(2)
    expect(tab.typed).to_have_text(["Chat B", "Typed meanwhile"])
    expect(tab.figures.last).to_contain_text(re.compile("3 tokens.*for pictures", re.S))
