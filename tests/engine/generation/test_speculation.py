"""Guessing ahead: fewer steps, and still the same tokens for the same request."""

import json
import random
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from engine import Delta, GeneratorParams, Started
from engine.bench.speculation import speculation_stats
from engine.core.requests.arguments import make_request
from engine.core.requests.internal_events import PromptInfo, TokenScore
from engine.core.requests.request import Recording, Rescore
from engine.runtime.cache import SharedCache
from engine.sampling.drafter import Drafter
from tests.support import phi, tiny
from tests.support.real import SMOL_135M
from tests.support.running import InspectableModel, events, first, load, logits_of, read_in_turn, watch_steps
from tests.support.scenes import disc

KEYS = ("customer_reference_number", "is_delivery_confirmed")
SCHEMA = json.dumps(
    {
        "type": "object",
        "properties": {KEYS[0]: {"type": "integer"}, KEYS[1]: {"type": "boolean"}},
        "required": KEYS,
        "additionalProperties": False,
    }
)
# With few letters to choose from, a random model repeats itself, so that guesses are made, kept and refused.
FEW_LETTERS = {"logit_bias": {"a": 12, "b": 12, "c": 11}}
SETTINGS = (
    FEW_LETTERS,
    {**FEW_LETTERS, "do_sample": False},
    {**FEW_LETTERS, "temperature": 0.2, "num_samples": 3},
    {**FEW_LETTERS, "stop": ["ccc"], "reply_start": "abababab"},
    {"regex": "(first[ab]{3}then[cd])+"},
    {"json_schema": SCHEMA},
    {"do_sample": False},
)


@pytest.fixture(scope="module")
def int8(tmp_path_factory):
    return tiny.tiny_model(tmp_path_factory.mktemp("speculation") / "int8", "int8", eos_token_id=tiny.END)


def asking(prompt, images=(), **options):
    params = GeneratorParams("creative", **{"speculate": True, "random_seed": 1, "max_new_tokens": 60, **options})
    return replace(make_request(prompt, params, images), recording=Recording(3))


def outcome(job):
    """The scores would show a difference in the last bit of a logit."""
    return [(reply.token_ids, reply.scores) for reply in job.result()]


def drafter(prompt, end_ids=()):
    return Drafter(PromptInfo(0, np.array(prompt), False, end_ids, 100, 1000, Path()), None)


def test_a_draft_follows_the_latest_longest_match_and_grows_with_it():
    assert drafter([1, 2, 3, 4, 5]).draft([9, 3]) == ()
    assert drafter([1, 2, 3, 4, 1, 2, 3, 5, 9]).draft([1, 2, 3])[:1] == (5,)
    assert drafter([0, 1, 2, 3, 4, 1, 2, 3, 5, 9]).draft([0, 1, 2, 3])[:1] == (4,)
    text = list(range(60))
    sizes = [len(drafter(text).draft(text[:known])) for known in (3, 6, 20)]
    assert sizes == sorted(set(sizes))
    assert drafter(text).draft(text[:20]) == tuple(text[20:35])
    assert drafter(text, end_ids=(22,)).draft(text[:20]) == (20, 21)
    assert drafter([*text[:21], -1, -1]).draft(text[:20]) == (20,)


