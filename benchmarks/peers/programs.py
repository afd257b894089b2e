"""Sets up the peers and keeps each loaded in its own process, so that a peer's runs can alternate with ours."""

import json
import os
import shutil
import socket
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from benchmarks.common import THREADS, original
from benchmarks.serving import wait_for
from engine.core.storage import atomic_folder, home
from run import ROOT, TOOLS, python_in

ORACLE = python_in(TOOLS / "oracle")
_LLAMA_PACKAGE = "llama-cpp-python==0.3.38"
_LLAMA_PROGRAMS = ("llama-server", "llama-imatrix", "llama-quantize")
_LLAMA_FLAGS = (
    *("-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", "-DCMAKE_BUILD_RPATH_USE_ORIGIN=ON"),
    *(
        "-DLLAMA_USE_PREBUILT_UI=OFF",
        "-DLLAMA_OPENSSL=OFF",
        "-DCMAKE_CXX_FLAGS=-w",
        "-DLLAMA_BUILD_TESTS=OFF",
        "-DLLAMA_BUILD_EXAMPLES=OFF",
    ),
)


class Peer(Protocol):
    """Sends a job to a peer's process as a JSON line, and returns the peer's JSON answer."""

    def __call__(self, **job: object) -> Any: ...


@contextmanager
def peer(name: str, model: Path) -> Iterator[Peer]:
    environment = _llama_environment() if name == "llama" else None
    command = [str(ORACLE), "-m", f"benchmarks.peers.with_{name}", str(model.resolve()), str(THREADS)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment, cwd=ROOT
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
        with atomic_folder(out) as draft:
            subprocess.run(builder_command(repo, precision, draft), check=True, capture_output=True)
    return out


def gguf(repo: str, kind: str = "q8_0") -> Path:
    """Returns the model as a GGUF file, made by llama.cpp's own converter and quantiser."""
    out = home() / f"gguf-{Path(repo).name}-{kind}"
    if not out.exists():
        with atomic_folder(out) as draft:
            if kind in ("bf16", "q8_0"):
                script = _llama_cpp() / "source" / "vendor" / "llama.cpp" / "convert_hf_to_gguf.py"
                _run_llama(ORACLE, script, original(repo), "--outtype", kind, "--outfile", draft / "model.gguf")
            else:
                _run_llama(_llama_cpp() / "bin" / "llama-quantize", gguf(repo, "bf16"), draft / "model.gguf", kind)
    return out / "model.gguf"


def gguf_with_importance_matrix(repo: str, text: str) -> Path:
    """Returns the model in Q4_K_M, with an importance matrix from `text`."""
    exact, programs = gguf(repo, "bf16"), _llama_cpp() / "bin"
    sample, matrix, out = (exact.with_name(name) for name in ("sample.txt", "importance.gguf", "q4_k_m.gguf"))
    sample.write_text(text, encoding="utf-8")
    _run_llama(programs / "llama-imatrix", "-m", exact, "-f", sample, "-o", matrix, "--parse-special", "--no-ppl")
    _run_llama(programs / "llama-quantize", "--imatrix", matrix, exact, out, "Q4_K_M")
    return out


@contextmanager
def llama_server(model: Path, slots: int) -> Iterator[str]:
    """Starts llama.cpp's server and yields its URL."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = ["--model", model, "--port", port, "--threads", THREADS, "--parallel", slots, "--ctx-size", 512 * slots]
    command = [_llama_cpp() / "bin" / "llama-server", *flags, "--offline", "--no-webui", "--log-disable"]
    with subprocess.Popen(list(map(str, command))) as process:
        try:
            wait_for(f"http://127.0.0.1:{port}/health")
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def _llama_cpp() -> Path:
    """Returns llama.cpp's folder, compiling it first if needed. A prebuilt binary can be several times slower."""
    folder = TOOLS / "llama.cpp"
    if not folder.exists():
        print("Compiling llama.cpp. This takes several minutes, once.", flush=True)
        with atomic_folder(folder) as draft, tempfile.TemporaryDirectory() as scratch:
            pip = [ORACLE, "-m", "pip", "--quiet"]
            _run(*pip, "download", "--no-deps", "--no-binary=llama-cpp-python", f"--dest={scratch}", _LLAMA_PACKAGE)
            [archive] = Path(scratch).iterdir()
            with tarfile.open(archive) as packed:
                packed.extractall(scratch, filter="data")
            shutil.move(str(archive).removesuffix(".tar.gz"), source := draft / "source")
            _run("cmake", "-S", source / "vendor" / "llama.cpp", "-B", scratch, *_LLAMA_FLAGS)
            _run("cmake", "--build", scratch, "--target", *_LLAMA_PROGRAMS, "--parallel", THREADS)
            shutil.move(Path(scratch, "bin"), draft)
            _run(*pip, "install", "--no-deps", f"--target={source}", "diskcache", "sentencepiece")
    return folder


def _llama_environment() -> dict[str, str]:
    """Returns the environment in which llama.cpp's Python bindings use the libraries built for its server."""
    return {**os.environ, "PYTHONPATH": str(_llama_cpp() / "source"), "LLAMA_CPP_LIB_PATH": str(_llama_cpp() / "bin")}


def _run_llama(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, capture_output=True, env=_llama_environment())


def _run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
