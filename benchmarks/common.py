"""What the benchmarks share: models, the fixed passage, and the two sides of a comparison."""

import json
import statistics
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from engine.convert.target import Target
from engine.events import ignore_progress
from engine.folders.locate import find_model, prepare
from engine.request import LoadOptions
from engine.runtime.machine import default_threads
from engine.text.tokenizer import Tokenizer
from engine.worker.client import WorkerClient
from run import ROOT, TOOLS, python_in

THREADS = default_threads()


def converted(repo: str, precision: str = "int8") -> Path:
    return prepare(find_model(repo, "cpu"), Target(precision), ignore_progress).path


def passage_ids(folder: Path) -> list[int]:
    text = (ROOT / "tests" / "fixtures" / "passage.txt").read_text(encoding="utf-8")
    return Tokenizer(folder / "tokenizer.json").encode_text(text)[:512]


def spread(values: Sequence[float]) -> str:
    return f"{statistics.median(values):.1f} ({min(values):.1f} to {max(values):.1f})"


@contextmanager
def our_worker(folder: Path) -> Iterator[WorkerClient]:
    with WorkerClient() as client:
        opening = client.open(LoadOptions(str(folder), "cpu", THREADS))
        opening.ended.wait()
        if opening.error:
            raise opening.error
        yield client


class GenaiPeer:
    """onnxruntime-genai in the oracle environment, loaded once so that runs can alternate with ours."""

    def __init__(self, folder: Path) -> None:
        command = [python_in(TOOLS / "oracle"), Path(__file__).with_name("genai_peer.py"), folder, str(THREADS)]
        self._process = subprocess.Popen(
            list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def __enter__(self) -> "GenaiPeer":
        return self

    def __exit__(self, *details: object) -> None:
        self._process.communicate()

    def generate(self, ids: Sequence[int], count: int, **search: object) -> dict[str, Any]:
        assert self._process.stdin
        assert self._process.stdout
        print(json.dumps({"ids": ids, "count": count, "search": search}), file=self._process.stdin, flush=True)
        result: dict[str, Any] = json.loads(self._process.stdout.readline())
        return result
