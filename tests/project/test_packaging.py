import json
import shutil
import subprocess
import sys

import pytest
from packaging.requirements import Requirement

from run import ROOT


@pytest.mark.parametrize(
    ("platform", "machine", "python", "runtime"),
    [
        ("win32", "AMD64", "3.11", "onnxruntime-directml"),
        ("win32", "AMD64", "3.14", "onnxruntime-directml"),
        ("win32", "AMD64", "3.15", "onnxruntime"),
        ("win32", "ARM64", "3.12", "onnxruntime"),
        ("linux", "x86_64", "3.11", "onnxruntime"),
        ("darwin", "arm64", "3.13", "onnxruntime"),
    ],
)
def test_each_platform_gets_exactly_one_runtime(platform, machine, python, runtime):
    lines = [line for line in (ROOT / "requirements.txt").read_text().splitlines() if line.startswith("onnxruntime")]
    environment = {"sys_platform": platform, "platform_machine": machine, "python_version": python}
    assert [item.name for item in map(Requirement, lines) if item.marker.evaluate(environment)] == [runtime]


def test_the_wheel_runs_outside_the_checkout_with_its_presets_and_page(tmp_path, tiny_text, monkeypatch):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "tests", "build", "*.egg-info", "__pycache__"))
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site, source]
    subprocess.run(install, check=True, capture_output=True)
    shutil.rmtree(source)
    monkeypatch.setenv("PYTHONPATH", str(site))
    [program] = (site / "bin").iterdir()
    arguments = ["generate", "--model", tiny_text, "--preset", "creative", "--set", "max_new_tokens=3", "--json", "Hi"]
    result = json.loads(subprocess.run([program, *arguments], cwd=tmp_path, check=True, capture_output=True).stdout)
    assert (result["params"]["top_k"], len(result["token_ids"])) == (100, 3)
    files = [{path.relative_to(root) for path in root.glob("playground/[a-z]*/*.*")} for root in (site, ROOT)]
    assert files[0] == files[1]
    assert {".py", ".html", ".css", ".js"} <= {path.suffix for path in files[0]}
