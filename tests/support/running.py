"""Short ways to run the engine and the command line."""

import subprocess
import sys
import time

import numpy as np

from engine import Delta, Finished, GeneratorParams, Model
from engine.core.requests.events import ignore_progress
from engine.core.requests.internal_events import TokenScore
from engine.core.requests.load_options import LoadOptions
from engine.core.requests.request import Generate, Recording, Rescore
from engine.handle import ModelHandle
from engine.loading import prepare_model
from engine.runtime.plan import Plan
from run import ROOT

FIXTURES = ROOT / "tests" / "fixtures"
INPUTS = FIXTURES / "inputs"


class InspectableModel(Model):
    """A Model that also has the members of its ModelHandle, for tests that look inside."""

    def __getattr__(self, name):
        return getattr(self._handle, name)

    @classmethod
    def around(cls, handle):
        model = cls.__new__(cls)
        model._handle = handle
        return model


def events(model, prompt="Hi", preset="precise", images=(), raw=False, **overrides):
    return list(model.generate(prompt, GeneratorParams(preset, **overrides), images=images, raw=raw))


def reply(model, prompt="Hi", preset="precise", **overrides):
    return events(model, prompt, preset, **overrides)[-1]


def first(all_events, kind):
    return next(event for event in all_events if isinstance(event, kind))


def pieces(all_events):
    return [event.text for event in all_events if isinstance(event, Delta) and event.text]


def in_process(source, **options):
    """A Model from a Plan, or from a folder with load options that its constructor does not offer."""
    plan = source if isinstance(source, Plan) else prepare_model(LoadOptions(str(source), **options), ignore_progress)
    return InspectableModel.around(ModelHandle.in_process(plan, ignore_progress))


def runner_of(model):
    return model._executor.scheduler.runner


def read_in_turn(jobs):
    """As their own threads would."""
    while waiting := [job for job in jobs if not job.is_read]:
        waiting[0].wait()
        for job in waiting:
            list(job.poll())
    return jobs


def watch_steps(model, monkeypatch, probes=True):
    """The rows and new tokens of each step of the decoder from now on."""
    steps, runner = [], runner_of(model)
    step = runner._step
    assert not probes or model._executor.scheduler._stepper._mixes_rows
    monkeypatch.setattr(
        runner, "_step", lambda slots, ids, *more, **named: steps.append(ids.shape) or step(slots, ids, *more, **named)
    )
    return steps


def logits_of(job):
    return [event.logits for event in job if isinstance(event, TokenScore)]


def logits_after(model, prompt_ids, reply_ids=()):
    params, ids = GeneratorParams("precise", max_new_tokens=1), tuple(prompt_ids)
    request = Generate(params=params, input_ids=ids, reply_start=tuple(reply_ids), recording=Recording(logits=True))
    return logits_of(model.submit(request))[0]


def stepwise_logits(model, ids):
    """After each of the ids."""
    params, recording = GeneratorParams("precise", max_new_tokens=1), Recording(logits=True)
    request = Rescore(params=params, input_ids=tuple(ids[:1]), reply=(*ids[1:], 0), recording=recording)
    return np.array(logits_of(model.submit(request))[: len(ids)])


def cli(*arguments, stdin=b"", status=0, notes=False):
    """What it printed: on stderr if it failed, or if its `notes` are wanted."""
    result = subprocess.run([sys.executable, ROOT / "app.py", *map(str, arguments)], input=stdin, capture_output=True)
    out, err = (stream.decode().replace("\r\n", "\n") for stream in (result.stdout, result.stderr))
    assert result.returncode == status, err
    assert "Traceback" not in err
    return err if status or notes else out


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
