"""Folders that are slow to build, kept under TOOLS between runs and keyed by all that goes into them."""

import ast
import hashlib
import json
import shutil
import time
from pathlib import Path

from filelock import FileLock

from run import ROOT, TOOLS

CACHE = TOOLS / "built"
# Longer than a whole run, so that no folder is removed while the tests of another checkout use it.
_KEPT_SECONDS = 2 * 3600


def built_once(name, build, *inputs):
    """Returns a folder that `build(folder)` has filled, in this run or an earlier one. Tests must not change it.

    The folder is built again when `inputs` change. Those are JSON values, in which a Path stands for its content.
    """
    folder = CACHE / name / digest(inputs)
    done = folder.with_suffix(".done")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder.parent}.lock"):
        if not done.exists():
            _remove_unused(folder.parent)
            folder.mkdir()
            build(folder)
        done.touch()
    return folder


def _remove_unused(place):
    """Removes the builds that were interrupted, and those that no test has used lately."""
    for folder in [path for path in place.iterdir() if path.is_dir()]:
        done = folder.with_suffix(".done")
        if not done.exists() or done.stat().st_mtime < time.time() - _KEPT_SECONDS:
            done.unlink(missing_ok=True)
            shutil.rmtree(folder)


def digest(value):
    """A short hash of a JSON value. A file or folder in it counts by its content, wherever it lies."""
    return hashlib.sha256(json.dumps(value, default=_content).encode()).hexdigest()[:16]


def _content(path):
    if path.is_dir():
        return {inner.name: inner for inner in sorted(path.iterdir()) if not inner.name.startswith(".")}
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def source_files(module):
    """The file of one of our modules, and the files of all our modules that it imports, directly or not."""
    found, waiting = set(), [module]
    while waiting:
        stem = Path(ROOT, *waiting.pop().split("."))
        file = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
        if file.exists() and file not in found:
            found.add(file)
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.Import):
                    waiting += [alias.name for alias in node.names]
                elif isinstance(node, ast.ImportFrom):
                    waiting += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return sorted(found)
