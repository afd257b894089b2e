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
        ("engine.worker.spawn", ["numpy", "pydantic"]),
        ("playground.commands.dispatch", ["gradio", "onnxruntime", "onnx"]),
        ("playground.server.app", ["onnxruntime"]),
    ],
)
def test_what_is_heavy_or_can_crash_is_not_loaded_early(module, kept_out):
    program = f"import sys, {module}; print([name for name in {kept_out} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).strip() == "[]"


def test_gradio_is_imported_without_parsing_its_components_source():
    """That leans on a name inside Gradio, so this fails when it goes."""
    program = """
import sys
sys.addaudithook(lambda event, details: event == "open" and str(details[0]).endswith(".pyi") and print(details[0]))
from playground.startup import import_gradio
import_gradio()
import gradio
print(gradio.Slider(0, 1).maximum)
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).strip() == "1"
