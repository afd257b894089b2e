"""Sets up an environment beside this file, then runs the app or the checks in it. Needs nothing but Python.

python run.py [ARGUMENTS]                       the app; any argument of app.py works
python run.py test [--full] [PYTEST ARGUMENTS]  the linters and the tests; --full adds the oracles
python run.py bench [NAME...]                   the benchmarks
"""

from __future__ import annotations

import hashlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
# The oracles and the test models: large, and worth keeping between checkouts.
TOOLS = Path(os.environ.get("ONNX_PLAYGROUND_TOOLS", ROOT / ".tools"))
# import-linter cannot be run with -m.
LINT_IMPORTS = "from importlinter.cli import lint_imports_command; lint_imports_command()"
IN_PARALLEL = ["--numprocesses=2", "--dist=loadfile", "--no-loadscope-reorder"]


def python_in(environment: Path) -> Path:
    return environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def stamp_name(content: bytes) -> str:
    return f"installed-{hashlib.sha256(content).hexdigest()[:16]}"


def install(python: Path, *arguments: str) -> None:
    if subprocess.call([str(python), "-m", "pip", "install", "--quiet", *arguments], stdout=sys.stderr):
        sys.exit("Could not install the packages. Check the network, then run this again.")


def set_up(environment: Path, *requirements: str) -> Path:
    """Installs only when the requirements have changed, so that a second start needs no network."""
    python = python_in(environment)
    stamp = environment / stamp_name(b"".join((ROOT / name).read_bytes() for name in requirements))
    if stamp.exists() and python.exists():
        return python
    print(f"Setting up {environment}. This takes a minute or two, once.", file=sys.stderr, flush=True)
    # Without pip, it is what an interrupted set-up left behind.
    is_usable = python.exists() and any(python.parent.glob("pip*"))
    if not is_usable and subprocess.call([sys.executable, "-m", "venv", "--clear", str(environment)]):
        sys.exit("Could not make a virtual environment. On Debian or Ubuntu, install python3-venv first.")
    install(python, *(f"--requirement={ROOT / name}" for name in requirements))
    stamp.touch()
    return python


def set_up_overlay(python: Path, name: str) -> None:
    """Other versions of a few packages, for a test to put on PYTHONPATH over an environment's own."""
    requirements, folder = ROOT / "tests" / "overlays" / f"{name}.txt", TOOLS / name
    stamp = folder / stamp_name(requirements.read_bytes() + sys.version.encode())
    if not stamp.exists():
        shutil.rmtree(folder, ignore_errors=True)
        install(python, "--no-deps", f"--target={folder}", f"--requirement={requirements}")
        stamp.touch()


def set_up_oracles() -> None:
    python = set_up(TOOLS / "oracle", "tests/oracle/requirements.txt")
    set_up_overlay(python, "optimum")


def test(arguments: list[str]) -> int:
    python = set_up(ROOT / ".venv", "requirements.txt", "requirements-dev.txt")
    if "--full" in arguments:
        arguments.remove("--full")
        set_up_oracles()
        set_up_overlay(python, "onnxruntime-1.24")
    # The tests write their files as UTF-8, which is not yet the default on Windows.
    environment = {**os.environ, "PYTHONUTF8": "1"} if os.name == "nt" else None
    linters = (
        ["-m", "ruff", "check"],
        ["-m", "ruff", "format", "--check"],
        ["-m", "mypy"],
        ["-c", LINT_IMPORTS, "--no-cache"],
    )
    for check in (*linters, ["-m", "pytest", *IN_PARALLEL, *arguments]):
        if status := subprocess.call([str(python), *check], cwd=ROOT, env=environment):
            return status
    return 0


def bench(arguments: list[str]) -> int:
    python = set_up(ROOT / ".venv", "requirements.txt", "requirements-dev.txt")
    set_up_oracles()
    return subprocess.call([str(python), "-m", "benchmarks", *arguments], cwd=ROOT)


def app(arguments: list[str]) -> int:
    command = [str(set_up(ROOT / ".venv", "requirements.txt")), str(ROOT / "app.py"), *arguments]
    if os.name != "nt":
        os.execv(command[0], command)
    # Windows has no real exec. Ctrl+C reaches the app by itself, and this process waits for it to end.
    signal.signal(signal.SIGINT, lambda *details: None)
    return subprocess.call(command)


def main(arguments: list[str]) -> int:
    if sys.version_info[:2] < (3, 11):  # noqa: UP036 - this file runs before anything checks the version
        sys.exit(f"This needs Python 3.11 or newer, and {sys.executable} is {sys.version.split()[0]}.")
    tasks = {"test": test, "bench": bench}
    return tasks[arguments[0]](arguments[1:]) if arguments and arguments[0] in tasks else app(arguments)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
