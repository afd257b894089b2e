"""The bench's logic over a real worker, without a browser."""

import math
import random
import re
from collections import Counter

import pytest

from engine import GeneratorParams
from engine.bench.logit_cache import LogitCache
from engine.bench.stability import slider_steps
from engine.core.options.params import fixes_for
from engine.core.options.table import OPTIONS
from engine.core.options.values import Biases
from playground.chat.downloads import replay_file
from playground.config.what_if import RANGED_OPTIONS
from playground.settings.settings import option_field
from playground.wording.basics import odds
from tests.support import tiny
from tests.support.real import SMOL_135M
from tests.support.running import InspectableModel, cli, wait_until
from tests.support.scripted import scripted_model
from tests.support.tab import Visit, restarted
from tests.support.tools import WEATHER

CHANGES = {
    "do_sample": [True, True, False],
    "temperature": [0.3, 0.7, 0.8, 1.2],
    "top_k": [0, 3, 40],
    "top_p": [0.5, 0.9, 1],
    "min_p": [0, 0.1],
    "typical_p": [0.6, 1],
    "top_n_sigma": [0, 1],
    "xtc_probability": [0, 0.3],
    "temperature_last": [False, True],
    "repetition_penalty": [1, 1.15],
    "presence_penalty": [0, 0.8],
    "frequency_penalty": [0, 0.5],
    "dry_multiplier": [0, 0.8],
    "no_repeat_ngram_size": [0, 2],
    "logit_bias": ["", '" the" = -2'],
    "random_seed": [0, 1],
    "stop": ["", ","],
    "max_new_tokens": [9, 12, 14],
}


def run(visit, text="Hello", **options):
    for name, value in options.items():
        visit.settings.set(name, value)
    visit.bench.run(text, [])
    return visit.settled()


def assert_came_true(prediction, old, new):
    at = prediction.position
    assert new[:at] == old[:at]
    assert {
        "same": new == old,
        "other": new[at : at + 1] == (prediction.token_id,) != old[at : at + 1],
        "ends": len(new) == at < len(old),
        "continues": len(new) > at == len(old),
        "unknown": True,
    }[prediction.outcome]


def test_the_predicted_first_change_is_that_of_a_real_regeneration(visit_with, converted):
    visit, chance, outcomes = visit_with(converted(SMOL_135M, "int8")), random.Random(0), []
    prompt, start = "Write a story about a lighthouse.", {"random_seed": 0, "max_new_tokens": 12}
    turn = run(visit, prompt, **start)
    for _ in range(200):
        if chance.random() < 0.2:
            visit.settings.reset()
            visit.settings.overrides |= start
        for name in chance.sample(sorted(CHANGES), 2):
            visit.settings.set(name, chance.choice(CHANGES[name]))
        prediction, old = visit.bench.prediction(turn), turn.reply.tokens
        turn = run(visit, prompt)
        assert_came_true(prediction, old, turn.reply.tokens)
        outcomes.append(prediction.outcome)
    assert set(outcomes) == {"same", "other", "ends", "continues"}


def test_with_speculation_the_predicted_first_change_is_the_real_one_or_is_said_to_be_unknown(visit_with, tmp_path):
    """On a tiny int8 model with few letters to choose from, where near-ties abound."""
    visit = visit_with(tiny.tiny_model(tmp_path / "int8", "int8", eos_token_id=tiny.END))
    chance, outcomes = random.Random(0), []
    changes = {name: CHANGES[name] for name in ("temperature", "top_k", "top_p", "min_p", "random_seed")}
    changes |= {"speculate": [True, True, False], "max_new_tokens": [30, 40], "regex": ["", "[a-c]{20}!+", "[a-z]+"]}
    turn = run(visit, "abcabc", speculate=True, random_seed=0, max_new_tokens=40, logit_bias="a = 12\nb = 12\nc = 11")
    for _ in range(150):
        name = chance.choice(sorted(changes))
        visit.settings.set(name, chance.choice(changes[name]))
        prediction, old = visit.bench.prediction(turn), turn.reply.tokens
        visit.bench.regenerate(turn)
        regenerated, turn = visit.settled().reply.tokens, run(visit, "abcabc")
        assert regenerated == turn.reply.tokens
        assert_came_true(prediction, old, turn.reply.tokens)
        assert prediction.outcome != "unknown" or name in ("speculate", "regex")
        outcomes.append(prediction.outcome)
    assert set(outcomes) == {"same", "other", "ends", "continues", "unknown"}


