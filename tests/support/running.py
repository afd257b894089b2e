"""Short ways to run the engine and the command line."""

import subprocess
import sys
import time

import numpy as np

from engine import Delta, Finished, GeneratorParams, Model
from engine.core.events import ignore_progress
from engine.core.load_options import LoadOptions
from engine.core.recording import TokenScore
from engine.core.request import Generate, Recording, Rescore
from engine.generation.in_process import InProcess
from engine.loading import prepare_model
from run import ROOT


def events(model, prompt="Hi", preset="precise", images=(), raw=False, **overrides):
    return list(model.generate(prompt, GeneratorParams(preset, **overrides), images=images, raw=raw))


def reply(model, prompt="Hi", preset="precise", **overrides):
    return events(model, prompt, preset, **overrides)[-1]


def first(all_events, kind):
    return next(event for event in all_events if isinstance(event, kind))


def pieces(all_events):
    return [event.text for event in all_events if isinstance(event, Delta) and event.text]


def in_process(folder, **options):
    """A Model with load options that its constructor does not offer."""
    model = Model.__new__(Model)
    executor = InProcess(prepare_model(LoadOptions(str(folder), **options), ignore_progress), ignore_progress)
    model._adopt(executor, executor.scheduler.tokenizer)
    return model


def runner_of(model):
    return model._executor.scheduler.runner


def _logits(model, request):
    return [event.logits for event in model.submit(request) if isinstance(event, TokenScore)]


def logits_after(model, prompt_ids, reply_ids=()):
    params, ids = GeneratorParams("precise", max_new_tokens=1), tuple(prompt_ids)
    request = Generate(params=params, input_ids=ids, reply_start=tuple(reply_ids), recording=Recording(logits=True))
    return _logits(model, request)[0]


def stepwise_logits(model, ids):
    """After each of the ids."""
    params, recording = GeneratorParams("precise", max_new_tokens=1), Recording(logits=True)
    request = Rescore(params=params, input_ids=tuple(ids[:1]), reply=(*ids[1:], 0), recording=recording)
    return np.array(_logits(model, request)[: len(ids)])


def cli(*arguments, stdin=b"", status=0):
    result = subprocess.run([sys.executable, ROOT / "app.py", *map(str, arguments)], input=stdin, capture_output=True)
    out, err = (stream.decode().replace("\r\n", "\n") for stream in (result.stdout, result.stderr))
    assert result.returncode == status, err
    assert "Traceback" not in err
    return err if status else out


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def all_replies(model, prompt="Hi", preset="precise", **overrides):
    results = [event for event in events(model, prompt, preset, **overrides) if isinstance(event, Finished)]
    return sorted(results, key=lambda result: result.row)


def load(host, folder, **options):
    """Returns the Opening once it has ended."""
    opening = host.open(LoadOptions(str(folder), **options))
    opening.ended.wait()
    return opening
