import json
import re

import openpyxl
from playwright.sync_api import expect

from engine.core.options.presets import load_preset
from engine.evaluation.cases.reading import read_cases
from engine.experiments.sweep_file import read_sweep_file
from playground.experiments.examples import SAMPLES
from tests.support.real import SMOL_135M
from tests.support.running import cli
from tests.support.scripted import scripted_model


def test_job_a_from_a_loop_to_a_config_for_the_users_app(start_app, open_tab, tmp_path):
    folder = scripted_model(
        tmp_path / "model", "round and ", loops=True, search={"do_sample": True, "top_k": 20, "min_p": 0.01}
    )
    tab = open_tab(start_app("--model", folder, "--preset", "model-default")).ready()
    page = tab.page
    tab.set("max_new_tokens", 60)
    tab.set("dry_multiplier", 0.001)
    tab.press("Why is the sky blue?")
    expect(tab.view("bench-reply")).to_contain_text("cut at max_new_tokens")
    expect(page.locator(".pg-strip .again").first).to_be_visible()
    expect(tab.view("bench-chart")).to_contain_text("end token")
    page.get_by_label("Only what onnxruntime-genai can run").check()
    expect(page.locator("#dry_multiplier")).to_be_hidden()
    expect(page.locator("#repetition_penalty")).to_be_visible()

    tab.go("Experiments")
    tab.press("Vary two settings")
    tab.press("Remove case 1")
    (tmp_path / "prompts.csv").write_text("Test set;\nid;prompt\n" + "".join(f"{n};Prompt {n}\n" for n in range(5)))
    tab.upload_cases(tmp_path / "prompts.csv")
    page.get_by_label("Values of repetition_penalty", exact=True).fill("1, 100")
    page.get_by_label("Seeds").fill("5")
    expect(tab.view("run-cost")).to_contain_text(re.compile(r"150 replies: about \d+"))
    tab.press("Run")
    expect(tab.view("experiment")).to_contain_text("150 of 150 replies are done")
    expect(tab.view("results")).to_contain_text("The replies are not rated")
    tab.press("Loop rate")
    expect(page.locator(".pg-cell")).to_have_text(["100%", "0%"] * 3)
    expect(page.locator(".pg-heat .pg-excerpt")).to_have_count(6)
    assert len(tab.download("Save JSON Lines").read_text().splitlines()) == 150
    page.locator(".pg-cell").nth(3).click()
    expect(page.locator(".pg-variant")).to_contain_text("temperature 0.8, repetition_penalty 100")
    tab.press("Use these settings")
    expect(tab.toast).to_contain_text("now use")

    tab.go("Config")
    expect(tab.field("repetition_penalty")).to_have_value("100")
    tab.press("Export")
    dialog = page.get_by_role("dialog")
    tab.press("genai_config.json")
    expect(dialog.locator(".added", has_text="repetition_penalty")).to_be_visible()
    expect(dialog).to_contain_text("max_length is 1,084")
    search = json.loads(tab.download("Save genai_config.json").read_text())["search"]
    assert (search["repetition_penalty"], search["temperature"], "min_p" in search) == (100, 0.8, False)
    dialog.get_by_text("C#", exact=True).click()
    expect(dialog.locator("pre:visible")).to_contain_text('"repetition_penalty": 100.0')
    page.keyboard.press("Escape")
    expect(dialog).to_be_hidden()
    tab.press("Export")
    expect(dialog).to_be_visible()


def test_sides_stream_on_one_seed_with_the_first_difference_marked(looping_app, open_tab):
    tab = open_tab(looping_app).ready()
    tab.set("max_new_tokens", 13)
    tab.go("Experiments")
    tab.press("See two presets side by side")
    tab.choose("Variant 2", "my settings")
    expect(tab.view("estimate")).to_contain_text("Two variants are the same")
    tab.page.get_by_label("Changes of variant 2").fill("logit_bias=w=ban")
    tab.press("Run")
    sides = tab.page.locator(".pg-sides section")
    expect(sides.last).to_contain_text("cut at max_new_tokens")
    expect(sides.first.locator("mark")).to_have_text("w")
    expect(sides.last).to_contain_text("raw probabilities at token 6")
    assert len(set(re.findall(r"seed \d+", " ".join(sides.all_inner_texts())))) == 1


