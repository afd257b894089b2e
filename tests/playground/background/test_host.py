"""Where background work meets a swap, a lease, another tab or a bug."""

import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import openai
import pytest
import uvicorn

from engine import GeneratorParams, NotEnoughMemoryError
from engine.core import logs
from engine.core.options.presets import load_preset
from engine.core.requests.arguments import make_request
from engine.core.requests.load_options import LoadOptions
from playground.backend.experiment_task import borrowed_model, load_options_of, start_experiment
from playground.backend.shared import Backend
from playground.background.host import Host
from playground.background.tasks import Task
from playground.chat.reply_stats import stats_line
from playground.page.alerts import task_menu
from playground.server.app import create_app
from playground.server.guard import Access
from playground.store.experiments import ExperimentStore
from playground.store.recents import recent_models, remember_model
from playground.store.saver import Saver
from playground.web.session import Sessions
from playground.wording.basics import describe_progress
from tests.support.experiments import grid
from tests.support.running import cli, load, wait_until
from tests.support.scripted import scripted_model
from tests.support.tab import Visit


@pytest.fixture
def models(tmp_path):
    return {name: scripted_model(tmp_path / name, f"{name} ", loops=True, slowness=4, context=10**6) for name in "abc"}


@pytest.fixture
def api(backend, monkeypatch, tmp_path):
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(
            uvicorn.Config(create_app(backend, Access()), log_level="critical", timeout_graceful_shutdown=1)
        )
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        client = openai.OpenAI(
            base_url=f"http://127.0.0.1:{listener.getsockname()[1]}/v1", api_key="none", max_retries=0
        )
        yield partial(client.chat.completions.create, messages=[{"role": "user", "content": "Hi"}], max_tokens=4)
        server.should_exit = True
        thread.join()


def begun(host, count, tokens, **axes):
    experiment = grid(map(str, range(count)), GeneratorParams(max_new_tokens=tokens), **axes)
    start_experiment(host, saved := ExperimentStore(Saver()).new(experiment, load_options_of(host.model), "Test"))
    return saved


def growing_text(saved):
    return "".join(reply.text for reply in saved.run.streaming.values())


def waits_for(reply):
    return describe_progress(reply.progress) if reply.progress else ""


def test_a_call_behind_a_swap_is_never_answered_under_the_wrong_name(host, api, models):
    load(host, models["a"])
    running = api(model="a", max_tokens=10**5, stream=True)
    assert next(running).model == "a"
    opening = host.open(LoadOptions(str(models["b"])))
    wait_until(lambda: describe_progress(opening.progress).endswith("1 request ahead"))
    with ThreadPoolExecutor(2) as pool:
        named, unnamed = (pool.submit(api, model=name) for name in ("a", "default"))
        assert {letter for _ in range(10) for letter in next(running).choices[0].delta.content} == {"a", " "}
        running.close()
        assert (unnamed.result().model, unnamed.result().choices[0].message.content) == ("b", "b b ")
        with pytest.raises(openai.NotFoundError, match=r"'a' is not loaded. Set model to 'b'"):
            named.result()


def test_an_api_call_is_listed_and_can_be_stopped_from_the_page(host, api, models):
    load(host, models["a"])
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(api, model="a", max_tokens=10**5)
        [task] = wait_until(host.runner.running)
        assert "API call from 127.0.0.1" in task_menu([task])
        host.runner.cancel(task.id)
        with pytest.raises(openai.APIStatusError, match="stopped on the page"):
            call.result()
    wait_until(lambda: host.model.is_idle)


def test_a_model_opened_during_an_experiment_waits_and_then_stands(host, models):
    load(host, models["a"])
    saved = begun(host, 1, 10**5, model=[str(models["c"]), str(models["a"])])
    wait_until(lambda: "c" in growing_text(saved))
    opening = host.open(LoadOptions(str(models["b"])))
    wait_until(lambda: "an experiment is using" in describe_progress(opening.progress))
    assert (host.model.name, opening.running) == ("a", True)
    saved.task.cancel(wait=True)
    opening.ended.wait()
    assert (host.model.name, opening.error, saved.task.error) == ("b", None, None)


