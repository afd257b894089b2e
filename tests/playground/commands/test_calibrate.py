import json

import pytest

from engine import Model
from engine.calibration import plan, texts
from tests.support import tiny
from tests.support.running import cli, reply


@pytest.fixture
def source(tmp_path):
    folder = tiny.write_checkpoint(tmp_path / "source")
    (folder / "LICENSE").write_text("Use it freely.")
    return folder


def record_of(folder):
    return json.loads((folder / "conversion.json").read_text())


def test_general_text_alone_gives_an_int4_folder_with_its_licence_and_nothing_else(source, tmp_path):
    out = tmp_path / "builds" / "out"
    assert cli("convert", source, out, "--calibrate") == f"{out}\n"
    record = record_of(out)
    assert record["precision"] == "int4"
    assert record["calibration"] == {"source": "", "cases": 0, "tokens": 12_288, "eight_bit": []}
    assert len(reply(Model(out), "Hi", max_new_tokens=3).token_ids) == 3
    assert (out / "LICENSE").read_text() == "Use it freely."
    assert [path for path in out.parent.rglob("*") if path.is_dir()] == [out]


def test_cases_are_sent_with_their_settings_and_without_their_answers(source, tmp_path, monkeypatch):
    rows = [f"{number};Frage Nummer {number};GEHEIM" for number in range(5)]
    (sheet := tmp_path / "Meine Fälle.csv").write_text("\n".join(["Nr;Text;Antwort", *rows]), encoding="utf-8-sig")
    written = []
    monkeypatch.setattr(texts, "MAX_TOKENS", 1000)
    monkeypatch.setattr(plan, "write_texts", lambda *given: written.append(texts.write_texts(*given)) or written[0])
    flags = ["--column", "Text", "--set", "system_prompt=Sei knapp.", "--set", "max_new_tokens=4"]
    cli("convert", source, tmp_path / "out", "--precision", "int4", "--calibrate", sheet, *flags)
    seen = [bytes(token for token in ids if token < 256) for ids in written[0].ids]
    own = [text for text in seen if b"Sei knapp." in text]
    assert [sum(b"Frage Nummer %d" % number in text for text in own) for number in range(5)] == [1] * 5
    assert (len(seen) > len(own) == 5, b"GEHEIM" in b"".join(seen)) == (True, False)
    assert record_of(tmp_path / "out")["calibration"].items() >= {"source": sheet.name, "cases": 5}.items()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--calibrate", "--precision", "int8"], "Only int4 is calibrated, not int8"),
        (["--calibrate", "missing.csv"], "missing.csv"),
        (["--calibrate", "--set", "system_prompt=x"], "Add --calibrate FILE"),
        (["--column", "Text"], "Add --calibrate FILE"),
    ],
)
def test_flags_that_cannot_work_are_refused_before_anything_is_converted(source, tmp_path, home, flags, message):
    assert message in cli("convert", source, tmp_path / "out", *flags, status=2)
    assert not (tmp_path / "out").exists() and not (home / "models").exists()


def test_a_model_right_after_the_flag_is_not_taken_for_the_cases(source, tmp_path):
    for model in (source, "owner/name"):
        assert "put --calibrate last" in cli("convert", "--calibrate", model, tmp_path / "out", status=2)


def test_a_vision_model_a_used_folder_and_too_little_memory_are_refused_first(source, tmp_path, home, monkeypatch):
    vision = tiny.write_checkpoint(tmp_path / "vision", vision=True)
    assert "is a vision model" in cli("convert", vision, tmp_path / "out", "--calibrate", status=2)
    assert "already exists" in cli("convert", source, vision, "--calibrate", status=2)
    monkeypatch.setattr(plan, "free_memory", lambda: 10**6)
    assert "1 MB is available" in cli("convert", source, tmp_path / "out", "--calibrate", status=2)
    assert not (home / "models").exists()
