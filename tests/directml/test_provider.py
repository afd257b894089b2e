"""The engine keeps DirectML's rules, and words its failures."""

import pytest

from engine import DeviceError, InputError, Model, Progress
from engine.runtime import environment
from tests.support import phi, tiny
from tests.support.running import in_process, reply, runner_of
from tests.support.scenes import disc

CODES = ("887A0005", "887A0006", "887A0007", "887A0020", "887A0002", "887A0004", "80070057", "8007000E", "80004005")
MOMENTS = (
    {"at": "creation"},
    {"at": "step", "least": {"new": 100}},
    {"at": "step", "least": {"after_prefill": 100}},
    {"at": "readback", "least": {"total": 100}},
)


def test_a_chat_gives_the_cpus_tokens_and_steady_decoding_compiles_nothing(directml, dml_text):
    phases = []
    gpu, cpu = Model(dml_text, on_progress=phases.append), Model(dml_text, provider="cpu")
    assert gpu.provider == "dml"
    assert phases[-2:] == [Progress(phase="compiling"), Progress(phase="checking")]
    chat = []
    for text in ("a long start " * 40, "short", "x"):
        chat.append({"role": "user", "content": text})
        ours = reply(gpu, chat, max_new_tokens=30)
        assert ours.token_ids == reply(cpu, chat, max_new_tokens=30).token_ids
        chat.append({"role": "assistant", "content": ours.text})
    singles = [line for line in directml.log("compile") if line["new"] == 1]
    assert singles == directml.log("compile")[:1]
    assert [(line["adapter"], line["on_cpu"]) for line in directml.log("session")] == [(0, [])]


def test_pictures_and_quantised_conversions_keep_the_rules(directml, dml_vision, tmp_path):
    gpu, cpu = (reply(Model(dml_vision, provider=p), images=[disc("red")], max_new_tokens=8) for p in ("dml", "cpu"))
    assert (gpu.provider, gpu.token_ids) == ("dml", cpu.token_ids)
    for precision in ("int8", "int4"):
        directml.play()
        model = Model(tiny.tiny_model(tmp_path / precision, precision, "dml"))
        assert reply(model, max_new_tokens=4).provider == "dml"


def test_the_builders_directml_export_crosses_the_longrope_switch(directml, phi_builds):
    ids = list(range(40, 50)) * (phi.SWITCH // 10 - 1)
    gpu, cpu = (reply(Model(phi_builds / "dml", provider=p), ids, max_new_tokens=20) for p in ("auto", "cpu"))
    assert (gpu.provider, gpu.token_ids) == ("dml", cpu.token_ids)


def test_other_exports_stay_on_the_cpu_and_are_refused_by_name(directml, tiny_text, tmp_path):
    for folder in (tiny_text, tiny.tiny_model(tmp_path / "cuda", "fp16", "cuda")):
        assert Model(folder).provider == "cpu"
        with pytest.raises(InputError, match=r"not built for DirectML: .*rotary.* Get its directml or gpu variant"):
            Model(folder, provider="dml")
    assert directml.log("session") == []


@pytest.mark.parametrize("form", ["RuntimeError", "Fail", "cp932", "cp1251"])
def test_every_code_is_recognised_wherever_it_strikes(directml, dml_text, form):
    for code in CODES:
        for moment in MOMENTS:
            directml.play({**moment, "code": code, "form": form})
            with pytest.raises(DeviceError, match=rf"^[A-Z][^\\]+ \(error {code}\) while \w+ing [\w. ]+$"):
                reply(Model(dml_text), "x" * 120, max_new_tokens=3)


def test_the_self_check_catches_a_device_that_loses_its_cache(directml, dml_text):
    directml.play({"at": "step", "forgets": True})
    with pytest.raises(DeviceError, match="failed the self-check"):
        Model(dml_text)


def test_a_session_that_is_really_on_the_cpu_is_a_failure(directml, dml_text):
    directml.play(only_cpu=True)
    with pytest.raises(DeviceError, match="DirectML did not start"):
        Model(dml_text)


def test_the_cache_is_sized_from_the_memory_budget(directml, dml_text):
    def capacity(limit):
        device = directml.play()
        tokens = runner_of(in_process(dml_text, memory_limit=limit)).abilities.fixed_tokens
        assert device.allocated < (limit or 2**31)
        return tokens

    assert capacity(None) == 2048
    assert 256 <= capacity(4_000_000) < 2048


def test_the_adapter_and_a_foreign_library_are_reported(directml, dml_text, tmp_path):
    library = tmp_path / "System32" / "DirectML.dll"
    library.parent.mkdir()
    library.write_bytes("ProductVersion\0\0001.8.0\0".encode("utf-16-le"))
    directml.play(library=str(library))
    facts = runner_of(in_process(dml_text)).facts
    assert facts["Adapter"].startswith("Slow Card (adapter 0). To use another")
    assert facts["DirectML.dll"].startswith(f"{library} (1.8.0). This is not the copy that onnxruntime ships")
    assert "0: Slow Card, 2048 MB; 1: Fast Card" in environment.runtime_facts()["DirectML"]


def test_two_runtimes_installed_together_are_reported(tmp_path, monkeypatch):
    record = tmp_path / "onnxruntime_directml-1.24.4.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: onnxruntime-directml\nVersion: 1.24.4\n")
    (record / "top_level.txt").write_text("onnxruntime\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "onnxruntime and onnxruntime-directml overwrite each other" in environment.runtime_facts()["PROBLEM"]