def test_the_bench_marks_what_was_drafted_and_tells_what_would_have_been(visit_with, tiny_text, backend):
    visit = visit_with(tiny_text).type("tabs", "Config")
    run(visit, "a" * 30, do_sample=False, logit_bias="a = 50", max_new_tokens=40)
    backend.host.model.supervisor.worker.kill()
    words = re.search(r"would have (drafted (\d+) of 40 tokens, for an estimated)", visit.text("bench-reply"))
    assert "guessed" not in visit.html("strip")
    run(visit, "a" * 30, speculate=True)
    assert f"speculate {words[1]}" in visit.text("bench-reply")
    assert visit.html("strip").count("guessed") == int(words[2]) > 25
    assert visit.type("ship-only", True).settings.params.speculate


def test_speculate_is_off_where_genai_cannot_do_it_and_only_that_may_run(visit_with, own_copy):
    (own_copy / "conversion.json").unlink()  # As if another program had made the graph.
    visit = visit_with(own_copy).type("tabs", "Config").type(option_field("speculate"), True)
    assert "Cannot be exported: onnxruntime-genai cannot speculate with a build" in visit.text("speculate-note")
    assert not visit.type("ship-only", True).settings.params.speculate
    assert "Off: onnxruntime-genai cannot speculate with a build" in visit.text("speculate-note")


def test_tokens_from_before_speculate_was_turned_on_are_not_marked(visit_with, tiny_text):
    visit = visit_with(tiny_text).type("tabs", "Config")
    visit.settings.overrides = {"do_sample": False, "max_new_tokens": 20, "logit_bias": Biases({"a": 50})}
    visit.chat.send("a" * 30)
    turn = visit.settled()
    visit.settings.set("speculate", True)
    visit.chat.resume(turn)
    assert min(visit.bench.speculation(visit.settled()).drafted) == 20
    assert "drafted 18 of the last 20 tokens" in visit.text("bench-reply")


def test_predicting_needs_no_model_and_regenerating_arrives_at_that_token(visit_with, tiny_text, backend):
    visit = visit_with(tiny_text)
    turn = run(visit, random_seed=1, max_new_tokens=60)
    visit.settings.set("temperature", 0.8)
    backend.host.model.supervisor.worker.kill()
    prediction = visit.bench.prediction(turn)
    assert (prediction.outcome, prediction.position > 0, backend.host.model.supervisor.worker.alive) == (
        "other",
        True,
        False,
    )
    visit.bench.regenerate(turn)
    again = visit.settled().reply
    assert again.token_ids[: prediction.position + 1] == (
        *turn.reply.token_ids[: prediction.position],
        prediction.token_id,
    )
    assert again.token_ids == run(visit).reply.token_ids
    visit.settings.set("system_prompt", "Be brief.")
    assert visit.bench.prediction(visit.bench.turn).outcome == "unknown"


def test_a_branch_keeps_both_replies_and_either_can_be_the_chats(visit_with, tiny_text):
    visit = visit_with(tiny_text)
    visit.settings.set("max_new_tokens", 12)
    visit.chat.send("Hello")
    first, bench = visit.settled(), visit.bench
    bench.pick(4)
    other = next(c.token_id for c in bench.choice(first).candidates if c.token_id != first.reply.token_ids[4])
    bench.force(first, 4, [other])
    branch = visit.settled()
    assert (branch.reply.token_ids[:5], len(branch.reply.token_ids)) == ((*first.reply.token_ids[:4], other), 12)
    assert (bench.versions(branch), visit.chat.conversation.last) == ([first, branch], first)
    assert bench.prediction(branch).outcome == "same"
    bench.use_in_chat(branch)
    assert visit.chat.conversation.last is branch


