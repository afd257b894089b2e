"""Sets up an environment beside this file, then runs the app or the checks in it. Needs nothing but Python.

python run.py [--runtime NAME] [ARGUMENTS]      the app; any argument of app.py works
python run.py test [--full] [PYTEST ARGUMENTS]  the linters and the quick tests; --full runs all
python run.py bench [NAME...]                   the benchmarks

--runtime is default, cuda, webgpu, windowsml or openvino. Each has its own environment. The choice is remembered.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent
# The oracles and the test models: large, and worth keeping between checkouts.
TOOLS = Path(os.environ.get("ONNX_PLAYGROUND_TOOLS", ROOT / ".tools"))
# import-linter cannot be run with -m.
LINT_IMPORTS = "from importlinter.cli import lint_imports_command; lint_imports_command()"
# Three even on two cores, since many tests wait for a browser, a timeout or another process.
IN_PARALLEL = ["--numprocesses=3", "--dist=loadfile", "--no-loadscope-reorder"]
# Those that onnxruntime has wheels for, best first.
PYTHONS = ("3.14", "3.13", "3.12", "3.11")
THIS_PYTHON = f"{sys.version_info[0]}.{sys.version_info[1]}"
# What each has in place of the onnxruntime in requirements.txt, and where it runs.
RUNTIMES = {
    "cuda": (["onnxruntime-gpu[cuda,cudnn]"], ("win32", "linux")),
    "webgpu": (["onnxruntime>=1.24.4", "onnxruntime-ep-webgpu>=0.4"], ("win32", "linux", "darwin")),
    "windowsml": (["onnxruntime-windowsml>=1.30", "windowsml>=2.5"], ("win32",)),
    "openvino": (["onnxruntime-openvino>=1.24.1"], ("linux",)),
}
RUNTIME_CHOICE = ROOT / ".venv-choice"


def python_in(environment: Path) -> Path:
    return environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def stamp_name(content: bytes) -> str:
    return f"installed-{hashlib.sha256(content).hexdigest()[:16]}"


def install(python: Path, *arguments: str) -> None:
    if subprocess.call([str(python), "-m", "pip", "install", "--quiet", *arguments], stdout=sys.stderr):
        sys.exit("Could not install the packages. pip says why above: often the network. Then run this again.")


def is_supported() -> bool:
    return THIS_PYTHON in PYTHONS and sys.maxsize > 2**32 and not sysconfig.get_config_var("Py_GIL_DISABLED")


def maker_of(environment: Path) -> tuple[str, Path | None]:
    """The version and the folder of the Python that made it."""
    config = environment / "pyvenv.cfg"
    lines = config.read_text(encoding="utf-8", errors="replace").splitlines() if config.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in lines)}
    version = facts.get("version") or facts.get("version_info", "")
    return ".".join(version.split(".")[:2]), Path(facts["home"]) if "home" in facts else None


def find_supported_python() -> list[str]:
    """The version that has been set up before comes first."""
    versions = sorted(PYTHONS, key=lambda version: version != maker_of(ROOT / ".venv")[0])
    commands = [command for version in versions for command in (["py", f"-{version}"], [f"python{version}"])]
    for name, *flags in [*commands, ["python3"], ["python"]]:
        if program := shutil.which(name):
            probe = [program, *flags, "-B", "-c", "import run; raise SystemExit(not run.is_supported())"]
            if not subprocess.run(probe, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True).returncode:
                return [program, *flags]
    bits = 64 if sys.maxsize > 2**32 else 32
    sys.exit(
        f"onnxruntime needs an ordinary 64-bit Python {PYTHONS[-1]} to {PYTHONS[0]}, and none was found: "
        f"{sys.executable} is {THIS_PYTHON}, {bits}-bit. Install Python {PYTHONS[0]} from python.org, "
        "which can stand beside this one, then run this again."
    )


def requirements_of(*files: str, runtime: str = "default") -> str:
    text = "".join((ROOT / name).read_text(encoding="utf-8") for name in files)
    if runtime == "default":
        return text
    others = [line for line in text.splitlines() if not line.startswith("onnxruntime")]
    return "\n".join([*RUNTIMES[runtime][0], *others])


def set_up(environment: Path, requirements: str) -> Path:
    """Installs only when the requirements or the Python have changed, so that a second start needs no network."""
    python, stamp = python_in(environment), environment / stamp_name(requirements.encode())
    version, home = maker_of(environment)
    is_alive = version == THIS_PYTHON and home is not None and home.is_dir() and python.exists()
    if is_alive and stamp.exists():
        return python
    print(f"Setting up {environment}. This takes a few minutes, once.", file=sys.stderr, flush=True)
    # Without pip, it is what an interrupted set-up left behind. One of another Python may be why the last one failed.
    is_ours = home and Path(sys.base_prefix).resolve() in (home.resolve(), home.resolve().parent)
    is_usable = is_alive and any(python.parent.glob("pip*")) and (is_ours or any(environment.glob("installed-*")))
    if not is_usable and subprocess.call([sys.executable, "-m", "venv", "--clear", str(environment)]):
        sys.exit("Could not make a virtual environment. On Debian or Ubuntu, install python3-venv first.")
    listing = environment / "requirements.txt"
    listing.write_text(requirements, encoding="utf-8")
    install(python, f"--requirement={listing}")
    stamp.touch()
    return python


def set_up_overlay(python: Path, name: str) -> None:
    """Other versions of a few packages, for a test to put on PYTHONPATH over an environment's own."""
    requirements, folder = ROOT / "tests" / "overlays" / f"{name}.txt", TOOLS / name
    stamp = folder / stamp_name(requirements.read_bytes() + sys.version.encode())
    if not stamp.exists():
        shutil.rmtree(folder, ignore_errors=True)
        install(python, "--no-deps", f"--target={folder}", f"--requirement={requirements}")
        folder.mkdir(exist_ok=True)  # pip makes none if no package is for this system.
        stamp.touch()


