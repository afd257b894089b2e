"""A person's moves on the page."""

from playwright.sync_api import expect

from playground.settings.sections import section_of

# Generous, since a real model and other test processes may share the cores with the browser.
TIMEOUT_MS = 240_000
expect.set_options(timeout=TIMEOUT_MS)

DELIVER = """async ([kind, bytes, selector, name]) => {
  const data = new DataTransfer();
  data.items.add(new File([new Uint8Array(bytes)], name));
  const options = {bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data};
  const event = kind === 'paste' ? new ClipboardEvent(kind, options) : new DragEvent(kind, options);
  document.querySelector(selector).dispatchEvent(event);
}"""


class Tab:
    def __init__(self, page):
        self.page = page
        self.box = page.locator("#draft textarea")
        self.messages = page.locator("#chat .pg-user")
        self.typed = page.locator("#chat .pg-typed")
        self.replies = page.locator("#chat .pg-text")
        self.figures = page.locator("#chat .pg-figures")
        self.chats = page.locator(".pg-chat")
        self.panel = page.locator("#composer")
        self.status = page.locator("#status")
        self.banner, self.toast = self.view("banner"), self.view("toast")

    def view(self, name):
        return self.page.locator(f'[data-view="{name}"]').last

    def ready(self, model="", provider="context"):
        expect(self.page.locator("#picker summary")).to_contain_text(model)
        expect(self.view("facts")).to_contain_text(provider)
        return self

    def reload(self):
        self.page.reload()
        return self.ready()

    def go(self, name):
        tab = self.page.get_by_role("tab", name=name)
        tab.click()
        expect(tab).to_have_attribute("aria-selected", "true")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def press(self, name):
        self.button(name).last.click()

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
        expect(self.button("Stop")).to_have_count(0)
        return self.replies.last.inner_text()

    def attach(self, *paths):
        with self.page.expect_file_chooser() as chooser:
            self.page.locator(".pg-attach:visible").click()
        chooser.value.set_files(paths)

    def upload_cases(self, *paths):
        with self.page.expect_file_chooser() as chooser:
            self.page.locator("#cases-upload button").click()
        chooser.value.set_files(paths)

    def deliver(self, kind, path, selector, name=""):
        """By a paste or a drop."""
        self.page.evaluate(DELIVER, [kind, list(path.read_bytes()), selector, name or f"{kind}.png"])

    def field(self, option):
        return self.page.locator(f"#{option} :is(input:not([type=range]), textarea)")

    def note(self, option):
        return self.view(f"{option}-note")

    def unfold(self, group):
        fold = self.button(group)
        if fold.get_attribute("aria-expanded") == "false":
            fold.click()

    def set(self, option, value, *, slider=False):
        self.go("Config")
        self.unfold(section_of(option))
        (self.page.locator(f"#{option} input[type=range]") if slider else self.field(option)).fill(str(value))
        expect(self.note(option).locator(".pg-origin.override")).to_be_visible()

    def download(self, name):
        with self.page.expect_download() as download:
            self.press(name)
        self.downloaded = download.value.suggested_filename
        return download.value.path()

    def choose(self, label, option):
        self.page.get_by_role("combobox", name=label, exact=True).select_option(option)

    def open_model(self, source):
        self.go("Models")
        self.field("model-source").fill(str(source))
        self.press("Open")

    def is_saved(self):
        """Waits until the server has all that was typed on its disk."""
        self.page.wait_for_function("!JSON.parse(sessionStorage.playground).unsafe.length")
