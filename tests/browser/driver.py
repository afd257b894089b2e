"""A person's moves on the page."""

from playwright.sync_api import expect

from engine.core.options import OPTIONS

expect.set_options(timeout=60_000)


class Tab:
    def __init__(self, page):
        self.page = page
        self.box = page.locator("#message textarea")
        self.messages = page.locator("#chat .pg-user")
        self.replies = page.locator("#chat .pg-text")
        self.figures = page.locator("#chat .pg-figures")
        self.panel = page.locator("#draft-panel")
        self.banner = page.locator("#banner")
        self.status = page.locator("#status")

    def ready(self, model="context"):
        expect(self.status).to_contain_text(model, timeout=240_000)
        return self

    def go(self, name):
        self.page.get_by_role("tab", name=name).click()

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).last.click()

    def send(self, text):
        self.go("Chat")
        self.box.fill(text)
        self.box.press("Enter")

    def ask(self, text):
        """Sends, and returns the finished reply."""
        count = self.messages.count()
        self.send(text)
        return self.finished(count + 1)

    def finished(self, count):
        expect(self.figures).to_have_count(count)
        return self.replies.last.inner_text()

    def attach(self, *paths):
        self.page.locator("#message input[type=file]").set_input_files(paths)
        expect(self.page.locator("#message .thumbnail-item")).to_have_count(len(paths))

    def field(self, option):
        return self.page.locator(f"#{option} :is(input:not([type=range]), textarea)")

    def note(self, option):
        return self.page.locator(f"#{option}-note")

    def unfold(self, group):
        header = self.page.locator(".pg-group > button:visible", has=self.page.get_by_text(group, exact=True))
        if "open" not in header.get_attribute("class").split():
            header.click()

    def set(self, option, value, *, slider=False):
        self.go("Config")
        self.unfold(OPTIONS[option].group)
        control = self.page.locator(f"#{option} input[type=range]") if slider else self.field(option)
        control.fill(str(value))
        try:
            expect(self.note(option)).to_contain_text("set by you", timeout=5000)
        except AssertionError:  # On a busy machine, the page's first values can arrive after so quick an edit.
            control.fill(str(value))
        expect(self.note(option)).to_contain_text("set by you")

    def download(self, name):
        with self.page.expect_download() as download:
            self.press(name)
        return download.value.path()

    def choose(self, dropdown, option):
        self.page.locator(f"#{dropdown} input").click()
        self.page.get_by_role("option", name=option).first.click()