def test_logits_stay_under_the_cap_and_come_back_when_needed(visit_with, tiny_text, backend):
    backend.logit_cache = LogitCache(cap=20 * 272 * 4)
    visit = visit_with(tiny_text)
    turn, bench = run(visit, max_new_tokens=50), visit.bench
    bench.pick(5)
    early = bench.choice(turn)
    assert (bench.prediction(turn).outcome, bench.prediction(turn).position) == ("unknown", 20)
    for position in (45, 5):
        bench.pick(position)
        assert bench.choice(turn) is None
        bench.rebuild_logits()
        visit.settled()
        assert bench.choice(turn).drawn == turn.reply.token_ids[position]
        assert backend.logit_cache.size <= backend.logit_cache.cap
    assert bench.choice(turn) == early


def test_the_views_keep_text_as_text_and_mark_repeats(visit_with, tmp_path):
    visit = visit_with(scripted_model(tmp_path / "model", "<script>a & b</script> ", loops=True))
    run(visit, "<img src=x>", max_new_tokens=60)
    visit.type("tabs", "Config").type("forced-text", "<img").press("exact-prompt").press("pick", 0)
    html = "".join(map(visit.html, list(visit.views)))
    assert ("<script" in html, "<img" in html, "><<" in html) == (False, False, False)
    assert visit.text("exact-prompt").startswith("<|user|><img src=x><|end|><|assistant|>")
    assert visit.html("strip").count(' again"') == 60 - 23


@pytest.mark.parametrize("preset", ["precise", "balanced", "beam"])
def test_one_click_fixes_every_inert_option(preset):
    params = GeneratorParams(preset, top_k=1 if preset == "precise" else 40, max_image_tiles=1, tools=[WEATHER])
    inert = [name for name in OPTIONS if params.why_inert(name)]
    assert len(inert) > 4
    unfixable = ["label_threshold", "nearest_examples", "example_votes"]  # They need the user's labels or file.
    assert [name for name in inert if params.replace(**fixes_for(params, name)).why_inert(name)] == unfixable


def test_reading_ahead_spares_the_next_message_the_last_reply_and_changes_no_token(visit_with, tiny_text):
    results = []
    for reads_ahead in (False, True):
        visit = visit_with(tiny_text)
        visit.chat.conversation.seed = 1
        visit.settings.overrides |= {"max_new_tokens": 40, "logit_bias": Biases({"a": 99})}
        visit.chat.send("Hello")
        visit.settled()
        visit.settings.reset("logit_bias")
        list(visit.chat.prefill_history() if reads_ahead else ())
        visit.chat.send("More")
        results.append(visit.settled().reply.finished)
    assert [result.cached_tokens for result in results] == [8, 8 + 40 + 2]
    assert results[0].token_ids == results[1].token_ids


def test_the_bands_on_the_sliders_are_those_that_trying_every_step_gives(visit_with, converted, backend):
    visit, narrow = visit_with(converted(SMOL_135M, "int8")), 0
    for seed, options in enumerate([{}, {"top_k": 0, "top_p": 1.0, "min_p": 0.05, "repetition_penalty": 1.1}]):
        turn = run(visit, "Write a story about a lighthouse.", random_seed=seed, max_new_tokens=10, **options)
        backend.host.model.supervisor.worker.kill()
        what_if, params = visit.bench.what_if(turn), visit.settings.params
        for name in (name for name in RANGED_OPTIONS if OPTIONS[name].group != "Length"):
            found, steps = what_if.stable_range(params, name), slider_steps(OPTIONS[name])
            inside = [step for step in steps if found.low <= step <= found.high]
            beside = [*steps[: steps.index(inside[0])][-1:], *steps[steps.index(inside[-1]) + 1 :][:1]]
            beside = [step for step in beside if step or not OPTIONS[name].is_off_at_zero]
            outcomes = [what_if.prediction(params.replace(**{name: step})).outcome for step in (*inside, *beside)]
            assert [outcome == "same" for outcome in outcomes] == [True] * len(inside) + [False] * len(beside), name
            narrow += bool(beside)
        assert not backend.host.model.supervisor.worker.alive
    assert narrow > 10


