"""Downloads, through the real Hub host, from a stand-in on loopback."""

import gc
import json
import shutil

import pytest

from engine import EngineError, InputError, Model
from engine.core.load_options import LoadOptions
from engine.core.storage import extended_length, unlimited
from engine.sources.catalogue import DEFAULT_MODEL
from engine.sources.stored import delete_stored, stored_models
from playground.host import Host
from tests.support import tiny
from tests.support.running import cli, reply, wait_until

DECOYS = {
    "onnx/model.onnx": 1_400_000_000,
    "onnx/model_q4.onnx": 400_000_000,
    "onnx/config.json": 900,
    "runs/all_results.json": 900,
    "training_args.bin": 6000,
    "pytorch_model.bin": 700_000_000,
    "README.md": 7000,
}


@pytest.fixture
def source(hub, tmp_path):
    folder = tiny.write_checkpoint(tmp_path / "source")
    hub.add(DEFAULT_MODEL, folder, decoys=DECOYS)
    return folder


def test_only_the_needed_files_are_downloaded_with_progress_in_bytes(hub, source):
    seen = []
    assert len(reply(Model(DEFAULT_MODEL, on_progress=seen.append), max_new_tokens=2).token_ids) == 2
    assert sorted(hub.downloads) == sorted(path.name for path in source.iterdir())
    assert list(dict.fromkeys(progress.phase for progress in seen)) == ["downloading", "converting", "loading"]
    last = [progress for progress in seen if progress.phase == "downloading"][-1]
    assert last.done == last.total > (source / "model.safetensors").stat().st_size


def test_shards_are_taken_from_the_index(hub, tmp_path):
    hub.add("someone/sharded", tiny.write_checkpoint(tmp_path, shards=2), decoys={"consolidated.safetensors": 10**9})
    Model("someone/sharded")
    assert len([name for name in hub.downloads if name.endswith(".safetensors")]) == 2


def test_the_second_start_makes_no_request(hub, source):
    Model(DEFAULT_MODEL)
    hub.requests.clear()
    assert len(reply(Model(DEFAULT_MODEL.lower()), max_new_tokens=2).token_ids) == 2
    assert hub.requests == []


def test_without_a_network_the_error_says_what_to_do(hub):
    hub.is_down = True
    assert "Check the network and try again, or choose a model folder" in cli("generate", "Hi", status=1)


def test_an_unknown_repo_is_bad_input_and_leaves_nothing(hub, home):
    with pytest.raises(InputError, match="neither a folder here nor a model"):
        Model("nobody/nothing")
    assert not home.exists()


def test_the_disk_is_checked_before_the_weights_are_fetched(hub, source):
    hub.repos[DEFAULT_MODEL]["model.safetensors"] = 2 * shutil.disk_usage(source).total
    with pytest.raises(EngineError, match=r"needs [\d.]+ GB, but .* has .* free"):
        Model(DEFAULT_MODEL)
    assert hub.downloads == ["config.json"]


def test_another_architecture_is_refused_before_its_weights_are_fetched(hub, tmp_path):
    hub.add("someone/other", tiny.write_checkpoint(tmp_path, model_type="falcon"))
    with pytest.raises(InputError, match=r"(?s)falcon.*builder -m someone/other"):
        Model("someone/other")
    assert hub.downloads == ["config.json"]


def test_params_needs_no_weights(hub, source):
    hub.repos[DEFAULT_MODEL]["generation_config.json"] = b'{"repetition_penalty": 1.2, "max_length": 20}'
    table = json.loads(cli("params", "--model", DEFAULT_MODEL, "--json"))
    assert (table["repetition_penalty"], table["max_length"]["value"]) == ({"value": 1.2, "origin": "model"}, 0)
    assert "model.safetensors" not in hub.downloads


def test_a_cancelled_download_keeps_the_old_model_and_never_passes_for_whole(hub, source, tiny_text, home):
    with Host() as host:
        host.open(LoadOptions(str(tiny_text))).ended.wait()
        hub.flowing.clear()
        opening = host.open(LoadOptions(DEFAULT_MODEL))
        wait_until(lambda: "model.safetensors" in hub.downloads)
        host.cancel_opening()
        opening.ended.wait()
        assert (opening.error, host.model.folder.name, host.model.supervisor.worker.alive) == (None, "text", True)
    assert not list(home.rglob("model.safetensors"))
    hub.flowing.set()
    assert len(reply(Model(DEFAULT_MODEL), max_new_tokens=2).token_ids) == 2
    assert not list(home.rglob("*.incomplete"))


def test_a_leftover_with_a_very_long_path_stops_neither_a_download_nor_a_deletion(hub, source, home):
    cache = unlimited(home) / "models" / DEFAULT_MODEL.lower().replace("/", "--") / "download" / ".cache"
    leftover = cache / ("a-builds-folder-" * 6) / f"{'0123456789' * 12}.incomplete"
    (cache / "a folder, which cannot be unlinked.incomplete").mkdir(parents=True)
    leftover.parent.mkdir()
    leftover.write_bytes(b"half")
    Model(DEFAULT_MODEL)
    assert not leftover.exists()
    leftover.write_bytes(b"half")
    gc.collect()
    for item in stored_models():
        delete_stored(item.key, None)
    assert not list(unlimited(home / "models").iterdir())


@pytest.mark.parametrize(
    ("path", "extended"),
    [(r"C:\a", r"\\?\C:\a"), (r"\\nas\share\a", r"\\?\UNC\nas\share\a"), (r"\\?\C:\a", r"\\?\C:\a")],
)
def test_windows_form_for_long_paths(path, extended):
    assert extended_length(path) == extended
