"""Choosing values by eye, with a real model."""

import re

from playwright.sync_api import expect

from tests.support.real import SMOL_135M

STORY = "Begin a short story about a lighthouse keeper."


def test_from_a_slider_to_the_marked_board_and_from_a_strip_to_a_value(start_app, open_tab, converted):
    tab = open_tab(start_app("--model", converted(SMOL_135M, "int8"))).ready()
    page, head, board = tab.page, tab.view("board-head"), tab.view("board")
    tab.set("max_new_tokens", 16)
    tab.go("Chat")
    page.get_by_role("button", name="3. Improve").click()
    tab.field("bench-prompt").fill(STORY)
    page.keyboard.press("Enter")
    expect(head).to_contain_text(re.compile("4 samples.*Variety", re.S))
    before = board.locator(".pg-typed").all_inner_texts()

    tab.set("temperature", 2, slider=True)
    expect(head).to_contain_text(re.compile(r"4 of 4 samples change.*0.7 → 2.*Variety \d+% → \d+%", re.S))
    expect(head.locator("i.changed")).to_have_count(4)
    expect(board.locator("mark")).to_have_count(8)
    texts = board.locator(".pg-typed").all_inner_texts()
    assert texts[::2] == before and set(texts[1::2]).isdisjoint(before)
    page.keyboard.press("r")
    expect(tab.field("temperature")).to_have_value("0.7")
    expect(board.locator(".pg-typed")).to_have_text(before)

    tab.press("Compare values of temperature")
    cells = page.locator(".pg-values [data-value]")
    expect(page.locator("[data-measure=Variety] b")).to_have_text([re.compile(r"\d+%")] * 5)
    assert [cells.nth(at).locator(".pg-typed").inner_text() for at in range(1, 20, 5)] == before
    expect(page.locator(".pg-value-plot")).to_be_in_viewport(ratio=0.99)
    chosen = cells.nth(2).locator(".pg-typed").inner_text()
    cells.nth(2).click()
    expect(tab.field("temperature")).to_have_value("1")
    tab.press("Board (1)")
    expect(head).to_contain_text("0.7 → 1")
    tab.field("bench-prompt").press_sequentially("kr")
    page.locator("#temperature [type=range]").press("k")
    expect(tab.toast).to_contain_text("Kept temperature 1")
    expect(board.locator(".pg-typed").first).to_have_text(chosen)
    expect(tab.field("bench-prompt")).to_have_value("kr")
