"""Runs Windows Python from Linux, through `lab`: its own tests, the page, and other packages beside ours."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from playwright.sync_api import expect

from engine import Model
from engine.evaluation.cases.case import Case
from engine.evaluation.example_pool import ExamplePool, PoolEntry
from engine.shipping.bundle_format import read_recorded_cases
from run import ROOT, TOOLS
from tests.playground.browser.conftest import open_tab  # noqa: F401
from tests.support import architectures, phi, tiny
from tests.support.needs import need
from tests.support.running import InspectableModel, reply, wait_until
from tests.support.shipping import bundled

LAB, OVERLAYS = ROOT / "tests" / "windows" / "lab", TOOLS / "windows" / "overlays"
# Those that lean most on the system. A new process takes ten seconds there, so they are few.
ON_THE_CPU = (
    "tests/windows/test_system.py",
    "tests/engine/worker/test_worker.py::test_the_worker_gives_the_in_process_reply_and_survives_bad_input",
    "tests/playground/commands/test_cli.py::test_generate_json_with_a_picture_and_a_prompt_on_stdin",
    "tests/playground/commands/test_cli.py::test_a_busy_default_port_moves_on_but_a_chosen_one_does_not",
    "tests/playground/api/test_safety.py::test_the_app_calls_nobody_as_it_starts_and_answers",
    "tests/playground/store/test_saved.py::test_a_chat_comes_back_whole_and_the_bench_works_on_it",
    "tests/playground/store/test_saved.py::test_a_format_1_store_is_migrated_whole_beside_a_copy_of_itself",
    "tests/engine/sources/test_hub.py::test_a_cancelled_download_keeps_the_old_model_and_never_passes_for_whole",
    "tests/engine/sources/test_hub.py::test_a_leftover_with_a_very_long_path_stops_neither_a_download_nor_a_deletion",
    "tests/playground/store/test_shared_work.py::test_two_apps_never_share_a_tabs_file",
    "tests/playground/store/test_shared_work.py::test_a_damaged_result_is_generated_again",
    "tests/engine/core/test_preset_files.py",
    "tests/engine/core/test_confined.py",
    "tests/engine/runtime/test_memory.py::test_where_pages_are_committed_at_once_a_batch_has_no_spare_rows",
)

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="this is Windows itself")


@pytest.fixture(autouse=True)
def _lab():
    need((TOOLS / "windows" / "packages.done").exists(), "needs Wine: tests/windows/lab setup")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """In float32, so that its tokens can be held to the CPU's."""
    folder = tmp_path_factory.mktemp("wine") / "model"
    return tiny.tiny_model(folder, "fp32", "dml", max_position_embeddings=256, eos_token_id=tiny.END)