def set_up_oracles() -> None:
    python = set_up(TOOLS / "oracle", requirements_of("tests/oracle/requirements.txt"))
    set_up_overlay(python, "optimum")
    set_up_overlay(python, "mobius")
    set_up_overlay(python, "templates")


def for_tests() -> dict[str, str]:
    """The environment variables for pytest and the linters."""
    # The tests start many processes, and each would compile the source again.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    # The tests write their files as UTF-8, which is not yet the default on Windows.
    return {**environment, "PYTHONUTF8": "1"} if os.name == "nt" else environment


def run_quietly(command: list[str]) -> subprocess.CompletedProcess[bytes]:
    """Runs a linter, and keeps its output for later."""
    return subprocess.run(command, cwd=ROOT, env=for_tests(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def test(arguments: list[str]) -> int:
    python = set_up(ROOT / ".venv", requirements_of("requirements.txt", "requirements-dev.txt"))
    if "--full" in arguments:
        arguments.remove("--full")
        set_up_oracles()
        for overlay in ("onnxruntime-1.24", "oldest-gradio", "openvino", "qnn"):
            set_up_overlay(python, overlay)
    elif not arguments:
        arguments = ["-m", "not slow"]
    for check in (["check"], ["format", "--check"]):
        if status := subprocess.call([str(python), "-m", "ruff", *check], cwd=ROOT):
            return status
    # mypy's cache goes by content, so a new clone can use it too.
    slow_linters = (["-m", "mypy", f"--cache-dir={TOOLS / 'mypy'}"], ["-c", LINT_IMPORTS, "--no-cache"])
    with ThreadPoolExecutor(1) as beside:
        linting = [beside.submit(run_quietly, [str(python), *linter]) for linter in slow_linters]
        status = subprocess.call([str(python), "-m", "pytest", *IN_PARALLEL, *arguments], cwd=ROOT, env=for_tests())
    failures = [result for future in linting if (result := future.result()).returncode]
    for failure in failures:
        sys.stdout.buffer.write(failure.stdout)
    sys.stdout.buffer.flush()
    print("mypy or import-linter failed, as shown above." if failures else "mypy and import-linter passed.")
    return status or len(failures)


def bench(arguments: list[str]) -> int:
    python = set_up(ROOT / ".venv", requirements_of("requirements.txt", "requirements-dev.txt"))
    set_up_oracles()
    return subprocess.call([str(python), "-m", "benchmarks", *arguments], cwd=ROOT)


def take_runtime(arguments: list[str]) -> str:
    """Removes --runtime from the arguments. Without it, the last choice holds."""
    flags = arguments[: arguments.index("--")] if "--" in arguments else arguments
    at = next((at for at, word in enumerate(flags) if word.partition("=")[0] == "--runtime"), None)
    here = ["default", *(name for name, (_, platforms) in RUNTIMES.items() if sys.platform in platforms)]
    if at is None:
        chosen = RUNTIME_CHOICE.read_text(encoding="utf-8").strip() if RUNTIME_CHOICE.exists() else ""
        if chosen not in here[1:]:
            return "default"
        print(f"Using the {chosen} runtime, as last chosen. --runtime default goes back.", file=sys.stderr, flush=True)
        return chosen
    _, equals, name = arguments.pop(at).partition("=")
    name = (name if equals or not arguments[at:] else arguments.pop(at)).lower()
    if name not in here:
        print(f"error: This system has no runtime {name!r}. Use one of {', '.join(here)}.", file=sys.stderr)
        sys.exit(2)
    return name


def hand_over(command: list[str]) -> int:
    if os.name != "nt":
        os.execv(command[0], command)
    # Windows has no real exec. Ctrl+C reaches the app by itself, and this process waits for it to end.
    signal.signal(signal.SIGINT, lambda *details: None)
    return subprocess.call(command)


def app(arguments: list[str]) -> int:
    runtime = take_runtime(arguments)
    # The runtimes' packages overwrite each other's files, so no two share an environment.
    environment = ROOT / (".venv" if runtime == "default" else f".venv-{runtime}")
    python = set_up(environment, requirements_of("requirements.txt", runtime=runtime))
    if runtime == "default":
        RUNTIME_CHOICE.unlink(missing_ok=True)
    else:
        RUNTIME_CHOICE.write_text(runtime, encoding="utf-8")
    if arguments in (["-h"], ["--help"]):
        print(__doc__, flush=True)
    return hand_over([str(python), str(ROOT / "app.py"), *arguments])


def main(arguments: list[str]) -> int:
    if not is_supported():
        python = find_supported_python()
        print(f"There is no onnxruntime for this Python, so {' '.join(python)} is used.", file=sys.stderr, flush=True)
        return hand_over([*python, str(ROOT / "run.py"), *arguments])
    tasks = {"test": test, "bench": bench}
    return tasks[arguments[0]](arguments[1:]) if arguments and arguments[0] in tasks else app(arguments)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
