"""Windows users get onnxruntime 1.24.4, so the engine's tests run on that too."""

import re

import pytest

from tests.support.needs import on_oldest_runtime

# The other files have their own browser, server, install or download, or never load a graph. Each group is one run.
_ON_GRAPHS = {
    "loading": "convert/test_convert sources/test_finding_models sources/test_folders",
    "families": "families/test_other_exports families/test_phi_vision",
    "generation": "generation/test_generation generation/test_scoring sampling/test_beams text/test_text",
    "scheduler": "generation/test_scheduler",
    "speculation": "generation/test_speculation",
    "runtime": "runtime/test_diagnosis runtime/test_memory runtime/test_webgpu worker/test_worker",
}


def test_the_older_runtime_is_the_one_that_is_imported():
    assert on_oldest_runtime("-c", "import onnxruntime; print(onnxruntime.__version__)").stdout.strip() == "1.24.4"


@pytest.mark.parametrize("group", _ON_GRAPHS)
def test_the_engines_tests_pass_on_onnxruntime_1_24_4(group, tmp_path):
    files = [f"tests/engine/{name}.py" for name in _ON_GRAPHS[group].split()]
    # genai runs on the newest runtime, whose int4 kernels round otherwise on some processors.
    chosen = ["-k", "not builder_made_smollm2"]
    result = on_oldest_runtime("-m", "pytest", "-q", f"--basetemp={tmp_path / 'run'}", *chosen, *files)
    assert result.returncode == 0, (result.stdout + result.stderr)[-6000:]
    assert re.search(r"\d+ passed", result.stdout.splitlines()[-1])