def test_a_drafter_answers_the_same_whatever_it_was_asked_before():
    chance, reply, guesses = random.Random(0), [], 0
    used = drafter(prompt := chance.choices(range(3), k=30))
    for _ in range(500):
        reply = reply[: chance.randint(len(reply) * 3 // 4, len(reply))] + chance.choices(range(3), k=4)
        guess = used.draft(reply)
        assert guess == drafter(prompt).draft(reply)
        verified = used.speculative_mask([*reply, *guess])
        assert verified == drafter(prompt).speculative_mask([*reply, *guess])
        assert not guess or list(verified[len(reply) - 1 :]) == [True] * (len(guess) + 1)
        guesses += bool(guess)
    assert guesses > 100


@pytest.mark.parametrize("build", ["int8", "fp32", "growing", "on a device"])
def test_cold_equals_warm_equals_batched_over_random_settings(int8, tmp_path, monkeypatch, build):
    chance, folder = random.Random(build), shutil.copytree(int8, tmp_path / "model")
    if build == "fp32":
        folder = tiny.tiny_model(tmp_path / "fp32", eos_token_id=tiny.END)
    if build == "growing":
        tiny.edit_json(
            folder / "genai_config.json", lambda config: config["search"].update(past_present_share_buffer=False)
        )
    requests = [
        asking(
            chance.choice(["abcabcab", "ba" * 40]),
            random_seed=chance.randrange(3),
            speculate=chance.random() < 0.8,
            max_new_tokens=chance.choice([2, 25, 90]),
            **chance.choice(SETTINGS),
        )
        for _ in range(30)
    ]
    cold = [outcome(InspectableModel(folder, threads=1).submit(request)) for request in requests]
    if build == "on a device":
        monkeypatch.setattr("engine.runtime.runner.HostCache", SharedCache)
    model = InspectableModel(folder, threads=1)
    assert [outcome(model.submit(request)) for request in requests] == cold
    assert list(map(outcome, read_in_turn([model.submit(request) for request in requests]))) == cold
    for request, [(token_ids, scores), *_] in zip(requests, cold, strict=True):
        given = len(request.params.reply_start)
        at = chance.randint(given, max(given, len(token_ids) - 1))
        again = replace(request, reply_start=token_ids[:at], already_drawn=at - given)
        later = {position: score for position, score in scores.items() if position >= at}
        resuming = chance.choice([model, None]) or InspectableModel(folder, threads=1)
        assert outcome(resuming.submit(again))[0] == (token_ids, later)


@pytest.mark.parametrize("options", SETTINGS[:2] + SETTINGS[4:6], ids=["drawn", "greedy", "regex", "schema"])
def test_the_steps_and_their_logits_can_be_worked_out_again_from_the_tokens(int8, monkeypatch, options):
    model, request = InspectableModel(int8), replace(asking("abcabcab", **options), recording=Recording(logits=True))
    steps, job = watch_steps(model, monkeypatch), model.submit(request)
    drawn, [reply] = logits_of(job), job.replies
    guesses = speculation_stats(job.validated.sequence(0, model.tokenizer), reply.tokens)
    assert len(steps) == len(drawn) - len(guesses.drafted) < len(drawn)
    rescore = Rescore(params=request.params, messages=request.messages, reply=reply.token_ids, already_drawn=60)
    again = logits_of(InspectableModel(int8).submit(replace(rescore, recording=request.recording)))
    assert np.array_equal(again[: len(drawn)], drawn)
    plain = replace(rescore, params=request.params.replace(speculate=False), recording=request.recording)
    assert not np.array_equal(logits_of(InspectableModel(int8).submit(plain))[: len(drawn)], drawn), (
        "the kinds do not differ"
    )


def test_drafts_stop_at_the_longrope_switch_and_at_the_end_of_the_context(phi_builds, tmp_path):
    short = tiny.tiny_model(tmp_path / "short", max_position_embeddings=phi.SWITCH)
    for folder, before in [(phi_builds / "cpu", size) for size in (1, 2, 3, 20, 21)] + [(short, 20), (short, 21)]:
        prompt = ([97] * phi.SWITCH)[before:]
        request = asking(prompt, do_sample=False, logit_bias={"97": 50}, max_new_tokens=40)
        model = InspectableModel(folder)
        [(token_ids, scores)] = outcome(model.submit(request))
        [(plain_ids, plain)] = outcome(model.submit(replace(request, params=request.params.replace(speculate=False))))
        assert token_ids == plain_ids == (97,) * (before if folder == short else 40)
        assert [score.logprob for score in scores.values()] == pytest.approx(
            [score.logprob for score in plain.values()], abs=1e-3
        )
        for at in range(max(0, before - 2), min(before + 3, len(token_ids))):
            [(_, later)] = outcome(
                InspectableModel(folder).submit(replace(request, reply_start=token_ids[:at], already_drawn=at))
            )
            assert later == {position: score for position, score in scores.items() if position >= at}


def test_a_reply_to_a_picture_is_drafted_too(tiny_vision, monkeypatch):
    model = InspectableModel(tiny_vision)
    request = asking("abc", [disc("red", (64, 64))], **FEW_LETTERS, do_sample=False)
    [plain] = model.submit(replace(request, params=request.params.replace(speculate=False))).result()
    steps = watch_steps(model, monkeypatch)
    assert model.submit(request).result()[0].token_ids == plain.token_ids
    assert len(steps) < 50


@pytest.mark.slow
def test_after_a_lost_worker_a_speculating_reply_goes_on_unchanged(host, int8):
    load(host, int8, threads=1)
    request = asking("abc", **FEW_LETTERS, max_new_tokens=2000, min_length=3000, num_samples=2)
    job = host.model.submit(request)
    next(event for event in job if isinstance(event, Delta))
    host.model.supervisor.worker.kill()
    assert outcome(job) == outcome(InspectableModel(int8, threads=1).submit(request))
    assert job.replies[0].notices


def test_real_greedy_tokens_in_float32_are_those_without_it_in_far_fewer_steps(converted, monkeypatch):
    model = InspectableModel(converted(SMOL_135M, "fp32"))
    text = "The keeper came down at dawn, took the brass key from the table, and walked out along the northern coast."
    steps, counts = watch_steps(model, monkeypatch, probes=False), []
    for prompt, options in (
        (f"{text}\n{text}\nThe keeper", {"raw": True}),
        ("Order 5521 has arrived. Answer in JSON.", {"json_schema": SCHEMA}),
        ("Why is the sky blue?", {}),
    ):
        params, replies = GeneratorParams("precise", max_new_tokens=40, **options), []
        for speculate in (False, True):
            steps.clear()
            request = replace(make_request(prompt, params.replace(speculate=speculate)), recording=Recording())
            replies.append([event for event in model.submit(request) if isinstance(event, TokenScore)])
            counts.append(len(steps))
        plain, guessed = replies
        assert len(plain) > 5
        assert [score.token_id for score in guessed] == [score.token_id for score in plain]
        assert [score.logprob for score in guessed] == pytest.approx([score.logprob for score in plain], abs=1e-3)
    assert counts[1] < 0.6 * counts[0]
    assert counts[3] < 0.7 * counts[2]


def test_a_build_that_cannot_check_a_draft_says_so_and_writes_the_same(tmp_path):
    model = InspectableModel(tiny.tiny_model(tmp_path / "last-only", provider="dml"), provider="cpu")
    on, off = (events(model, "abcabc", speculate=flag, max_new_tokens=30, **FEW_LETTERS) for flag in (True, False))
    assert "speculate has no effect: this build gives logits for the last token only" in first(on, Started).notes[-1]
    assert on[-1].token_ids == off[-1].token_ids
