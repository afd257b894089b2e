"""The recording, and the comparison with it."""

import json

import pytest

from run import ROOT

FIXTURES = ROOT / "tests" / "fixtures"
RECORDING = FIXTURES / "recording.json"


def narrowed(now, then):
    """Returns `now` as JSON, without the keys and set members that `then` lacks, and without float32's noise."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: narrowed(now[key], then[key]) for key in then if key in now}
    if isinstance(now, set) and isinstance(then, list):
        return [item for item in then if item in now]
    if isinstance(now, list | tuple) and isinstance(then, list) and len(now) == len(then):
        return [narrowed(*pair) for pair in zip(now, then, strict=True)]
    if isinstance(now, float) and isinstance(then, float) and now == pytest.approx(then, abs=5e-4):
        return then
    return now


def read_recording():
    return json.loads(RECORDING.read_text(encoding="utf-8"))


def write_recording(values):
    lines = (f"  {json.dumps(name)}: {json.dumps(values[name], default=sorted)}" for name in sorted(values))
    RECORDING.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8", newline="\n")


def without(record, *names):
    """Replaces the named values, which vary from run to run, with the names of their types."""
    return {**record, **{name: type(record[name]).__name__ for name in names}}
