import psutil
from playwright.sync_api import expect

from tests.support.running import wait_until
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
    wait_until(lambda: "Provider: CPU" in tab.page.locator("#report textarea").input_value())