def test_a_band_is_true_of_real_runs_and_stays_while_its_own_slider_moves(visit_with, tiny_text):
    visit = visit_with(tiny_text).type("tabs", "Config")
    tokens = run(visit, random_seed=1, max_new_tokens=30).reply.token_ids
    low, high = map(float, re.findall(r"[\d.]+", wait_until(lambda: visit.text("temperature-range"))))
    assert wait_until(lambda: visit.text("max_new_tokens-range")) == "same reply at 30"
    visit.type("option-temperature", "1.9")
    assert (visit.text("temperature-range"), visit.text("top_k-range")) == (f"same reply {low} to {high}", "")
    values = (low - 0.01, low, high, high + 0.01)
    assert [run(visit, temperature=value).reply.token_ids == tokens for value in values] == [False, True, True, False]


def test_any_text_can_be_forced_and_its_odds_are_the_models_own(visit_with, tiny_text):
    visit = visit_with(tiny_text).type("tabs", "Config")
    first = run(visit, max_new_tokens=12).reply
    visit.press("pick", 3).type("forced-text", "Zq!")
    assert re.search("Z q ! The first token has a raw probability of [\\d.]+", visit.text("force"))
    visit.press("force-text")
    said = wait_until(lambda: re.search("together (.*)", visit.text("force")))[1]
    reply = visit.settled().reply
    assert (reply.token_ids[:6], reply.forced, len(reply.token_ids)) == ((*first.token_ids[:3], *b"Zq!"), (3, 4, 5), 12)
    scores = InspectableModel(tiny_text).score([*reply.prompt.ids.tolist(), *reply.token_ids[:6]])[-3:]
    assert [reply.scores[at].logprob for at in reply.forced] == pytest.approx([one[2] for one in scores], abs=0.02)
    assert said == odds(sum(reply.scores[at].logprob for at in reply.forced))
    assert visit.bench.prediction(visit.bench.turn).outcome == "same"


def test_a_raw_prompt_is_sent_as_it_stands_and_typed_special_tokens_are_told_from_real_ones(
    visit_with, tiny_text, tmp_path
):
    visit = visit_with(tiny_text).type("tabs", "Config").type("option-max_new_tokens", "5").press("exact-prompt")
    visit.type("bench-prompt", "<|user|>Hi<|end|><|assistant|>")

    def kinds():
        tokens = visit.html("exact-prompt").partition("pg-key")[0]
        return Counter(re.findall(r'<span class="(\w+)"', tokens))

    visit.press("bench-run").settled()
    assert kinds() == {"special": 3, "typed": len("<|user|><|end|><|assistant|>"), "plain": 2}
    raw = visit.type(option_field("raw"), True).press("bench-run").settled()
    assert kinds() == {"special": 3, "plain": 2}
    assert (
        raw.reply.token_ids
        == visit.type(option_field("raw"), False).press("bench-example", "Hi").settled().reply.token_ids
    )
    (tmp_path / "raw.json").write_text(replay_file(raw))
    assert cli("replay", tmp_path / "raw.json", "--model", tiny_text) == "same\n"


def test_a_prompt_from_the_bench_begins_a_new_chat_with_all_its_versions(visit_with, tiny_text, backend):
    visit = visit_with(tiny_text).type("option-max_new_tokens", "6").send("The open chat")
    old = visit.settled()
    first = run(visit, "On the bench")
    visit.bench.force(first, 2, [ord("x")])
    visit.settled()
    visit.press("use-in-chat", first.number)
    new, earlier = (backend.chats.store.load(chat.key) for chat in backend.chats.listing())
    assert ([turn.reply.forced for turn in new.turns], new.last.reply.text) == ([(), (2,)], first.reply.text)
    assert ([turn.number for turn in earlier.turns], visit.chat.conversation.key) == ([old.number], new.key)
    assert len(visit.bench.versions(visit.bench.turn)) == 2


