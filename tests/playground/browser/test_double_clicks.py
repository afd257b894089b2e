from playwright.sync_api import expect


def test_a_double_click_acts_once(looping_app, open_tab):
    tab = open_tab(looping_app).ready()
    page = tab.page

    def double_click(button):
        button.dblclick(delay=120)

    tab.field("side-max_new_tokens").fill("60")
    double_click(page.locator("#chat .card").first)
    tab.finished(1)
    tab.box.fill("Again")
    double_click(tab.button("Send"))
    tab.finished(2)
    double_click(tab.button("Retry").last)
    expect(page.locator("#chat")).to_contain_text("2 / 2")
    tab.finished(2)
    expect(tab.figures).to_contain_text(["60 tokens"] * 2)
    expect(page.locator("#chat")).to_contain_text("2 / 2")

    tab.go("Config")
    tab.field("bench-prompt").fill("Count")
    double_click(tab.button("Run"))
    expect(tab.view("bench-question")).to_contain_text("Count")
    expect(tab.view("bench-reply")).to_contain_text("60 tokens")
    expect(page.locator(".pg-version")).to_have_count(0)
    double_click(page.locator("button.pg-candidate").nth(1))
    expect(page.locator(".pg-strip .forced")).to_have_count(1)
    expect(tab.view("bench-reply")).to_contain_text("60 tokens")
    expect(page.locator(".pg-version")).to_have_count(2)
    chats = tab.chats.count()
    double_click(tab.button("Use in chat"))
    expect(page.locator(".pg-version").last).to_contain_text("in the chat")
    tab.go("Chat")
    expect(tab.chats).to_have_count(chats + 1)
    expect(page.locator(".pg-notice.error:visible")).to_have_count(0)
