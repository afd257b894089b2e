"""Windows users get onnxruntime 1.24.4, so the engine's tests run on that too."""

import os
import subprocess
import sys

from run import ROOT, TOOLS
from tests.support.needs import need

# These have their own browser, install or download, or never load a graph.
_LEFT_OUT = ("browser", "test_oldest_runtime.py", "test_packaging.py", "test_real_models.py", "test_hub.py")
_LEFT_OUT += ("test_cli.py", "test_params.py", "test_preset_files.py", "test_pictures.py")


def test_the_engines_tests_pass_on_onnxruntime_1_24_4():
    overlay = TOOLS / "onnxruntime-1.24"
    need(overlay.is_dir(), "needs onnxruntime 1.24.4: python run.py test --full")

    def python(*arguments):
        environment = {**os.environ, "PYTHONPATH": str(overlay)}
        return subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True)

    assert python("-c", "import onnxruntime; print(onnxruntime.__version__)").stdout.strip() == "1.24.4"
    result = python("-m", "pytest", "-q", *(f"--ignore=tests/{name}" for name in _LEFT_OUT))
    assert result.returncode == 0, result.stdout[-6000:]
