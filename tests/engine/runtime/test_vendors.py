"""Vendors' providers: the real OpenVINO and QNN on this processor, and a stand-in for Windows ML's catalogue."""

import json
import platform
import re
import sys

import pytest

from engine import Model
from engine.core.requests import origin
from playground.models.load_form import LoadForm
from run import TOOLS
from tests.support import tiny
from tests.support.calibration import calibrated
from tests.support.needs import need, with_overlay
from tests.support.running import all_replies, cli, reply, wait_until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs x64 Linux"),
]
# Lists QNN, and "downloads" it by leaving a file. Its library is the real one.
CATALOGUE = """
import enum, pathlib
DOWNLOADED = pathlib.Path(__file__).with_name("downloaded")
State = enum.IntEnum("EpReadyState", "Ready NotReady NotPresent", start=0)

class Entry:
    name, is_ready = "QNNExecutionProvider", False
    ready_state = property(lambda self: State(0 if self.is_ready else 1 if DOWNLOADED.exists() else 2))
    library_path = property(lambda self: LIBRARY if self.is_ready else "")

    def ensure_ready(self):
        if DOWNLOADED.with_name("offline").exists():
            raise OSError("0x80072EE7")
        DOWNLOADED.touch()
        Entry.is_ready = True

class EpCatalog:
    def find_all_providers(self):
        return [Entry()]
"""
REPLIES = """
import json, sys
from engine import Model
from tests.support.running import all_replies, reply
model = Model(sys.argv[1], provider="openvino")
samples = all_replies(model, "Hi", "balanced", num_samples=3, random_seed=1, max_new_tokens=12)
replies = [reply(model, "Long. " * 70, max_new_tokens=12), reply(model, "Long. " * 71, max_new_tokens=12), *samples]
print(json.dumps([[one.provider, one.token_ids] for one in replies]))
"""


def command(overlay, *arguments, status=0):
    result = with_overlay(overlay, "app.py", *map(str, arguments))
    assert result.returncode == status, result.stderr
    return result.stdout + result.stderr


def configure(folder, provider, **options):
    def change(config):
        config["model"]["decoder"]["session_options"]["provider_options"] = [{provider: options}]

    tiny.edit_json(folder / "genai_config.json", change)


def test_openvino_gives_the_cpus_tokens_across_chunks_a_reused_prefix_and_a_batch(tiny_text):
    cpu = Model(tiny_text)
    samples = all_replies(cpu, "Hi", "balanced", num_samples=3, random_seed=1, max_new_tokens=12)
    replies = [*(reply(cpu, "Long. " * count, max_new_tokens=12) for count in (70, 71)), *samples]
    result = with_overlay("openvino", "-c", REPLIES, tiny_text)
    assert json.loads(result.stdout or "null") == [["openvino", list(one.token_ids)] for one in replies], result.stderr


def test_the_doctor_says_which_nodes_of_a_calibrated_build_openvino_took(tmp_path):
    folder = calibrated(tiny.write_checkpoint(tmp_path / "source"), tmp_path / "model")
    report = command("openvino", "doctor", "--model", folder, "--provider", "openvino", "--compare", "--no-fallback")
    assert re.search(r"Nodes on OpenVINO: 15 MatMulNBits.*\n.*left to the CPU: 2 GroupQueryAttention", report)
    assert "Self-check: passed" in report and "no more than rounding explains" in report


def test_auto_never_takes_a_vendors_provider_and_a_checkpoint_is_converted_once_for_both(tmp_path, home):
    flags = "generate", "--model", tiny.write_checkpoint(tmp_path / "source"), "--set", "max_new_tokens=2", "--json"
    for asked, used in (("auto", "cpu"), ("openvino", "openvino")):
        assert f'"provider": "{used}"' in command("openvino", *flags, "--provider", asked, "Hi")
    assert [path.parent.name[:8] for path in home.glob("models/*/*/model.onnx")] == ["int8-cpu"]


