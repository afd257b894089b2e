import re
import shutil

from playwright.sync_api import expect

from tests.support import tiny
from tests.support.real import SMOL_135M


def test_job_c_from_an_inert_slider_to_a_branch(start_app, open_tab, converted, tmp_path):
    folder = shutil.copytree(converted(SMOL_135M, "fp32"), tmp_path / "model")
    config = folder / "genai_config.json"
    tiny.edit_json(config, lambda config: config["search"].update(do_sample=True, top_k=1, random_seed=0))
    tab = open_tab(start_app("--model", folder, "--preset", "model-default")).ready()
    page = tab.page
    tab.set("max_new_tokens", 24)
    original = tab.ask("Write a story about a lighthouse.")
    tab.press("Open in Config")
    chart, verdict, tokens = tab.view("bench-chart"), tab.view("bench-verdict"), page.locator("[data-at]")

    tab.set("temperature", 1.2, slider=True)
    expect(tab.note("temperature")).to_contain_text("top_k is 1 from the model's config")
    expect(verdict).to_contain_text("the same reply")
    expect(chart).to_contain_text(re.compile("1 of 49,152 tokens survives.*cut by top_k", re.S))
    tab.press("Set top_k to 40, for temperature")
    expect(chart).to_contain_text("40 of 49,152 tokens survive")
    expect(verdict).to_contain_text("it would say")

    band, track = page.locator("[data-view=top_k-range] i").first, page.locator("#top_k [type=range]").bounding_box()
    expect(tab.view("top_k-range")).to_contain_text("same reply")
    assert all(abs(band.bounding_box()[axis] - track[axis]) < 16 for axis in "xy")

    uncertain = page.locator(".pg-strip .open").nth(1)
    position = int(uncertain.get_attribute("data-at"))
    tokens.nth(position + 1).click()
    expect(chart).to_contain_text(f"Token {position + 2}")
    page.keyboard.press("ArrowLeft")
    expect(chart).to_contain_text(f"Token {position + 1}")
    for option, value in (("top_p", 0.4), ("min_p", 0.9)):
        before = chart.inner_text()
        tab.set(option, value, slider=True)
        expect(chart).to_contain_text(f"cut by {option}")
        assert chart.inner_text() != before
    for part in (tokens.first, page.locator("button.pg-candidate").last, page.locator("#min_p")):
        expect(part).to_be_in_viewport(ratio=1)

    page.locator("button.pg-candidate").nth(1).click()
    expect(page.locator(".pg-version")).to_have_count(2)
    expect(tab.view("bench-reply")).to_contain_text("24 tokens")
    expect(page.locator(".pg-strip .forced")).to_have_attribute("data-at", str(position))
    page.get_by_text("Exact prompt").click()
    expect(tab.view("exact-prompt")).to_contain_text("<|im_start|>user")
    tab.press("Use in chat")
    expect(page.locator(".pg-version").last).to_contain_text("in the chat")
    tab.go("Chat")
    expect(page.locator("#chat")).to_contain_text("2 / 2")
    assert tab.replies.last.inner_text() != original


def test_the_token_on_the_chart_is_in_view_after_a_long_reply(looping_app, open_tab):
    tab = open_tab(looping_app, (375, 667)).ready()
    tab.set("max_new_tokens", 300)
    tab.press("Why is the sky blue?")
    picked = tab.page.locator("[data-picked]").get_attribute("data-picked", timeout=60_000)
    expect(tab.page.locator(f'[data-at="{picked}"]')).to_be_in_viewport()


def test_beams_run_on_the_bench_and_the_length_penalty_ranks_them_anew(start_app, open_tab, tmp_path):
    folder = tiny.tiny_model(tmp_path / "model", eos_token_id=list(range(0, 256, 16)))
    tab = open_tab(start_app("--model", folder)).ready()
    tab.set("num_beams", 6, slider=True)
    expect(tab.note("num_beams")).to_contain_text("Conflict: do_sample is true")
    tab.press("Set do_sample to false, for num_beams")
    expect(tab.note("num_beams")).not_to_contain_text("Conflict")
    tab.press("Why is the sky blue?")
    expect(tab.page.locator("button.pg-candidate")).to_have_count(8)
    lengths = tab.page.locator(".pg-beams .ended td:nth-child(3)")
    before = lengths.all_inner_texts()
    tab.unfold("Beams")
    tab.field("length_penalty").fill("10")
    expect(tab.page.locator(".pg-beams")).to_contain_text("length_penalty 10")
    assert sorted(before) == sorted(lengths.all_inner_texts()) and before != lengths.all_inner_texts()