def test_running_again_with_several_beams_gives_them_all_once(visit_with, tiny_text):
    visit = visit_with(tiny_text).type("tabs", "Config")
    first = run(visit, max_new_tokens=6)
    for name, value in {"do_sample": False, "num_beams": "4", "num_return_sequences": "3"}.items():
        visit.type(f"option-{name}", value)
    wait_until(lambda: "Run again" in visit.text("bench-verdict"))
    visit.press("regenerate").settled()
    assert len({turn.reply.token_ids for turn in visit.bench.versions(first)[1:]}) == 3
    wait_until(lambda: visit.text("bench-verdict") == "These settings give the same reply.")
    assert len(visit.bench.versions(first)) == 4


def test_every_version_of_every_prompt_survives_another_prompt_and_a_restart(visit_with, tiny_text, sessions, backend):
    visit = visit_with(tiny_text).type("tabs", "Config")
    turns = [run(visit, "First", max_new_tokens=length) for length in range(1, 18)]
    second = run(visit, "Second")
    assert backend.chats.listing() == []
    visit.session.save()
    again = Visit(restarted(sessions), visit.session.id)
    assert (again.bench.turn.number, again.bench.turn.reply.text) == (second.number, second.reply.text)
    key = next(one.key for one in again.session.backend.chats.listing(of_bench=True) if one.title == "First")
    versions = again.press("open-prompt", key).bench.versions(again.bench.turn)
    assert [turn.reply.token_ids for turn in versions] == [turn.reply.token_ids for turn in turns]
    assert again.text("bench-versions").count("Version") == 17
    wait_until(lambda: "tokens survive" in again.press("bench-show", turns[0].number).text("bench-chart"))


def test_a_branch_after_another_system_prompt_has_the_new_prompts_probabilities(visit_with, tiny_text):
    visit = visit_with(tiny_text).type("tabs", "Config")
    old = run(visit, max_new_tokens=6)
    visit.settings.set("system_prompt", "Be brief.")
    branch = visit.press("force", "3 65").settled()
    wait_until(lambda: visit.look() and not visit.bench.is_busy and len(branch.reply.scores) == 6)
    for position in range(4):
        visit.bench.pick(position)
        chart = {one.token_id: one.raw for one in visit.bench.choice(branch).candidates}
        score = branch.reply.scores[position]
        assert math.exp(score.logprob) == pytest.approx(chart[score.token_id], rel=1e-4)
    assert branch.reply.scores[0].logprob != old.reply.scores[0].logprob


def test_leaving_raw_mode_is_not_said_to_give_the_same_reply(visit_with, tiny_text):
    visit = visit_with(tiny_text).type("tabs", "Config").type("option-raw", True)
    run(visit, max_new_tokens=4)
    wait_until(lambda: "the same reply" in visit.text("bench-verdict"))
    wait_until(lambda: "cannot be predicted" in visit.type("option-raw", False).text("bench-verdict"))


def test_a_branch_under_beams_keeps_its_token_and_no_token_is_called_cut(visit_with, tiny_text):
    visit = visit_with(tiny_text).type("tabs", "Config")
    run(visit, do_sample=False, num_beams=3, num_return_sequences=2, max_new_tokens=6)
    for position in (2, 0):
        reply = visit.press("force", f"{position} 65").settled().reply
        assert (reply.token_ids[position], position in reply.forced) == (65, True)
        wait_until(lambda: "in the reply" in visit.text("bench-chart"))
        assert f"Token {position + 1}" in visit.text("bench-chart") and "cut by" not in visit.text("bench-chart")
        assert re.search(f'forced[^>]*data-at="{position}"|data-at="{position}"[^>]*forced', visit.html("strip"))
        visit.settings.set("length_penalty", position + 2)
        assert visit.press("regenerate").settled().reply.token_ids[: position + 1] == reply.token_ids[: position + 1]
