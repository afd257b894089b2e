"""The tests' own machinery: their isolation from the user's files, their cache and their forked workers."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub
import pytest

from engine import EngineError, Model
from engine.discovery import discovered_models
from engine.sources.caches import cached_folders
from engine.sources.catalogue import DEFAULT_MODEL
from engine.worker.process import Timeouts, Worker
from engine.worker.protocol import WorkerCall
from run import ROOT
from tests.support import cache, forked, tiny
from tests.support.hub import in_hub_cache
from tests.support.isolation import user_variables
from tests.support.running import cli

SECRET = "planted-secret"
# What the product, the Hub client and Python itself take for the user's.
USERS_OWN = """
import os, pathlib, huggingface_hub.constants as hub
from engine.core.storage import home
print(pathlib.Path.home(), home(), hub.HF_HOME, hub.HF_HUB_CACHE, hub.HF_TOKEN_PATH, *os.environ.values())
"""


@pytest.fixture(scope="module")
def found_by_a_shared_fixture():
    """Such a fixture runs before a test has its own home folder."""
    return cached_folders()


def test_a_test_sees_no_models_tokens_or_passwords_of_the_users(found_by_a_shared_fixture, hub):
    """The next test runs this one for a user who has all of those."""
    assert (found_by_a_shared_fixture, discovered_models(), huggingface_hub.get_token()) == ([], [], None)
    hub.is_down = True
    with pytest.raises(EngineError, match="Could not download"):
        Model(DEFAULT_MODEL)
    assert "Could not download" in cli("generate", "Hi", status=1)
    assert "planted" not in subprocess.check_output([sys.executable, "-c", USERS_OWN], cwd=ROOT, text=True)


def test_not_even_for_a_user_who_has_them_in_every_place(tiny_text, tmp_path, monkeypatch):
    user, hub_home = tmp_path / "planted", tmp_path / "planted/.cache/huggingface"
    in_hub_cache(tiny.write_checkpoint(tmp_path / "source", architectures=["LlamaForCausalLM"]), user, DEFAULT_MODEL)
    (hub_home / "token").write_text(SECRET)
    for place in (".foundry/cache/models/Microsoft/one/v1", ".aitk/models/Microsoft/two"):
        shutil.copytree(tiny_text, user / place)
    variables = user_variables(user) | {
        **dict.fromkeys(("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "ONNX_PLAYGROUND_PASSWORD"), SECRET),
        **dict.fromkeys(("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), hub_home / "hub"),
        "HF_HOME": hub_home,
        "XDG_CACHE_HOME": user / ".cache",
        "XDG_DATA_HOME": user / "data",
        "ONNX_PLAYGROUND_HOME": user / "data",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    assert len(discovered_models()) == 3
    before, test = (
        set(user.rglob("*")),
        f"{__file__}::{test_a_test_sees_no_models_tokens_or_passwords_of_the_users.__name__}",
    )
    result = subprocess.run([sys.executable, "-m", "pytest", "-q", test], cwd=ROOT, capture_output=True, text=True)
    assert "1 passed" in result.stdout, result.stdout + result.stderr
    assert set(user.rglob("*")) == before


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "CACHE", tmp_path / "cache")


def test_a_folder_is_built_once_for_each_content_wherever_that_lies(own_cache, tmp_path):
    builds = []
    for name, text in (("one", "a"), ("copy", "a"), ("changed", "b")):
        tiny.write_json(tmp_path / name / "inner" / "file.json", text)
    with ThreadPoolExecutor(4) as pool:
        inputs = [tmp_path / name for name in ("one", "copy", "changed", "one")]
        one, copy, changed, again = pool.map(lambda path: cache.built_once("thing", builds.append, path), inputs)
    assert one == copy == again != changed
    assert sorted(builds) == sorted([one, changed])


def test_a_failed_build_is_made_again_and_an_unused_one_is_removed(own_cache):
    def fail(folder):
        (folder / "half").touch()
        raise RuntimeError

    with pytest.raises(RuntimeError):
        cache.built_once("thing", fail, 1)
    old = cache.built_once("thing", lambda folder: (folder / "whole").touch(), 1)
    assert [path.name for path in old.iterdir()] == ["whole"]
    os.utime(old.with_suffix(".done"), (0, 0))
    assert (cache.built_once("thing", print, 2).exists(), old.exists()) == (True, False)


def test_a_conversions_key_covers_the_whole_converter_and_not_the_scheduler():
    files = set(cache.source_files(tiny.convert_folder.__module__))
    assert {ROOT / "engine/convert/quantize.py", ROOT / "engine/sources/genai.py"} < files
    assert files.isdisjoint((ROOT / "engine/generation").iterdir())


def surroundings(report):
    print("from the worker", file=sys.stderr, flush=True)
    return Path.home(), Path.cwd(), "--multiprocessing-fork" in sys.orig_argv


@pytest.mark.parametrize("is_spawned", [not forked.CAN_FORK, pytest.param(True, marks=pytest.mark.spawns)])
def test_a_worker_has_the_tests_environment_folder_and_output(user, tmp_path, monkeypatch, capfd, is_spawned):
    monkeypatch.chdir(tmp_path)
    worker = Worker(Timeouts())
    try:
        assert worker.call(WorkerCall(surroundings), print) == (user, tmp_path, is_spawned)
    finally:
        worker.kill()
    assert "from the worker" in capfd.readouterr().err
