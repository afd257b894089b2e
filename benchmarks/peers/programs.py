"""Sets the peers up, and keeps each loaded in a process of its own, so that its runs can alternate with ours."""

import json
import os
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from benchmarks.common import THREADS, original
from engine.core.storage import home, whole_folder
from run import TOOLS, python_in

ORACLE = python_in(TOOLS / "oracle")
_LLAMA_PACKAGE = "llama-cpp-python==0.3.38"


class Peer(Protocol):
    def __call__(self, **job: object) -> Any: ...


@contextmanager
def peer(name: str, model: Path) -> Iterator[Peer]:
    environment = {**os.environ, "PYTHONPATH": str(_llama_cpp() / "site") if name == "llama" else ""}
    command = [str(ORACLE), str(Path(__file__).with_name(f"with_{name}.py")), str(model), str(THREADS)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as process:

        def ask(**job: object) -> Any:
            assert process.stdout
            print(json.dumps(job), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask


def builder_command(repo: str, precision: str, out: Path) -> list[str]:
    flags = ["-i", original(repo), "-o", out, "-c", out / "cache", "-p", precision, "-e", "cpu"]
    return [
        str(ORACLE),
        "-m",
        "onnxruntime_genai.models.builder",
        *map(str, flags),
        "--extra_options",
        "hf_token=false",
    ]


def built_by_genai(repo: str, precision: str) -> Path:
    out = home() / f"genai-{Path(repo).name}-{precision}"
    if not out.exists():
        with whole_folder(out) as draft:
            subprocess.run(builder_command(repo, precision, draft), check=True, capture_output=True)
    return out


def gguf(repo: str) -> Path:
    """In Q8_0, by llama.cpp's own converter."""
    out, tools = home() / f"gguf-{Path(repo).name}", _llama_cpp()
    if not out.exists():
        with whole_folder(out) as draft:
            script = next(tools.glob("*/vendor/llama.cpp/convert_hf_to_gguf.py"))
            command = [ORACLE, script, original(repo), "--outtype", "q8_0", "--outfile", draft / "model.gguf"]
            environment = {**os.environ, "PYTHONPATH": str(tools / "site")}
            subprocess.run(list(map(str, command)), check=True, capture_output=True, env=environment)
    return out / "model.gguf"


def _llama_cpp() -> Path:
    """Compiled here for this processor, since a ready-made build can be several times slower."""
    folder = TOOLS / "llama.cpp"
    if not folder.exists():
        print("Compiling llama.cpp. This takes several minutes, once.", flush=True)
        with whole_folder(folder) as draft, tempfile.TemporaryDirectory() as downloads:
            pip = [str(ORACLE), "-m", "pip", "--quiet"]
            subprocess.check_call(
                [*pip, "download", "--no-deps", "--no-binary=llama-cpp-python", f"--dest={downloads}", _LLAMA_PACKAGE]
            )
            [archive] = Path(downloads).iterdir()
            with tarfile.open(archive) as source:
                source.extractall(draft, filter="data")
            environment = {
                **os.environ,
                "CMAKE_ARGS": "-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF",
                "CMAKE_BUILD_PARALLEL_LEVEL": str(THREADS),
            }
            packages = [str(archive), "diskcache", "sentencepiece"]
            subprocess.check_call(
                [*pip, "install", "--no-deps", f"--target={draft / 'site'}", *packages], env=environment
            )
    return folder
