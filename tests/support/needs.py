"""Tools and files that some tests need from outside. Without them a test skips on a user's machine, and fails in CI.

Only `../shared` may be missing in CI too, since no script can install it.
"""

import os
import shutil
import subprocess
import sys

import pytest

from run import ROOT, TOOLS


def need(present, reason):
    """Skips the test unless `present` is true. In CI it fails the test instead."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def shared_configs():
    """The folder of published model configs and tokenizers."""
    folder = ROOT.parent / "shared" / "configs"
    if not folder.is_dir():
        pytest.skip("needs the published config files in ../shared/configs, which are not ours to ship")
    return folder


def chromium():
    """The path of a browser that Playwright can drive."""
    names = ("chromium", "chromium-browser", "google-chrome", "chrome", "msedge")
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, names)), None)
    need(path, "needs Chromium on PATH, or its path in CHROMIUM")
    return path


def with_overlay(name, *arguments):
    """Runs Python with the packages of tests/overlays/NAME.txt in place of the installed ones."""
    need((TOOLS / name).is_dir(), f"needs {name}: python run.py test --full")
    environment = {**os.environ, "PYTHONPATH": str(TOOLS / name)}
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True)


def on_oldest_runtime(*arguments):
    """Runs Python with the onnxruntime that Windows users get."""
    return with_overlay("onnxruntime-1.24", *arguments)
