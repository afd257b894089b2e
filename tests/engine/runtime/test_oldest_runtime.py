"""Windows users get onnxruntime 1.24.4, so the engine's tests run on that too."""

from tests.support.needs import on_oldest_runtime

# The rest have their own browser, server, install or download, or never load a graph.
_ON_GRAPHS = (
    "beams convert diagnosis finding_models folders generation memory "
    "other_exports phi_vision scheduler scoring speculation text webgpu"
)


# What they ask of the runtime, quicker ones ask too.
_SLOW = (
    "arrivals twenty_replies lost_worker as_in_transformers genais_processor main_guard killed_conversion "
    "real_greedy real_optimum each_architecture"
)


def test_the_engines_tests_pass_on_onnxruntime_1_24_4():
    assert on_oldest_runtime("-c", "import onnxruntime; print(onnxruntime.__version__)").stdout.strip() == "1.24.4"
    result = on_oldest_runtime(
        "-m",
        "pytest",
        "-q",
        "-k",
        # genai runs on the newest runtime, whose int4 kernels round otherwise on some processors.
        " and ".join(f"not {words}" for words in ("builder_made_smollm2", *_SLOW.split())),
        *(f"tests/test_{name}.py" for name in _ON_GRAPHS.split()),
    )
    assert result.returncode == 0, result.stdout[-6000:]
