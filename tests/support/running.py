"""Short ways to run the engine and the command line."""

import subprocess
import sys
import time

import numpy as np

from engine import Delta, Finished, GeneratorParams
from engine.core.events import ignore_progress
from engine.core.request import Interrupt, LoadOptions
from engine.loading import load_generator, prepare_model
from engine.text.prompt import Prompt
from run import ROOT


def events(model, prompt="Hi", preset="precise", images=(), raw=False, **overrides):
    return list(model.generate(prompt, GeneratorParams(preset, **overrides), images=images, raw=raw))


def reply(model, prompt="Hi", preset="precise", **overrides):
    return events(model, prompt, preset, **overrides)[-1]


def first(all_events, kind):
    return next(event for event in all_events if isinstance(event, kind))


def pieces(all_events):
    return [event.text for event in all_events if isinstance(event, Delta) and event.text]


def generator(folder, interrupt=None, **options):
    load = LoadOptions(str(folder), **options)
    return load_generator(prepare_model(load, ignore_progress), interrupt or Interrupt(), ignore_progress)


def result_of(steps):
    """What a Python generator returns."""
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return end.value


def logits_after(loaded, prompt_ids, reply_ids=()):
    return result_of(loaded.reader.read(Prompt(np.array(prompt_ids)), reply_ids))


def stepwise_logits(loaded, ids):
    """After each of the ids."""
    rows = [logits_after(loaded, ids[:1])]
    return np.array(rows + [result_of(loaded.reader.follow([ids[1 : end + 1]]))[0] for end in range(1, len(ids))])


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


def load(client, folder, **options):
    """Returns the Opening once it has ended."""
    opening = client.open(LoadOptions(str(folder), **options))
    opening.ended.wait()
    return opening