def lab(*arguments, status=0, stdin=None, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    result = subprocess.run([LAB, *map(str, arguments)], cwd=ROOT, env=environment, stdin=stdin, capture_output=True)
    out, err = (stream.decode(errors="replace").replace("\r\n", "\n") for stream in (result.stdout, result.stderr))
    assert result.returncode == status, (out + err)[-8000:]
    return out, err


def all_pass(*arguments, **variables):
    out, _ = lab("test", "-q", "--tb=short", *arguments, **variables)
    assert all("../shared" in line for line in out.splitlines() if line.startswith("SKIPPED")), out[-4000:]
    assert re.fullmatch(r"\d+ passed(, \d+ (deselected|skipped|warnings?))* in .*", out.splitlines()[-1]), out[-4000:]


def test_the_real_directml(phi_builds, tmp_path):
    # Windows Python does not find them under their path among the tools.
    builds = shutil.copytree(phi_builds, tmp_path / "phi")
    checkpoints = shutil.copytree(architectures.checkpoints()[0], tmp_path / "checkpoints")
    all_pass("tests/windows/test_real_directml.py", PHI_BUILDS=builds, TINY_CHECKPOINTS=checkpoints)


def test_the_worker_commands_server_store_and_files():
    all_pass(*ON_THE_CPU)


def test_windows_ml_in_place_of_the_directml_package(model):
    arguments = ("app.py", "doctor", "--model", model, "--compare", "--no-fallback")
    report, _ = lab("python", *arguments, PYTHONPATH=OVERLAYS / "windowsml")
    assert re.search(r"onnxruntime: 1\.30.*onnxruntime-windowsml", report)
    assert re.search(r"DirectML.dll: .*windowsml.*\(1\.15\.4\S*\)\n", report)
    assert "Provider: DirectML, graph capture\n" in report
    assert "no more than rounding explains" in report
    assert re.search(r"Packages: .*windowsml 2\.5", report)  # Its catalogue is empty here, which must do no harm.


CITY = {"type": "object", "properties": {"city": {"enum": ["Rome", "Oslo"]}, "hot": {"type": "boolean"}}}
CITY |= {"required": ["city", "hot"], "additionalProperties": False}
CALLING_TEMPLATE = (
    "{% for one in tools or [] %}{{ one.function.name }}{% endfor %}{% for message in messages %}<|{{ message.role }}|>"
    "{{ message.content }}{% for call in message.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>"
    "{% endfor %}<|end|>{% endfor %}<|assistant|>"
)
BUNDLED = {
    "label": {"reply_start": "Category:", "regex": r"Category: [a-z]{4}\. [a-z]{9}", "stop": ["."]},
    "fields": {"json_schema": json.dumps(CITY)},
    "call": {"tools": json.dumps([{"name": "go", "parameters": CITY}]), "tool_choice": "required"}
    | {"chat_template": CALLING_TEMPLATE},
}
# Runs each bundle's own test, and prints its device. One process does all, since a new one takes ten seconds.
TEST_BUNDLES = """
import gc, sys, unittest
for folder in sys.argv[1:]:
    sys.path.insert(0, folder + "/python")
    import assistant, test_cases
    assert unittest.main(test_cases, argv=["test"], exit=False).result.wasSuccessful(), folder
    print("\\nRan in", assistant.og.__version__, assistant.Assistant().model.device_type)
    del sys.modules["assistant"], sys.modules["test_cases"]
    gc.collect()
"""


@pytest.mark.parametrize(
    ("overlay", "provider", "windows_ml", "expected"),
    [
        ("genai-directml", "dml", False, "0.13.1 DirectML"),
        ("genai-winml", "dml", True, "0.18.0 DirectML"),
        ("genai-winml", "cpu", True, "0.18.0 CPU"),
    ],
)
def test_bundles_give_their_recorded_replies(model, phi_builds, tmp_path, overlay, provider, windows_ml, expected):
    """From a config that names no provider, as Microsoft's GPU builds have."""
    folder = shutil.copytree(model, tmp_path / "model")
    tiny.edit_json(folder / "genai_config.json", lambda config: config["model"]["decoder"].update(session_options={}))
    # The prompt is encoded in two pieces, and 0.13.1 would drop the end of the first.
    ours, cases = InspectableModel(folder, provider="cpu"), [Case.of("Where <|end|> to?")]
    pool = ExamplePool((PoolEntry("Where to?", "zb", {}), PoolEntry("When?", "za", {}))).keep("cases")
    taught = {"example_pool": pool, "labels": ["a", "b", "c", "za", "zb"], "example_votes": 20}
    bundles = [
        bundled(ours, tmp_path / name, cases, provider, windows_ml, max_new_tokens=100, **settings)
        for name, settings in (BUNDLED | {"taught": taught}).items()
    ]
    label, fields, call, voted = (read_recorded_cases(bundle)[0] for bundle in bundles)
    assert (len(label.reply), len(json.loads(fields.reply)), call.calls[0]["name"], voted.reply) == (4, 2, "go", "zb")
    pinned = (ROOT / "tests" / "overlays" / f"{overlay}.txt").read_text().splitlines()[1:]
    assert (bundles[0] / "python" / "requirements.txt").read_text().splitlines() == pinned
    long_rope = InspectableModel(phi.writing_ascii(phi_builds, tmp_path / "phi3", "dml"), provider="cpu")
    crossing = phi.cases_around_the_switch()[:1]
    bundles.append(bundled(long_rope, tmp_path / "crossing", crossing, provider, windows_ml, max_new_tokens=12))
    (tmp_path / "test_bundles.py").write_text(TEST_BUNDLES)
    out, _ = lab("python", "-B", tmp_path / "test_bundles.py", *bundles, PYTHONPATH=OVERLAYS / overlay)
    assert re.findall("Ran in (.*)", out) == [expected] * len(bundles)


def test_genais_directml_build_opens_each_model_type_and_gives_transformers_tokens(tmp_path):
    (sources, expected), length = architectures.checkpoints(), architectures.LENGTHS[0]
    builds = dict.fromkeys(("granite-4", "smollm3", "mistral-nemo", "olmo2"), "fp16") | {"gemma3": "fp32"}
    folders = [tiny.convert(sources / name, tmp_path / name, precision, "dml") for name, precision in builds.items()]
    jobs = [("greedy", {"folder": str(folder), "ids": architectures.IDS[:length], "count": 3}) for folder in folders]
    (tmp_path / "jobs.json").write_text(json.dumps(jobs))
    with (tmp_path / "jobs.json").open() as stdin:
        out, _ = lab("python", "tests/oracle/with_genai.py", stdin=stdin, PYTHONPATH=OVERLAYS / "genai-directml")
    assert json.loads(out.splitlines()[-1]) == [expected[name][length]["tokens"][:3] for name in builds]


def test_a_missing_visual_cpp_runtime_is_named(model):
    _, err = lab("python", "app.py", "generate", "--model", model, "Hi", status=1, WINEDLLOVERRIDES="msvcp140_1=")
    assert re.fullmatch(r"error: onnxruntime cannot be loaded .* Visual C\+\+ Redistributable.*\n", err)


def processes_of(home, word):
    """Wine's are nobody's children, so ours are known by their data folder."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            program, *arguments = process.cmdline() or [""]
            is_python = program.endswith("python.exe") and word in " ".join(arguments)
            found += [process] if is_python and process.environ().get("ONNX_PLAYGROUND_HOME") == str(home) else []
    return found


@pytest.fixture
def windows_app(model, home, tmp_path):
    (preset := tmp_path / "letters.yaml").write_text("do_sample: false\nregex: '[a-z]{70}'\n")
    command = [LAB, "python", "app.py", "--no-browser", "--port", "0", "--model", model, "--preset", preset]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as app:
        try:
            app.url, app.preset = re.search(r"http://\S+", app.stdout.readline())[0], preset
            yield app
        finally:
            for process in processes_of(home, ""):
                process.kill()


def test_the_page_streams_from_directml_and_outlives_its_worker(windows_app, open_tab, model, home):  # noqa: F811
    expected = reply(Model(model, provider="cpu"), "Hi", str(windows_app.preset)).text
    tab = open_tab(windows_app).ready(provider="DirectML, graph capture")
    tab.send("Hi")
    expect(tab.replies.last).to_contain_text(expected[:5])
    [worker] = processes_of(home, "spawn_main")
    worker.kill()
    tab.ready(provider="DirectML, no graph capture")
    assert tab.finished(1) == expected
    expect(tab.page.locator("#chat .pg-notice.warning").filter(has_text="Continuing on DirectML")).to_be_visible()

    [app], [_] = processes_of(home, "app.py"), processes_of(home, "spawn_main")
    app.kill()
    wait_until(lambda: not processes_of(home, ""))
