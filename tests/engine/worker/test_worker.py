import os

import psutil
import pytest

from engine import Delta, DeviceError, GeneratorParams, InputError, Progress
from engine.core.requests.arguments import make_request
from engine.generation.admission import MAX_BATCH
from run import ROOT
from tests.support.running import InspectableModel, first, load, reply, wait_until
from tests.support.scripted import scripted_model


def ask(host, text="Hi", **options):
    return host.model.submit(make_request(text, GeneratorParams("creative", random_seed=1, **options)))


@pytest.mark.spawns
def test_the_worker_gives_the_in_process_reply_and_survives_bad_input(host, tiny_text):
    load(host, tiny_text)
    with pytest.raises(InputError, match="context length is"):
        list(ask(host, "x" * 5000))
    expected = reply(InspectableModel(tiny_text), preset="creative", random_seed=1, max_new_tokens=20)
    assert list(ask(host, max_new_tokens=20))[-1].token_ids == expected.token_ids


def test_jobs_beyond_the_batch_wait_their_turn_and_are_cancelled_one_by_one(host, tmp_path):
    load(host, scripted_model(tmp_path, "on ", loops=True, slowness=40))
    pid = host.model.supervisor.worker.pid
    running = [ask(host, max_new_tokens=4000) for _ in range(MAX_BATCH)]
    skipped, waiting = ask(host), ask(host, max_new_tokens=3)
    assert [first(job, Progress).total for job in (skipped, waiting)] == [MAX_BATCH, MAX_BATCH + 1]
    skipped.cancel()
    assert skipped.result()[0].token_ids == ()
    first(running[0], Delta)
    running[0].cancel()
    [cut] = running[0].result()
    assert (cut.finished.finish_reason, cut.text[0]) == ("cancelled", "o")
    assert (waiting.result()[0].text, host.model.supervisor.worker.pid) == ("on ", pid)
    assert not any(job.is_over for job in running[1:])


@pytest.mark.skipif(os.name == "nt", reason="needs a process's status")
@pytest.mark.spawns
def test_a_worker_that_froze_while_idle_is_replaced_at_the_first_stop_though_others_wait(host, tmp_path):
    load(host, scripted_model(tmp_path, "fine"))
    frozen = psutil.Process(host.model.supervisor.worker.pid)
    frozen.suspend()
    wait_until(lambda: frozen.status() == psutil.STATUS_STOPPED)
    stopped, waiting = ask(host), ask(host)
    stopped.cancel()
    assert waiting.result()[0].text == "fine"
    assert list(host.model.supervisor.incidents) == [
        "cpu: The model's process did not stop when asked, and was killed."
    ]


def test_a_new_model_gets_a_new_worker_and_a_broken_one_costs_nothing(host, own_copy, tmp_path):
    load(host, own_copy)
    old = host.model.supervisor.worker
    load(host, scripted_model(tmp_path / "scripted", "second"))
    assert not old.alive
    (own_copy / "model.onnx").write_bytes(b"not a graph")
    assert "not a complete ONNX graph" in str(load(host, own_copy).error)
    assert list(ask(host))[-1].text == "second"


def test_a_request_that_kills_its_workers_fails_alone(host, tiny_text, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import os\nfrom engine.generation.sequence import TokenSequence\ndraw = TokenSequence.draw\n"
        "TokenSequence.draw = lambda self, logits: os._exit(3) if self.seed == 13 else draw(self, logits)\n"
    )
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join([str(tmp_path), str(ROOT), *filter(None, [os.getenv("PYTHONPATH")])])
    )
    load(host, tiny_text, threads=1)
    good = ask(host, max_new_tokens=1500)
    bad = host.model.submit(make_request("Hi", GeneratorParams("creative", random_seed=13)))
    with pytest.raises(DeviceError, match="A new process failed too"):
        bad.result()
    expected = reply(InspectableModel(tiny_text, threads=1), preset="creative", random_seed=1, max_new_tokens=1500)
    assert (good.result()[0].token_ids, len(good.replies[0].notices)) == (expected.token_ids, 2)


@pytest.mark.parametrize(
    ("failure", "cause"),
    [("raise ImportError('DLL load failed')", "DLL load failed"), ("import os; os._exit(7)", "code 7")],
)
@pytest.mark.spawns
def test_a_runtime_that_does_not_load_gets_a_remedy(host, tiny_text, tmp_path, monkeypatch, failure, cause):
    (tmp_path / "onnxruntime.py").write_text(failure)
    monkeypatch.syspath_prepend(tmp_path)
    error = str(load(host, tiny_text).error)
    assert cause in error
    assert ("Visual C++ Redistributable" if os.name == "nt" else "To repair onnxruntime") in error
