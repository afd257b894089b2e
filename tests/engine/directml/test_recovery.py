"""The field reports, replayed through real workers. This proves that we recover, not that a driver is cured."""

import re

import pytest

from engine import Delta, DeviceError, Finished, GeneratorParams, Notice, Started
from engine.core.requests.arguments import make_request
from engine.core.requests.load_options import LoadOptions
from engine.worker.process import Timeouts
from playground.background.host import Host
from playground.wording.basics import describe_progress
from tests.support import tiny
from tests.support.running import InspectableModel, all_replies, first, load, reply, wait_until
from tests.support.scenes import disc
from tests.support.tiny import uncapturable

PARAMS = GeneratorParams("creative", random_seed=3, max_new_tokens=24)
STORY = "Tell me a story about a dog, a cat and a red boat"
HUNG = {"code": "887A0006"}


@pytest.fixture
def host(directml):
    with Host(timeouts=Timeouts(token=1)) as host:
        yield host


def complete(host, folder, prompt, images=()):
    """Holds the stream to one undisturbed reply on the CPU, and returns the provider and what the user was told."""
    assert load(host, folder).error is None
    events = list(host.model.submit(make_request(prompt, PARAMS, images)))
    expected = reply(
        InspectableModel(folder, provider="cpu"), prompt, "creative", images=images, random_seed=3, max_new_tokens=24
    )
    deltas = [event for event in events if isinstance(event, Delta)]
    assert tuple(token for delta in deltas for token in delta.token_ids) == events[-1].token_ids == expected.token_ids
    assert "".join(delta.text for delta in deltas) == events[-1].text == expected.text
    assert [type(event) for event in events if isinstance(event, Started | Finished)] == [Started, Finished]
    assert host.model.plan.provider == events[-1].provider
    return events[-1].provider, [event.text for event in events if isinstance(event, Notice)]


def test_report_a_a_long_prompt_hangs_the_gpu(directml, host, dml_text):
    directml.play({"at": "step", "least": {"new": 400}, **HUNG})
    provider, told = complete(host, dml_text, " cat" * 500)
    assert provider == "dml"
    hung = "The GPU hung, and Windows reset it (error 887A0006) while reading the prompt."
    assert told[:2] == [
        f"{hung} Continuing on DirectML in a new process, {how}." for how in ("without graph capture", "in safe mode")
    ]
    modes = [(line["captures"], line["metacommands"]) for line in directml.log("session")]
    assert modes[:3] == [(True, True), (False, True), (False, False)]


@pytest.mark.parametrize("fault", [{**HUNG, "form": "cp932"}, {"sleeps": 0.5, "dies": True}], ids=["hangs", "dies"])
def test_report_a_a_picture_that_fails_moves_only_the_vision_tower(directml, host, dml_vision, fault):
    directml.play({"at": "vision", **fault})
    provider, told = complete(host, dml_vision, "What is this?", [disc("red")])
    assert (provider, len(told)) == ("dml", 1)
    assert told[0].endswith("with pictures on the CPU.")
    assert host.model.plan.mode == "DirectML, graph capture, pictures on the CPU"


def test_report_b_the_second_step_fails_whatever_the_settings(directml, host, dml_text):
    second_step = {"at": "step", "least": {"total": 361}}
    directml.play({**second_step, **HUNG, "times": 1}, {**second_step, "code": "80070057"})
    provider, told = complete(host, dml_text, [0] * 360)
    assert (provider, len(told)) == ("cpu", 3)
    assert told[2].endswith("Continuing on the CPU.")
    assert re.findall(r"\(error (\w+)\)", host.doctor_report()) == ["887A0006", "80070057", "80070057"]


def test_report_d_a_long_compile_is_shown_and_paid_for_once(directml, host, dml_text):
    directml.play({"at": "compile", "metacommands": True, "sleeps": 2.5, "times": 1})
    opening = host.open(LoadOptions(str(dml_text)))
    wait_until(lambda: describe_progress(opening.progress).endswith("can take minutes: 2 s so far"))
    opening.ended.wait()
    assert (opening.error, tiny.other_notes(opening.notices)) == (None, [])
    assert len(list(host.model.submit(make_request("Hi", PARAMS)))[-1].token_ids) == 24
    assert [line["new"] == 1 for line in directml.log("compile")] == [True, False, False, False]


