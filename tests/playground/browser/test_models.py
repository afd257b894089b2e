import re

from playwright.sync_api import expect

from tests.engine.directml.conftest import directml, dml_text  # noqa: F401
from tests.support import tiny
from tests.support.running import wait_until
from tests.support.scripted import scripted_model


def test_choose_open_tune_remember_and_delete(start_app, open_tab, hub, tiny_text, tmp_path, home):
    hub.add("someone/both", tiny.write_checkpoint(tmp_path / "source"))
    hub.add("someone/both", scripted_model(tmp_path / "scripted", "From the Hub"), under="cpu")
    app = start_app("--model", tiny_text)
    tab = open_tab(app).ready()
    tab.open_model(tmp_path / "nowhere")
    expect(tab.toast).to_contain_text("There is no folder")
    phi = tab.page.get_by_role("region", name="microsoft/Phi-3.5-vision-instruct-onnx")
    expect(phi).to_contain_text(
        re.compile(r"CPU 3.2 GB.*3.2 GB download\s*(Fits|Too large)needs about 4.2 GB of", re.S)
    )
    expect(tab.page.get_by_label("Threads")).to_be_hidden()
    tab.unfold("Expert settings")
    expect(tab.page.get_by_label("DirectML graph capture")).to_be_hidden()
    tab.page.get_by_label("Threads").fill("3")
    tab.open_model("someone/both")
    expect(tab.banner).to_contain_text("model.safetensors (safetensors, converted on opening")
    phi.scroll_into_view_if_needed()
    expect(tab.banner).to_be_in_viewport(ratio=1)
    tab.banner.get_by_role("button", name="cpu (ONNX").click()
    row = tab.page.get_by_role("region", name="someone/both")
    expect(row).to_contain_text(re.compile("On disk.*Loaded.*Threads3", re.S))
    assert "model.safetensors" not in hub.downloads

    hub.is_down = True
    again = open_tab(start_app()).ready("someone/both/cpu")
    assert again.ask("Hi") == "From the Hub"
    again.go("Models")
    again.unfold("Expert settings")
    expect(again.page.get_by_label("Threads")).to_have_value("3")
    again.page.get_by_label("Threads").fill("1")
    again.press("Open text")
    expect(again.page.get_by_role("region", name="text")).to_contain_text("Threads1")

    tab.page.on("dialog", lambda dialog: dialog.accept())
    tab.press("Delete someone/both")
    expect(tab.toast.get_by_text("Unload it")).to_be_in_viewport(ratio=1)
    tab.press("Unload")
    expect(tab.status).to_contain_text("No model loaded")
    tab.press("Delete someone/both")
    expect(row).to_have_count(0)
    assert list((home / "models").iterdir()) == []
    wait_until(lambda: not app.workers())


def test_directmls_mode_is_shown_and_switched_and_a_small_card_leads_to_the_cpu(
    directml,  # noqa: F811
    dml_text,  # noqa: F811
    start_app,
    open_tab,
):
    tab = open_tab(start_app("--model", dml_text)).ready(provider="DirectML, graph capture")
    tab.go("Models")
    expect(tab.view("shelf")).to_contain_text("Self-check")
    tab.unfold("Expert settings")
    tab.page.get_by_label("DirectML graph capture").uncheck()
    tab.press("Reload with these settings")
    tab.ready(provider="DirectML, no graph capture")
    tab.go("Config")
    tab.press("Export")
    expect(tab.page.locator(".pg-export")).to_contain_text("always uses graph capture")
    tab.press("Close")
    tab.go("Models")
    directml.play(video_memory="1 MB", adapters=[{"Discrete": "1"}])
    tab.press("Reload with these settings")
    tab.press("Use the CPU")
    tab.ready(provider="CPU")
