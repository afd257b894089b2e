"""What some tests need from outside. On a user's machine they skip without it; in CI they fail.

Only `../shared` may be missing in CI too, since no script can install it.
"""

import hashlib
import inspect
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from run import ROOT, TOOLS, python_in


def need(present, reason):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def shared_configs():
    folder = ROOT.parent / "shared" / "configs"
    if not folder.is_dir():
        pytest.skip("needs the published config files in ../shared/configs, which are not ours to ship")
    return folder


def chromium():
    names = ("chromium", "chromium-browser", "google-chrome", "chrome", "msedge")
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, names)), None)
    need(path, "needs Chromium on PATH, or its path in CHROMIUM")
    return path


def oracle_python():
    python = python_in(TOOLS / "oracle")
    need(python.exists(), "needs the oracles: python run.py test --full")
    return python


def oracle(script, *jobs, overlay=None, **variables):
    """Runs a script of tests/oracle on some jobs, each a function's name and its arguments."""
    result = subprocess.run(
        [oracle_python(), ROOT / "tests" / "oracle" / f"{script}.py"],
        input=json.dumps(jobs, default=lambda value: str(value) if isinstance(value, Path) else value.tolist()),
        capture_output=True,
        text=True,
        env={**os.environ, "PYTHONPATH": str(TOOLS / overlay) if overlay else "", **variables},
    )
    assert result.returncode == 0, result.stderr[-4000:]
    return json.loads(result.stdout.splitlines()[-1])


def built_once(build, *sources):
    """The folder that other tools' exporters fill. It is kept until they, our scripts for them or `sources` change."""
    oracle_python()
    scripts = [
        inspect.getfile(build),
        *sorted(ROOT.glob("tests/oracle/*.py")),
        ROOT / "tests/support/tiny.py",
        *sources,
    ]
    stamps = [f"{stamp} {stamp.stat().st_mtime}".encode() for stamp in sorted(TOOLS.glob("*/installed-*"))]
    digest = hashlib.sha256(b"".join([*(Path(file).read_bytes() for file in scripts), *stamps])).hexdigest()[:16]
    (place := TOOLS / "builds" / build.__name__).mkdir(parents=True, exist_ok=True)
    with FileLock(f"{place}.lock"):
        if not (place / f"{digest}.done").exists():
            shutil.rmtree(place)
            (place / digest).mkdir(parents=True)
            build(place / digest)
            (place / f"{digest}.done").touch()
    return place / digest


def on_oldest_runtime(*arguments):
    """Runs Python with the onnxruntime that Windows users get."""
    overlay = TOOLS / "onnxruntime-1.24"
    need(overlay.is_dir(), "needs onnxruntime 1.24.4: python run.py test --full")
    environment = {**os.environ, "PYTHONPATH": str(overlay)}
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True)
