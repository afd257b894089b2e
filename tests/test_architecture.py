"""What import-linter cannot see: what is really loaded, and when."""

import subprocess
import sys

import pytest

from run import ROOT


@pytest.mark.parametrize(
    ("module", "kept_out"),
    [
        ("app", ["engine", "numpy"]),
        ("playground.cli", ["engine", "numpy"]),
        ("playground.commands.dispatch", ["gradio", "onnxruntime", "onnx"]),
        ("playground.server", ["onnxruntime"]),
    ],
)
def test_what_is_heavy_or_can_crash_is_not_loaded_early(module, kept_out):
    program = f"import sys, {module}; print([name for name in {kept_out} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).strip() == "[]"
