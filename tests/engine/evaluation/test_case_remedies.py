"""Pictures and encodings of cases: what is refused, and that each remedy works."""

import json

import pytest

from engine import InputError
from engine.core.options.presets import load_preset
from engine.core.parsing.decoding import EncodingError, offering_encoding
from engine.evaluation.cases.case import Case
from engine.evaluation.cases.reading import read_cases
from engine.experiments.sweep_file import read_document, read_sweep_file, sweep_file_text
from tests.support.scenes import disc


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("absent.png", "the picture 'absent.png' is not at .*Put it there"),
        ("broken.png", "the picture 'broken.png' cannot be used"),
        ("https://example.invalid/a.png", "is never downloaded"),
        ({"bytes": None}, "is not a picture"),
    ],
)
def test_a_case_is_never_sent_without_its_picture(tmp_path, cell, message):
    disc("red").save(tmp_path / "red.png")
    (tmp_path / "broken.png").write_text("no picture")
    text = "\n".join(json.dumps({"prompt": "What?", "image": image}) for image in ("red.png", cell, " "))
    (path := tmp_path / "a.jsonl").write_text(text)
    with pytest.raises(InputError, match=f"a.jsonl, line 2: .*{message}.* the column 'image', rename that column"):
        read_cases(path)
    path.write_text(text.replace('"image"', '"source"'))
    assert [case.messages[0].pictures for case in read_cases(path).cases] == [()] * 3


def test_a_saved_case_that_ran_without_its_picture_opens_and_exports_as_it_ran(tmp_path):
    disc("red").save(tmp_path / "red.png")
    records = [{"prompt": "What?", "image": name} for name in ("absent.png", str(tmp_path / "red.png"))]
    experiment = read_document({"column": "prompt", "cases": records}, "saved", load_preset, False)
    assert experiment.cases == tuple(Case.of(**record) for record in records)
    (tmp_path / "sweep.yaml").write_text(sweep_file_text(experiment, "model"), encoding="utf-8")
    assert read_sweep_file(tmp_path / "sweep.yaml").experiment.cases == experiment.cases


def test_a_sweep_file_names_the_encoding_of_its_cases(tmp_path):
    (tmp_path / "a.csv").write_bytes("prompt\nПривет\n".encode("cp1251"))
    (sweep := tmp_path / "sweep.yaml").write_text("cases: a.csv\nencoding: cp1251\n")
    assert read_sweep_file(sweep).cases.cases[0].prompt == "Привет"
    sweep.write_text("cases: a.csv\nencoding: utf-8\n")
    with pytest.raises(InputError, match="Or name its encoding, with `encoding: NAME`"):
        read_sweep_file(sweep)
    sweep.write_text("cases: [Hello]\nencoding: cp1251\n")
    with pytest.raises(InputError, match="encoding is for a file of cases"):
        read_sweep_file(sweep)


def test_the_remedy_shows_each_reading():
    error = EncodingError("Save it as UTF-8.")
    error.readings = (("cp1251", "Привет"),)
    with pytest.raises(InputError, match="--encoding cp1251 reads it as 'Привет'"), offering_encoding("--encoding"):
        raise error
