"""The browser tests also run on the oldest Gradio that requirements.txt allows."""

import re

import pytest

from run import ROOT
from tests.support.needs import chromium, with_overlay

_FILES = sorted((ROOT / "tests" / "playground" / "browser").glob("test_*.py"))


def test_the_oldest_allowed_version_is_the_one_that_is_imported():
    [oldest] = re.findall(r"^gradio>=([\d.]+),<7$", (ROOT / "requirements.txt").read_text(encoding="utf-8"), re.M)
    result = with_overlay("oldest-gradio", "-c", "import gradio; print(gradio.__version__)")
    assert result.stdout.strip() == f"{oldest}.0", result.stderr


@pytest.mark.parametrize("files", [_FILES[::2], _FILES[1::2]], ids=["first half", "second half"])
def test_the_browser_tests_pass_on_the_oldest_gradio(files, tmp_path):
    chromium()
    result = with_overlay("oldest-gradio", "-m", "pytest", "-q", f"--basetemp={tmp_path / 'run'}", *files)
    assert result.returncode == 0, (result.stdout + result.stderr)[-6000:]
    assert re.search(r"\d+ passed", result.stdout.splitlines()[-1])