def test_chats_survive_a_kill_and_are_searched_renamed_exported_and_deleted(start_app, open_tab, tmp_path):
    folder = scripted_model(tmp_path / "model", "Noted.")
    app = start_app("--model", folder)
    tab = open_tab(app).ready()
    tab.ask("About <b>herons</b>")
    tab.press("New chat")
    expect(tab.messages).to_have_count(0)
    tab.ask("About cranes")
    app.process.kill()
    tab.page.close()

    tab = open_tab(start_app("--model", folder)).ready()
    chats = tab.chats
    expect(chats).to_have_text(["About cranes", "About <b>herons</b>"])
    tab.page.get_by_label("Search chats").fill("HERON")
    expect(chats).to_have_count(1)
    expect(tab.reload().page.get_by_label("Search chats")).to_have_value("HERON")
    chats.click()
    expect(tab.replies).to_have_text("Noted.")
    tab.page.on("dialog", lambda dialog: dialog.accept())
    menu = tab.page.locator(".pg-chat-row summary")
    menu.click()
    tab.press("Rename")
    tab.page.get_by_label("Name of the chat").fill("Birds: «é»")
    tab.press("Save the name")
    expect(chats).to_have_text("Birds: «é»")
    menu.click()
    assert (tab.download("Save as Markdown").read_text()[:7], tab.downloaded) == ("# Birds", "Birds é.md")
    tab.figures.locator("summary").click()
    assert cli("replay", tab.download("Replay file")) == "same\n"
    tab.press("Open in Config")
    expect(tab.view("bench-verdict")).to_contain_text("the same reply")
    tab.go("Chat")
    menu.click()
    tab.press("Delete")
    expect(chats).to_have_count(0)


def test_work_that_is_out_of_sight_is_listed_and_can_be_stopped_from_any_tab(start_app, open_tab, tmp_path):
    app = start_app("--model", scripted_model(tmp_path / "model", "on ", loops=True, slowness=60, context=10**6))
    one, two = open_tab(app).ready(), open_tab(app).ready()
    one.go("Experiments")
    one.press("Vary two settings")
    expect(one.page.get_by_label("Seeds")).to_have_value("3")
    one.page.get_by_label("Seeds").fill("500")
    one.press("Run")
    expect(one.view("experiment")).to_contain_text("of 4,500 replies")
    one.page.close()
    tasks = two.page.locator(".pg-task")
    two.page.get_by_text("1 in the background").click()
    expect(tasks).to_contain_text("of 4,500 replies")
    two.page.get_by_role("button", name="Stop Experiment: Write the first sentence").click()
    expect(tasks).to_have_count(0)
    two.go("Experiments")
    two.page.get_by_text("Saved experiments").click()
    two.page.locator("[data-action=open-experiment]").click()
    expect(two.view("experiment")).to_contain_text("of 4,500 replies are done")
    expect(two.button("Resume")).to_be_visible()

    two.set("max_new_tokens", 3)
    two.ask("First")
    two.press("Retry")
    expect(two.page.locator("#chat")).to_contain_text("2 / 2")
    two.set("max_new_tokens", 4000)
    two.send("Second")
    expect(two.replies.nth(1)).to_contain_text("on on")
    two.press("Previous version")
    expect(two.panel).to_contain_text("being generated in another version")
    two.press("Stop")
    expect(two.panel).not_to_contain_text("being written")
    two.press("Next version")
    expect(two.figures.last).to_contain_text("stopped")


def test_a_comparison_with_another_model_leaves_the_models_form_alone(start_app, open_tab, tmp_path):
    tab = open_tab(start_app("--model", scripted_model(tmp_path / "mine", "Mine"))).ready()
    tab.ask("Hi")
    tab.go("Models")
    tab.unfold("Expert settings")
    tab.page.get_by_label("Threads").fill("7")
    tab.go("Experiments")
    tab.press("See two presets side by side")
    tab.page.get_by_label("Changes of variant 2").fill(f"model={scripted_model(tmp_path / 'other', 'Other')}")
    tab.press("Run")
    expect(tab.page.locator(".pg-sides .pg-typed")).to_have_text(["Mine", "Other"])
    assert tab.ask("Again") == "Mine"
    tab.go("Models")
    expect(tab.page.get_by_label("Threads")).to_have_value("7")


