import pytest

from engine import Delta, GeneratorParams, InputError, Model, Progress
from engine.model import make_request
from tests.support.running import first, load, reply
from tests.support.scripted import scripted_model


def ask(client, text="Hi", **options):
    return client.submit(make_request(text, GeneratorParams("creative", random_seed=1, **options)))


def test_the_worker_gives_the_in_process_reply_and_survives_bad_input(client, tiny_text):
    load(client, tiny_text)
    with pytest.raises(InputError, match="context holds"):
        list(ask(client, "x" * 5000))
    expected = reply(Model(tiny_text), preset="creative", random_seed=1, max_new_tokens=20)
    assert list(ask(client, max_new_tokens=20))[-1].token_ids == expected.token_ids


def test_jobs_wait_their_turn_and_are_cancelled_one_by_one(client, tmp_path):
    load(client, scripted_model(tmp_path, "on ", loops=True, slowness=40))
    pid = client.worker.pid
    running = ask(client, max_new_tokens=4000)
    first(running, Delta)
    skipped, waiting = ask(client), ask(client, max_new_tokens=3)
    client.cancel(skipped)
    assert list(skipped) == [Progress(phase="waiting", total=1)]
    client.cancel(running)
    cut = list(running)[-1]
    assert (cut.finish_reason, cut.text[0]) == ("cancelled", "o")
    rest = list(waiting)
    assert (rest[0], rest[-1].text, client.worker.pid) == (Progress(phase="waiting", total=2), "on ", pid)


def test_a_new_model_gets_a_new_worker_and_a_broken_one_costs_nothing(client, own_copy, tmp_path):
    load(client, own_copy)
    old = client.worker
    load(client, scripted_model(tmp_path / "scripted", "second"))
    assert not old.alive
    (own_copy / "model.onnx").write_bytes(b"not a graph")
    assert "not a whole ONNX graph" in str(load(client, own_copy).error)
    assert list(ask(client))[-1].text == "second"
