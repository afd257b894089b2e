"""The logits of every position of a text."""

import random

import numpy as np
import pytest

from engine import GeneratorParams, InputError, Progress
from engine.core.chat.messages import Message
from engine.core.chat.pictures import open_picture
from engine.core.requests.internal_events import TokenScore
from engine.core.requests.request import Recording, Score
from tests.support import phi, tiny
from tests.support.running import FIXTURES, InspectableModel, load, logits_after, runner_of, stepwise_logits
from tests.support.scenes import disc

IDS = tuple(random.Random(0).choices(range(256), k=700))


def scoring(ids):
    return Score(params=GeneratorParams(max_new_tokens=1), input_ids=tuple(ids), recording=Recording(2, logits=True))


def logits_of(model, ids):
    scores = [event for event in model.submit(scoring(ids)) if isinstance(event, TokenScore)]
    assert [(score.position, score.token_id) for score in scores] == list(enumerate(ids))[1:]
    return np.array([score.logits for score in scores])


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_conversion_scores_in_chunks_with_the_logits_that_each_prefix_gives(tmp_path, monkeypatch, precision):
    model, steps = InspectableModel(tiny.tiny_model(tmp_path / "model", precision)), []
    logits_after(model, IDS)
    prefill = runner_of(model).prefill
    monkeypatch.setattr(
        runner_of(model), "prefill", lambda slot, ids, *a, **k: steps.append(len(ids)) or prefill(slot, ids, *a, **k)
    )
    scored = logits_of(model, IDS)
    assert steps == [256, 256, 187]
    for length in (2, 3, 256, 257, 600, 699):
        assert scored[length - 1] == pytest.approx(logits_after(model, IDS[:length]), abs=1e-5)


def test_a_large_vocabulary_gets_shorter_steps(tiny_text, monkeypatch):
    monkeypatch.setattr("engine.generation.strategies._MOST_SCORED_LOGITS", 10 * tiny.VOCAB_SIZE)
    progress = [
        event.done for event in InspectableModel(tiny_text).submit(scoring(IDS[:40])) if isinstance(event, Progress)
    ]
    assert progress == [0, 10, 20, 30]


def test_an_older_conversion_scores_in_single_steps_and_says_so():
    model = InspectableModel(FIXTURES / "converted-version-2")
    assert np.array_equal(logits_of(model, IDS[:30]), stepwise_logits(model, IDS[:29]))
    assert "as slow as generating" in model.submit(scoring(IDS[:3])).result()[0].started.notes[0]


def test_an_older_conversion_in_the_data_folder_stays_in_use(tmp_path, home):
    source = tiny.write_checkpoint(tmp_path / "source")
    new = InspectableModel(source).folder.path
    old = new.rename(new.with_name(new.name.replace("-v3", "-v2")))
    assert (InspectableModel(source).folder.path, new.exists()) == (old, False)


@pytest.mark.parametrize("length", [40, phi.SWITCH + 40])
def test_a_builder_made_graph_scores_on_either_side_of_the_longrope_switch(phi_builds, length):
    model = InspectableModel(phi_builds / "cpu")
    assert logits_of(model, IDS[:length])[-1] == pytest.approx(logits_after(model, IDS[: length - 1]), abs=1e-5)


def test_a_pictures_rows_are_not_scored(tiny_vision):
    messages = (Message.of("user", "Hi", [open_picture(disc("red", (20, 20)))]),)
    [reply] = InspectableModel(tiny_vision).submit(Score(params=GeneratorParams(), messages=messages)).result()
    assert min(reply.prompt.ids) < 0
    assert sorted(reply.scores) == [at for at, token_id in enumerate(reply.prompt.ids) if at and token_id >= 0]


def test_scoring_goes_on_after_a_lost_worker(host, tmp_path):
    folder, ids = tiny.tiny_model(tmp_path / "long", max_position_embeddings=8192), IDS * 9
    load(host, folder)
    job = host.model.submit(scoring(ids))
    next(event for event in job if isinstance(event, TokenScore))
    host.model.supervisor.worker.kill()
    positions = [event.position for event in job if isinstance(event, TokenScore)]
    assert (positions, len(job.replies[0].notices)) == (list(range(2, len(ids))), 1)
    assert job.replies[0].scores == InspectableModel(folder).submit(scoring(ids)).result()[0].scores


def test_model_score_gives_each_token_with_its_log_probability(tiny_text):
    model = InspectableModel(tiny_text)
    logits = logits_after(model, b"Hi").astype(float)
    first, _, last = model.score("Hi!")
    assert (first, last) == (
        (72, "H", None),
        (33, "!", pytest.approx(logits[33] - np.logaddexp.reduce(logits), abs=1e-5)),
    )
    assert (model.score([72]), len(model.score("x" * 2048))) == ([first], 2048)
    with pytest.raises(InputError, match="2,049 tokens"):
        model.score("x" * 2049)