def test_report_d_the_metacommands_switch_avoids_the_stall(directml, host, dml_text):
    directml.play({"at": "compile", "metacommands": True, "sleeps": 600})
    load(host, dml_text, metacommands=False)
    assert list(host.model.submit(make_request("Hi", PARAMS)))[-1].provider == "dml"
    report = host.doctor_report(compare=True)
    assert "Self-check: passed" in report
    assert "no more than rounding explains" in report


@pytest.mark.parametrize(
    ("fault", "words"),
    [({"dies": True}, "ended with code 5"), ({"sleeps": 600}, "did not answer"), ({"not_finite": True}, "NaN")],
)
def test_a_reply_goes_on_from_where_it_broke_off(directml, host, dml_text, fault, words):
    directml.play({"at": "step", "least": {"total": 60}, "times": 1, **fault})
    provider, (told,) = complete(host, dml_text, STORY)
    assert provider == "dml"
    assert words in told


@pytest.mark.parametrize(
    "options", [{"num_samples": 3}, {"do_sample": False, "num_beams": 3, "num_return_sequences": 2}]
)
def test_samples_and_beams_go_one_by_one_and_start_again_after_a_hang(directml, host, dml_text, options):
    directml.play({"at": "step", "least": {"total": 60}, "times": 1, **HUNG})
    load(host, dml_text)
    events = list(host.model.submit(make_request(STORY, PARAMS.replace(**options))))
    expected = all_replies(
        InspectableModel(dml_text, provider="cpu"), STORY, "creative", random_seed=3, max_new_tokens=24, **options
    )
    assert [(event.token_ids, event.provider) for event in events if isinstance(event, Finished)] == [
        (result.token_ids, "dml") for result in expected
    ]
    assert "one by one" in first(events, Started).notes[0]
    assert "887A0006" in first(events, Notice).text


def test_outgrowing_the_cache_restarts_the_worker(host, dml_text):
    provider, (told,) = complete(host, dml_text, [5] * 2040)
    assert provider == "dml"
    assert told == "The GPU's KV cache has room for 2,048 tokens, but 2,049 are needed. Restarting with a larger cache."


def test_a_graph_that_cannot_be_captured_runs_without_and_says_so(directml, host, dml_text, tmp_path):
    [told] = tiny.other_notes(load(host, uncapturable(dml_text, tmp_path / "copy")).notices)
    assert told.startswith("This build of the model has operators that graph capture")
    assert "Provider: DirectML, no graph capture\n" in host.doctor_report()


def test_a_failed_self_check_is_handled_like_a_crash(directml, host, dml_text):
    directml.play({"at": "step", "forgets": True})
    assert ["self-check" in text for text in tiny.other_notes(load(host, dml_text).notices)] == [True, True, True]
    assert host.model.plan.provider == "cpu"


def test_with_the_fallback_off_it_gives_up_after_safe_mode(directml, host, dml_text):
    directml.play({"at": "step", "least": {"total": 60}, **HUNG})
    load(host, dml_text, fallback=False)
    with pytest.raises(DeviceError, match=r"887A0006.* The fallback to the CPU is off"):
        list(host.model.submit(make_request(STORY, PARAMS)))
    assert len(directml.log("fault")) == 3
    assert list(host.model.submit(make_request("Hi", PARAMS.replace(max_new_tokens=3))))[-1].provider == "dml"


def test_stop_kills_a_worker_that_ignores_it(directml, host, dml_text):
    directml.play({"at": "step", "least": {"new": 50}, "sleeps": 600, "times": 1})
    load(host, dml_text)
    worker, job = host.model.supervisor.worker, host.model.submit(make_request("x" * 60, PARAMS))
    first(job, Started)
    wait_until(lambda: directml.log("fault"))
    job.cancel()
    list(job)
    assert not worker.alive
    assert list(host.model.submit(make_request("Hi", PARAMS)))[-1].finish_reason == "length"


def test_several_requests_take_turns_in_the_one_slot_and_all_survive_a_hang(directml, host, dml_text):
    directml.play({"at": "step", "least": {"total": 100}, "times": 1, **HUNG})
    load(host, dml_text)
    lengths = {STORY: 300, "Short": 4, "Another": 20}
    jobs = [host.model.submit(make_request(text, PARAMS.replace(max_new_tokens=n))) for text, n in lengths.items()]
    cpu = InspectableModel(dml_text, provider="cpu")
    assert [(job.result()[0].token_ids, job.replies[0].finished.provider) for job in jobs] == [
        (reply(cpu, text, "creative", random_seed=3, max_new_tokens=n).token_ids, "dml") for text, n in lengths.items()
    ]