def test_a_file_of_cases_is_shown_before_it_runs_and_its_column_can_be_picked(looping_app, open_tab, tmp_path):
    tab = open_tab(looping_app).ready()
    tab.set("max_new_tokens", 3)
    tab.go("Experiments")
    (tmp_path / "ours.csv").write_text("id,query\n1,<b>Why</b>\n2,\n")
    tab.upload_cases(tmp_path / "ours.csv")
    preview = tab.view("cases-file")
    expect(preview).to_contain_text("The columns are 'id' and 'query'")
    tab.choose("Role of query", "Prompt")
    expect(preview.locator("td > span")).to_have_text(["1", "<b>Why</b>"])
    expect(preview).to_contain_text("line 3: there is no prompt")
    tab.press("Run")
    expect(tab.view("experiment")).to_contain_text("1 of 1 replies are done")
    assert '"case.id": "1"' in tab.download("Save JSON Lines").read_text()

    tab.page.get_by_label("Seeds").fill("3")
    expect(tab.reload().page.get_by_label("Seeds")).to_have_value("3")
    expect(preview.locator("td > span")).to_have_text(["1", "<b>Why</b>"])
    tab.press("Remove ours.csv")
    (tmp_path / "lone.csv").write_text("Query\nHow\n")
    tab.upload_cases(tmp_path / "lone.csv")
    expect(preview).to_contain_text("lone.csv: 2 cases")
    tab.choose("Prompt column", "Query")
    expect(preview.locator("td > span")).to_have_text(["How"])
    expect(tab.view("experiment")).to_contain_text("ours.csv")


def test_from_a_spreadsheet_through_a_kill_to_the_exported_winner(start_app, open_tab, converted, tmp_path):
    book = openpyxl.Workbook()
    for row in [
        ("Ticket", "Expected"),
        *((case.prompt, case.expected) for case in read_cases(SAMPLES / "tickets.csv").cases[:36]),
    ]:
        book.active.append(row)
    book.save(tmp_path / "tickets.xlsx")
    folder = converted(SMOL_135M, "int8")
    tab = open_tab(app := start_app("--model", folder)).ready()
    tab.set("max_new_tokens", 6)
    tab.go("Experiments")
    tab.upload_cases(tmp_path / "tickets.xlsx")
    expect(tab.page.get_by_label("Role of Ticket")).to_have_value("prompt")
    tab.unfold("What the search may do")
    expect(tab.page.get_by_role("checkbox", name="prompt_template")).to_be_checked()
    tab.page.get_by_label("Trials").fill("3")
    tab.press("Find the best settings")
    expect(tab.page.locator(".pg-plot circle").first).to_be_visible()
    app.process.kill()
    tab.page.close()

    tab = open_tab(start_app("--model", folder), resumes=True).ready()
    tab.press("Resume")
    results = tab.view("results")
    expect(results).to_contain_text(
        re.compile(r"On 12 cases that the search did not learn from, the winner scores \d+%")
    )
    expect(tab.page.locator(":not(.pg-rungs) > .pg-plot circle")).to_have_count(4)
    expect(results.get_by_role("row", name="Nearest examples")).to_contain_text(" of 12")
    tab.press("Save as preset")
    expect(tab.toast).to_contain_text("Saved as the preset tickets-1")
    tab.press("Export")
    tab.press("Python")
    program, preset = tab.download("Save tuned.py").read_text(), load_preset("tickets-1").values
    assert "billing" in program and preset["do_sample"] is False
    compile(program, "tuned.py", "exec")
    tab.press("Close")
    assert read_sweep_file(tab.download("Save as a sweep file")).experiment.optimize.trials == 3

    tab.press("Cases")
    results.locator("td:last-child .failed").first.click()
    expect(tab.view("expected")).to_contain_text(re.compile(r"probability of .* diverges from it at token \d"))
