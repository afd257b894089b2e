"""run.py, in a copy whose app says how it was started, with empty wheels in place of the runtimes."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from run import PYTHONS, ROOT, THIS_PYTHON

APP = """
import importlib.metadata, json, pathlib, sys
names = sorted(found.name for found in importlib.metadata.distributions() if found.name.startswith("onnxruntime"))
print(json.dumps([pathlib.Path(sys.prefix).name, names, sys.argv[1:]]))
"""
# Run by an interpreter, this makes it pass for one that has no wheels.
AS_TOO_NEW = "import run, sys; run.THIS_PYTHON = '3.15'; sys.exit(run.main(sys.argv[1:]))"


def write_wheel(folder, name):
    stem = f"{name.replace('-', '_')}-9.0"
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 9.0\n")
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")


class Checkout:
    def __init__(self, folder):
        self.folder = folder
        shutil.copy(ROOT / "run.py", folder)
        (folder / "app.py").write_text(APP)
        (folder / "requirements.txt").write_text("onnxruntime-directml\n")
        for name in ("onnxruntime-directml", "onnxruntime-gpu"):
            write_wheel(folder, name)

    def run(self, *arguments, start=("run.py",), status=0, **variables):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
        environment |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": self.folder.as_uri(), "PIP_CONFIG_FILE": os.devnull}
        command = [sys.executable, *start, *arguments]
        result = subprocess.run(command, cwd=self.folder, env=environment | variables, capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        self.told = result.stderr
        return json.loads(result.stdout) if result.stdout else None


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    made = Checkout(tmp_path_factory.mktemp("a folder"))
    assert made.run("doctor") == [".venv", ["onnxruntime-directml"], ["doctor"]]
    return made


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS has no CUDA")
@pytest.mark.slow
def test_a_runtime_has_its_own_environment_and_is_remembered_once_it_is_set_up(checkout):
    assert checkout.run("--port", "1", "--runtime", "CUDA") == [".venv-cuda", ["onnxruntime-gpu"], ["--port", "1"]]
    assert checkout.run("--", "--runtime")[::2] == [".venv-cuda", ["--", "--runtime"]]
    assert checkout.told == "Using the cuda runtime, as last chosen. --runtime default goes back.\n"
    checkout.run("--runtime=webgpu", status=1)
    assert "Could not install" in checkout.told
    assert checkout.run()[0] == ".venv-cuda"
    assert checkout.run("--runtime=default") == checkout.run() == [".venv", ["onnxruntime-directml"], []]
    assert checkout.told == ""


@pytest.mark.parametrize("arguments", [["--runtime", "rocm"], ["--runtime"]])
def test_an_unknown_runtime_is_refused_with_the_known_ones(tmp_path, arguments):
    checkout = Checkout(tmp_path)
    checkout.run(*arguments, status=2)
    assert "Use one of default, " in checkout.told


def test_an_environment_of_another_python_is_made_anew(checkout):
    config, leftover = checkout.folder / ".venv" / "pyvenv.cfg", checkout.folder / ".venv" / "leftover"
    config.write_text(config.read_text().replace(f"version = {THIS_PYTHON}", "version = 3.15"))
    leftover.touch()
    assert checkout.run()[:2] == [".venv", ["onnxruntime-directml"]]
    assert not leftover.exists()


def test_a_python_without_wheels_hands_over_to_one_with_them_or_says_what_to_install(checkout):
    too_new, others = ("-c", AS_TOO_NEW), str(Path(sys._base_executable).parent)
    assert checkout.run("doctor", start=too_new, PATH=others)[::2] == [".venv", ["doctor"]]
    assert checkout.told.startswith("There is no onnxruntime for this Python, so ")
    checkout.run(start=too_new, PATH=str(checkout.folder), status=1)
    assert f"is 3.15, 64-bit. Install Python {PYTHONS[0]}" in checkout.told