def test_other_work_waits_for_an_experiment_and_the_users_choice_is_untouched(models, tmp_path):
    with Host(on_opened=remember_model) as host:
        opening, sessions = load(host, models["a"], threads=1), Sessions(Backend(host, load_preset("balanced")))
        sweeping, chatting = begun(host, 400, 4, top_k=[1, 2]), Visit(sessions, "tab")
        comparing = begun(host, 1, 10**5, model=[str(tmp_path / "missing"), str(models["c"])])
        wait_until(lambda: growing_text(comparing))
        chatting.settings.set("max_new_tokens", 4)
        reply, results = chatting.chat.send("Hi").reply, sweeping.run.results
        why = "Waiting for the model: an experiment is using other models"
        wait_until(lambda: waits_for(reply) == describe_progress(sweeping.task.progress) == why)
        assert task_menu(host.runner.running()).count(why) == 2
        assert (host.model.supervisor.worker, len(results) < 800) == (None, True)
        assert (host.opening, recent_models()) == (opening, [host.model.options])
        assert "no folder" in comparing.run.notices[-1].text
        comparing.task.cancel()
        wait_until(lambda: not sweeping.is_running and not reply.running, seconds=300)  # 800 replies take a while.
        assert (reply.text, len(results), {result.text for result in results.values()}) == ("a a ", 800, {"a a "})
        assert (host.opening, opening.error, recent_models()) == (opening, None, [host.model.options])


def test_an_experiment_under_a_swap_keeps_what_it_has_and_resumes_on_its_own_model(host, models):
    load(host, models["a"])
    saved = begun(host, 5000, 20, top_k=[1, 2])
    load(host, models["b"])
    saved.task.ended.wait()
    assert str(saved.task.error).startswith("a is no longer loaded. b was opened instead")
    done = len(saved.run.results)
    start_experiment(host, saved)
    wait_until(lambda: len(saved.run.results) > done)
    saved.task.cancel(wait=True)
    assert ({result.text for result in saved.run.results.values()}, host.model.name) == ({"a " * 10}, "b")


def test_a_task_borrows_its_own_model_also_after_a_swap(host, models):
    load(host, models["a"])
    saved = ExperimentStore(Saver()).new(grid(["1"], GeneratorParams()), load_options_of(host.model), "Test")
    borrow = partial(borrowed_model, host, saved, {}, Task("Test"))
    with borrow() as model:
        assert model is host.model
    load(host, models["b"])
    with borrow() as model:
        assert (model.name, host.model.name) == ("a", "b")


def test_a_swap_that_is_cancelled_or_fails_leaves_the_old_model_serving(visit_with, host, models, tmp_path):
    visit = visit_with(models["a"])
    visit.settings.set("max_new_tokens", 10**5)
    visit.chat.send("Hi")
    opening = host.open(LoadOptions(str(models["b"])))
    wait_until(lambda: host.is_switching)
    opening.cancel(wait=True)
    assert (opening.error, visit.chat.is_replying) == (None, True)
    visit.chat.stop()
    assert isinstance(load(host, models["b"], memory_limit=1).error, NotEnoughMemoryError)
    assert host.model.submit(make_request("Hi", {"max_new_tokens": 4})).result()[0].text == "a a "


def test_a_bug_in_a_replys_thread_is_an_error_in_a_log_without_the_prompt(
    visit_with, host, backend, models, monkeypatch
):
    for name in logs.LOGGERS:
        monkeypatch.setattr(logging.getLogger(name), "handlers", [])
    monkeypatch.setattr(logging, "raiseExceptions", True)
    logs.start_logging()
    visit, secret = visit_with(models["a"]), "my private words"
    visit.settings.set("max_new_tokens", 10**5)
    monkeypatch.setattr(backend.logit_cache, "put", lambda *details: {}[secret])
    visit.chat.send(secret)
    wait_until(lambda: not host.runner.running() and host.model.is_idle and not visit.chat.is_replying)
    for reply in (
        visit.chat.conversation.last.reply,
        backend.chats.store.load(visit.chat.conversation.key).last.reply,
    ):
        assert ("An unexpected error" in reply.error, "failed" in stats_line(reply)) == (True, True)
    log = logs.log_file().read_text()
    assert ("KeyError" in log, "events_caching_logits" in log, secret in log) == (True, True, False)


def test_a_command_logs_its_request_without_its_text(tmp_path):
    cli("generate", "--model", scripted_model(tmp_path / "model", "Hidden reply"), "Hidden prompt", own_process=True)
    log = logs.log_file().read_text()
    assert ("on model: done, 16 tokens in and 12 out" in log, "Hidden" in log) == (True, False)