def test_the_configs_options_reach_the_provider_except_those_that_name_files(own_copy, tmp_path):
    flags = "doctor", "--model", own_copy, "--provider", "openvino"
    configure(own_copy, "OpenVINO", device_type="CPU", cache_dir=str(tmp_path / "written"))
    report = command("openvino", *flags)
    assert "Provider: OpenVINO\n" in report and "cache_dir is ignored" in report
    assert not (tmp_path / "written").exists()
    configure(own_copy, "OpenVINO", device_type="NPU")
    assert re.search(r"Provider: CPU\n(.*\n)*.*NPU", command("openvino", *flags))
    assert "The fallback to the CPU is off" in command("openvino", *flags, "--no-fallback", status=1)


def test_a_plug_in_that_takes_only_a_few_small_nodes_is_not_shown_as_the_provider(own_copy):
    configure(own_copy, "qnn", backend_type="htp")
    report = command("qnn", "doctor", "--model", own_copy, "--provider", "qnn")
    assert "QNN: available on" in report and "Provider: CPU\n" in report
    assert "QNN takes none of the matrix multiplications of model.onnx. Continuing on the CPU." in report


def test_a_provider_that_is_absent_names_its_runtime_and_no_program_is_exported_for_one(tiny_text):
    flags = "--model", tiny_text, "--provider", "openvino"
    assert "--runtime openvino" in cli("generate", *flags, "Hi", status=2)
    assert "cannot be exported for OpenVINO" in cli("export", "--to", "python", *flags, status=2)
    assert "Windows ML does not offer QNN here" in cli("doctor", "--download", "qnn", status=2)


@pytest.fixture
def catalogue(tmp_path, monkeypatch):
    """The folder of the stand-in for the package windowsml."""
    library = next((TOOLS / "qnn").glob("*/libonnxruntime_providers_qnn.so"), None)
    need(library, "needs qnn: python run.py test --full")
    (folder := tmp_path / "packages" / "windowsml-2.5.dist-info").mkdir(parents=True)
    (folder / "METADATA").write_text("Name: windowsml\nVersion: 2.5\n")
    (folder.parent / "windowsml.py").write_text(f"LIBRARY = {str(library)!r}\n{CATALOGUE}")
    monkeypatch.syspath_prepend(folder.parent)
    origin._installed_version.cache_clear()
    yield folder.parent
    origin._installed_version.cache_clear()


def test_only_the_download_flag_downloads_from_the_catalogue(catalogue, tiny_text):
    assert "QNN: not available. Download it under" in cli("doctor")
    assert "doctor --download qnn" in cli("generate", "--model", tiny_text, "--provider", "qnn", "Hi", status=2)
    assert not (catalogue / "downloaded").exists()
    assert "QNN: available on" in cli("doctor", "--download", "qnn")


def test_the_page_asks_before_a_download_shows_its_failure_and_then_lists_the_provider(
    catalogue, visit_with, tiny_text
):
    visit = visit_with(tiny_text).type("tabs", "Models")
    wait_until(lambda: "Download QNN" in visit.look().text("provider-downloads"))
    assert 'data-confirm="Let Windows download QNN' in visit.html("provider-downloads")
    assert "QNN" not in visit.text("providers") and not (catalogue / "downloaded").exists()
    (catalogue / "offline").touch()
    visit.press("download-provider", "qnn").session[LoadForm].download.ended.wait()
    wait_until(lambda: "Download QNN" in visit.look().text("provider-downloads"))
    assert "Windows could not install QNN (0x80072EE7)" in visit.text("provider-downloads")
    (catalogue / "offline").unlink()
    visit.press("download-provider", "qnn")
    wait_until(lambda: "QNN" in visit.look().text("providers"))
    assert not visit.text("provider-downloads")
    assert "QNN: unknown" in visit.type("load-provider", "qnn").text("shelf")
