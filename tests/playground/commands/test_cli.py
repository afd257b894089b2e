import json
import socket
import sys
from argparse import Namespace

import pytest

from engine import InputError, Model, Progress
from playground.commands import params as params_command
from playground.commands import serve
from tests.support.running import cli, reply
from tests.support.scenes import disc
from tests.support.scripted import scripted_model


def test_generate_streams_text_alone_to_stdout(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    model = scripted_model(tmp_path, "Ça 🦜 va; bien")
    stops = ["--set", "stop=;", "--set", "stop=zzz"]
    assert cli("generate", "--model", model, *stops, "Hi", own_process=True) == "Ça 🦜 va\n"


def test_generate_json_with_a_picture_and_a_prompt_on_stdin(tiny_vision, tmp_path):
    disc("red").save(tmp_path / "disc.png")
    arguments = ["--model", tiny_vision, "--image", tmp_path / "disc.png", "--set", "max_new_tokens=8", "--json"]
    result = json.loads(cli("generate", *arguments, stdin="Déjà vu?\r\n".encode("utf-8-sig"), own_process=True))
    again = reply(Model(tiny_vision), "Déjà vu?", images=[tmp_path / "disc.png"], **result["params"])
    assert (result["text"], result["token_ids"]) == (again.text, list(again.token_ids))
    assert (result["prompt_tokens"], result["image_tokens"]) == (again.prompt_tokens, 20)
    assert (result["finish_reason"], result["provider"]) == ("length", "cpu")
    assert min(result["first_token_seconds"], result["tokens_per_second"], result["peak_memory_bytes"]) > 0


def test_raw_text_and_input_ids_agree(tiny_text, tmp_path):
    (tmp_path / "ids.json").write_text("[258, 72, 105]")
    common = ["generate", "--model", tiny_text, "--preset", "precise", "--set", "max_new_tokens=8", "--json"]
    raw, ids = (
        json.loads(cli(*common, *way)) for way in (["--raw", "<|user|>Hi"], ["--input-ids", tmp_path / "ids.json"])
    )
    assert (raw["prompt_tokens"], raw["token_ids"]) == (3, ids["token_ids"])


def test_params_shows_all_four_layers_without_any_graph(tmp_path):
    model = scripted_model(tmp_path, "x", search={"repetition_penalty": 1.2, "top_k": 1})
    (model / "model.onnx").unlink()
    table = json.loads(cli("params", "--model", model, "--set", "Top-P=0.5", "--json"))
    assert [table[name] for name in ("min_p", "repetition_penalty", "top_k", "top_p")] == [
        {"value": 0, "origin": "default"},
        {"value": 1.2, "origin": "model"},
        {"value": 40, "origin": "preset"},
        {"value": 0.5, "origin": "override"},
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "top_q=1", "Hi"], "Did you mean top_"),
        (["--set", "top_k", "Hi"], "KEY=VALUE"),
        (["--preset", "balansed", "Hi"], "Did you mean balanced"),
        (["--preset", "broken.yaml", "Hi"], "broken.yaml, line 2"),
        (["--model", "./no/such/folder", "Hi"], "There is no folder"),
        (["--model", ".", "Hi"], "contains no model"),
        (["--image", "missing.png", "Hi"], "Cannot read the picture"),
        (["--image", "broken.yaml", "Hi"], "broken.yaml is not a picture"),
        (["--input-ids", "broken.yaml"], "broken.yaml, line 1"),
        (["--threads", "0", "Hi"], "threads is 0"),
        (["x" * 3000], "the context length is 2,048"),
        ([], "There is no prompt"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_exits_with_2_and_a_message(tiny_text, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "broken.yaml").write_text("top_k: 3\ntop_p: 0.5: [\n")
    assert message in cli("generate", "--model", tiny_text, *arguments, status=2)


def test_a_busy_default_port_moves_on_but_a_chosen_one_does_not(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        monkeypatch.setattr(serve, "DEFAULT_PORT", port)
        with serve.listen("localhost", None) as listener:
            assert port < listener.getsockname()[1] < port + 100
        with pytest.raises(InputError, match="Choose another with --port"):
            serve.listen("localhost", port)


def test_a_failed_command_clears_its_progress_line(monkeypatch, capsys):
    def fail(name, provider, report):
        report(Progress(phase="finding"))
        raise InputError("No such model.")

    monkeypatch.setattr(params_command, "find_model", fail)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with pytest.raises(InputError):
        params_command.run(Namespace(model="absent", preset="precise", set=[]))
    assert capsys.readouterr().err == f"\rFinding the model\r{' ' * 17}\r"
