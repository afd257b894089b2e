"""The import boundaries of docs/architecture.md."""

import ast
import subprocess
import sys

import pytest

from run import ROOT

# Each of these may be imported only from within the places after it.
BOUNDARIES = {
    "onnxruntime": ["engine/runtime"],
    "gradio": ["playground/page", "playground/server.py"],
    "fastapi": ["playground/api", "playground/page/routes.py", "playground/server.py"],
    "sqlite3": ["playground/saved"],
    "huggingface_hub": ["engine/sources/hub.py"],
    "playground": ["playground", "app.py"],
    "playground.page": ["playground/page", "playground/server.py"],
    "engine.tuning": ["engine/tuning", "engine/doctor.py", "playground"],
    "engine.worker": ["engine/worker", "engine/tuning", "engine/doctor.py", "playground"],
    "engine.runtime.runner": ["engine/runtime", "engine/generation", "engine/generator.py"],
    **{name: [] for name in ("torch", "transformers", "onnxruntime_genai", "tests", "benchmarks")},
}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (f"{prefix}{alias.name}." for alias in node.names)


SOURCES = {
    path: set(imports_of(path))
    for pattern in ("app.py", "engine/**/*.py", "playground/**/*.py")
    for path in ROOT.glob(pattern)
}


@pytest.mark.parametrize("module", BOUNDARIES)
def test_a_module_is_imported_only_where_it_belongs(module):
    importers = [path for path, names in SOURCES.items() if any(name.startswith(f"{module}.") for name in names)]
    assert bool(importers) == bool(BOUNDARIES[module])
    assert [
        path for path in importers if not any(path.is_relative_to(ROOT / place) for place in BOUNDARIES[module])
    ] == []


@pytest.mark.parametrize(
    ("module", "kept_out"),
    [
        ("app", ["engine", "numpy"]),
        ("playground.cli", ["gradio", "onnxruntime"]),
        ("playground.server", ["onnxruntime"]),
    ],
)
def test_what_is_heavy_or_can_crash_is_not_loaded_early(module, kept_out):
    program = f"import sys, {module}; print([name for name in {kept_out} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).strip() == "[]"
