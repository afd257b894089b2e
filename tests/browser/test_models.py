from playwright.sync_api import expect

from tests.directml.conftest import directml, dml_text  # noqa: F401
from tests.support import tiny
from tests.support.scripted import scripted_model


def test_choose_open_tune_remember_and_delete(start_app, open_tab, hub, tiny_text, tmp_path, home):
    hub.add("someone/both", tiny.write_checkpoint(tmp_path / "source"))
    hub.add("someone/both", scripted_model(tmp_path / "scripted", "From the Hub"), under="cpu")
    app = start_app("--model", tiny_text)
    tab = open_tab(app).ready()
    tab.go("Models")
    own, source = tab.page.locator("#own-models"), tab.page.get_by_label("Model folder or Hub id")
    expect(tab.page.locator("#catalogue")).to_contain_text("microsoft/Phi-3.5-vision-instruct-onnx")

    source.fill(str(tmp_path / "nowhere"))
    tab.press("Open")
    expect(tab.page.locator("#models-message")).to_contain_text("There is no folder")
    source.fill("someone/both")
    tab.page.get_by_label("Threads").fill("3")
    tab.press("Open")
    expect(tab.banner).to_contain_text("model.safetensors (safetensors, converted here")
    tab.banner.get_by_role("button", name="cpu (ONNX").click()
    expect(own).to_contain_text("Threads3")
    assert "model.safetensors" not in hub.downloads

    hub.is_down = True
    again = open_tab(start_app()).ready("someone/both/cpu")
    assert again.ask("Hi") == "From the Hub"
    again.go("Models")
    expect(again.page.get_by_label("Threads")).to_have_value("3")
    again.press(f"Open {tiny_text} again")
    again.ready("textCPU")

    tab.page.on("dialog", lambda dialog: dialog.accept())
    tab.press("Delete someone/both, download")
    expect(tab.page.locator("#models-message")).to_contain_text("Unload it")
    tab.press("Unload")
    expect(own).to_contain_text("No model is loaded")
    tab.press("Delete someone/both, download")
    expect(own).not_to_contain_text("Downloaded and converted")
    assert (list((home / "models").iterdir()), app.workers()) == ([], [])


def test_directmls_mode_is_shown_and_switched_and_a_small_card_leads_to_the_cpu(
    directml,  # noqa: F811
    dml_text,  # noqa: F811
    start_app,
    open_tab,
):
    tab = open_tab(start_app("--model", dml_text)).ready("DirectML, graph capture")
    tab.go("Models")
    expect(tab.page.locator("#own-models")).to_contain_text("Self-check")
    tab.page.get_by_label("DirectML graph capture").uncheck()
    tab.press("Reload with these settings")
    tab.ready("DirectML, no graph capture")
    tab.go("Config")
    tab.press("Export")
    expect(tab.page.locator(".pg-export")).to_contain_text("always uses graph capture")
    tab.press("Close")
    tab.go("Models")
    directml.play(video_memory="1 MB", adapters=[{"Discrete": "1"}])
    tab.press("Reload with these settings")
    tab.press("Use the CPU")
    tab.ready("textCPU")
