"""Choosing a checkpoint's precision, and freeing the checkpoint once it is converted."""

import shutil

import pytest

from engine import InputError
from engine.core.requests.events import ignore_progress
from engine.core.requests.load_options import LoadOptions
from engine.loading import prepare_model
from engine.sources import sizes
from engine.sources.catalogue import LARGER_MODELS
from engine.sources.stored import delete_stored, free_checkpoint, stored_models
from tests.support import tiny
from tests.support.hub import in_hub_cache
from tests.support.running import InspectableModel, cli, reply

GB = 10**9
REPO, DOWNLOAD = "someone/model", "someone--model/download"


@pytest.fixture
def source(hub, tmp_path):
    hub.add(REPO, tiny.write_checkpoint(tmp_path / "source", shards=2))
    return tmp_path / "source"


def weights_in(folder):
    return sorted(folder.rglob("*.safetensors"))


def spare_bytes():
    return sum(item.spare_bytes for item in stored_models())


@pytest.mark.parametrize(
    ("gigabytes", "memory", "converted", "has_checkpoint", "expected"),
    [
        (6.2, 16, (), False, "int8"),
        (6.2, 4, (), False, "int4"),
        (0.7, 0.5, (), False, "int8"),
        (6.2, 4, ("int4", "int8"), True, "int8"),
        (0.7, 16, ("int4",), True, "int8"),
        (6.2, 16, ("fp32", "int4"), False, "int4"),
    ],
)
def test_what_auto_means(gigabytes, memory, converted, has_checkpoint, expected):
    assert sizes.automatic_precision(int(gigabytes * GB), int(memory * GB), converted, has_checkpoint) == expected


def test_a_large_checkpoint_opens_by_its_id_in_int4_if_memory_is_short_unless_int8_is_asked_for(
    hub, tmp_path, monkeypatch
):
    hub.add(LARGER_MODELS[0], tiny.write_checkpoint(tmp_path / "source", shards=2))
    monkeypatch.setattr(sizes, "_MIN_BYTES_FOR_INT4", 0)
    monkeypatch.setattr("engine.loading.free_memory", lambda: GB // 10)
    model = InspectableModel(LARGER_MODELS[0])
    assert (model.origin.precision, model.folder.path.name[:4]) == ("int4", "int4")
    assert "int8 needs about 500 MB of memory, and 100 MB is available" in " ".join(model.notes)
    assert InspectableModel(LARGER_MODELS[0], precision="int8").folder.path.name[:4] == "int8"


def test_a_freed_model_is_the_same_model_and_opens_without_a_network(source, hub, home, tmp_path):
    before = InspectableModel(REPO)
    cli("generate", "--model", REPO, "--set", "max_new_tokens=3", "--save-replay", tmp_path / "reply.json", "Hi")
    size = sum(path.stat().st_size for path in weights_in(source))
    assert spare_bytes() == size == free_checkpoint(DOWNLOAD)
    assert (weights_in(home), spare_bytes(), free_checkpoint(DOWNLOAD)) == ([], 0, 0)

    hub.requests.clear()
    after = InspectableModel(REPO)
    assert after.origin.fingerprint == before.origin.fingerprint
    assert cli("replay", tmp_path / "reply.json") == "same\n"
    assert "temperature" in cli("params", "--model", REPO)
    assert hub.requests == []

    hub.downloads.clear()
    assert len(reply(InspectableModel(REPO, precision="fp32"), max_new_tokens=2).token_ids) == 2
    assert (sorted(hub.downloads), spare_bytes()) == ([path.name for path in weights_in(source)], size)


def test_a_freed_model_opens_in_the_precision_that_it_has_and_says_so(source, hub):
    InspectableModel(REPO, precision="int4")
    free_checkpoint(DOWNLOAD)
    hub.requests.clear()
    model = InspectableModel(REPO)
    assert (model.origin.precision, hub.requests) == ("int4", [])
    assert "downloaded again" in " ".join(model.notes)


def test_only_the_converted_checkpoint_of_a_repo_is_freed(hub, tmp_path, home):
    for size in ("small", "large"):
        hub.add(REPO, tiny.write_checkpoint(tmp_path / size), under=size)
    InspectableModel(f"{REPO}/small")
    cli("convert", f"{REPO}/large", tmp_path / "out")
    free_checkpoint(DOWNLOAD)
    assert [path.parent.name for path in weights_in(home)] == ["large"]


@pytest.mark.parametrize("name", ["int8-cpu-abababab-v1", "int8-cpu-cdcdcdcd-v3", ".int8-cpu-abababab-v3.partial"])
def test_a_conversion_that_would_not_be_opened_frees_nothing(source, home, name):
    conversion = InspectableModel(REPO).folder.path
    conversion.rename(conversion.with_name(name))
    assert (spare_bytes(), free_checkpoint(DOWNLOAD), len(weights_in(home))) == (0, 0, 2)


def test_a_conversion_without_checksums_frees_nothing(source, home):
    tiny.edit_json(InspectableModel(REPO).folder.path / "conversion.json", lambda content: content.pop("checksums"))
    assert (spare_bytes(), free_checkpoint(DOWNLOAD), len(weights_in(home))) == (0, 0, 2)


def test_a_freed_model_still_opens_after_its_repo_was_rewritten(source, hub):
    fingerprint = InspectableModel(REPO).origin.fingerprint
    free_checkpoint(DOWNLOAD)
    hub.revision = "cd" * 20
    with pytest.raises(InputError, match="That conversion still opens"):
        InspectableModel(REPO, precision="fp32")
    assert InspectableModel(REPO).origin.fingerprint == fingerprint


def test_a_damaged_conversion_keeps_its_checkpoint(source, home):
    folder = prepare_model(LoadOptions(REPO), ignore_progress).folder
    with folder.weight_files[0].open("r+b") as file:
        file.write(b"damage")
    with pytest.raises(InputError, match="damaged"):
        free_checkpoint(DOWNLOAD)
    assert len(weights_in(home)) == 2


def test_a_checkpoint_is_neither_freed_nor_deleted_while_it_is_read(source, home, tmp_path):
    InspectableModel(REPO)
    refusals = []

    def interfere(progress):
        if progress.phase == "converting" and not refusals:
            for remove in (free_checkpoint, lambda key: delete_stored(key, None)):
                with pytest.raises(InputError, match="being read") as refusal:
                    remove(DOWNLOAD)
                refusals.append(refusal)

    InspectableModel(REPO, precision="fp32", on_progress=interfere)
    assert (len(refusals), len(weights_in(home))) == (2, 2)
    assert free_checkpoint(DOWNLOAD)


def test_nothing_is_freed_of_a_users_folder_a_cache_or_a_linked_download(source, user, home, tmp_path):
    cached = in_hub_cache(source, user, "someone/cached")
    for name in (source, cached, REPO):
        InspectableModel(name)
    download = home / "models" / DOWNLOAD
    download.symlink_to(shutil.move(download, tmp_path / "mine"))
    assert [free_checkpoint(item.key) for item in stored_models()] == [0] * 4
    assert [len(weights_in(folder)) for folder in (source, cached, tmp_path / "mine")] == [2, 2, 2]
