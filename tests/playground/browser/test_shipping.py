"""From a sheet to a verified bundle, in a real browser and with a real model."""

import re
import zipfile

import pytest
from playwright.sync_api import expect

from playground.experiments.examples import SAMPLES
from tests.support.real import SMOL_135M
from tests.support.shipping import run_python

_LONG = 900_000


@pytest.mark.usefixtures("environments")
def test_from_payments_to_a_verified_bundle(start_app, open_tab, converted, tmp_path):
    (sheet := tmp_path / "payments.csv").write_bytes(
        b"".join((SAMPLES / "payments.csv").read_bytes().splitlines(True)[:25])
    )
    tab = open_tab(start_app("--model", converted(SMOL_135M, "int8"))).ready()
    tab.set("max_new_tokens", 48)
    tab.go("Experiments")
    tab.upload_cases(sheet)
    tab.unfold("What the search may do")
    tab.page.get_by_label("Trials").fill("1")
    tab.press("Find the best settings")
    expect(tab.view("results")).to_contain_text("cases that the search did not learn from", timeout=_LONG)
    [score] = re.findall(r"the winner scores (\d+%)", tab.view("results").inner_text())
    tab.press("Export")
    tab.press("Make the bundle")
    card = tab.page.get_by_role("region", name="Bundle tuned-1")
    expect(card).to_contain_text(f"In the playground it scored {score}", timeout=_LONG)
    tab.press("Verify")
    expect(card).to_contain_text(re.compile(r"(\d\d) of \1 the same in onnxruntime-genai"), timeout=_LONG)
    expect(card.locator(".pg-measured")).to_contain_text(re.compile(f"Score{score}.*tokens/sPeak memory"))
    with tab.page.expect_download(timeout=_LONG) as download:
        card.get_by_role("link", name="Download zip").click()
    zipfile.ZipFile(download.value.path()).extractall(tmp_path / "elsewhere")
    printed, _ = run_python(tmp_path / "elsewhere" / "tuned-1", "main.py", "Paid Ann $5 on 2026-01-02.")
    assert printed.startswith("{")
    tab.page.keyboard.press("Escape")
    expect(tab.view("results").get_by_role("button", name="Export")).to_be_focused()
