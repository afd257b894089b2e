"""Measures each conversion's mean KL divergence from the float32 conversion, on text that no recipe was chosen on."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.accuracy import FOLDER
from benchmarks.common import TEXT_MODEL, converted, our_worker
from benchmarks.converting import measure, our_command
from benchmarks.peers.programs import built_by_genai, gguf, gguf_with_importance_matrix, peer
from benchmarks.table import Row
from engine import GeneratorParams
from engine.calibration.texts import write_texts
from engine.core.parsing.typed_values import byte_size
from engine.core.requests.events import ignore_progress
from engine.core.requests.load_options import LoadOptions
from engine.experiments.replies import RunContext
from engine.loading import prepare_model
from engine.runtime.runner import Runner
from engine.sampling.divergence import mean_kl
from engine.sources.catalogue import DEFAULT_MODEL, DEFAULT_VISION_MODEL
from engine.text.tokenizer import Tokenizer

_OTHERS = ("HuggingFaceTB/SmolLM2-135M-Instruct", DEFAULT_VISION_MODEL)
# The first problems of the file are among the texts that calibration's damping was chosen on.
_PROBLEMS = slice(-6, None)


class Yardstick:
    """A model's float32 logits on the unseen texts, which its other builds are measured against."""

    def __init__(self, repo: str) -> None:
        texts = Path(__file__).with_name("unseen.txt").read_text(encoding="utf-8").split("\n----\n")
        problems = (FOLDER / "gsm8k" / "test.jsonl").read_text(encoding="utf-8").splitlines()[_PROBLEMS]
        texts += ["{question}\n{answer}".format_map(json.loads(line)) for line in problems]
        exact = converted(repo, "fp32")
        self._texts = list(map(Tokenizer(exact / "tokenizer.json").encode_text, texts))
        self._exact = np.concatenate(self._our_logits(exact))

    def measure(self, build: Path) -> tuple[float, str]:
        """Returns the KL of a model folder or a GGUF file, and that with the size as text."""
        logits = self._our_logits(build) if build.is_dir() else self._llama_logits(build)
        size = sum(path.stat().st_size for path in (build.glob("*.onnx*") if build.is_dir() else [build]))
        kl = mean_kl(self._exact, np.concatenate(logits))
        return kl, f"{kl:.4f} at {byte_size(size)}"

    def compare(self, work: str, ours: tuple[float, str], name: str, build: Path) -> Row:
        kl, theirs = self.measure(build)
        return Row(work, ours[1], f"{name}: {theirs}", f"{ours[0] / kl:.2f} of its KL")

    def _our_logits(self, folder: Path) -> Sequence[NDArray[np.float32]]:
        runner = Runner(prepare_model(LoadOptions(str(folder), "cpu"), ignore_progress))
        return [runner.prefill(slot, np.array(ids), all_logits=True) for slot, ids in enumerate(self._texts)]

    def _llama_logits(self, model: Path) -> Sequence[NDArray[np.float32]]:
        logits = []
        with peer("llama", model) as llama, tempfile.TemporaryDirectory() as scratch:
            for ids in self._texts:
                llama(ids=ids, logits_file=f"{scratch}/logits.npy")
                logits.append(np.load(f"{scratch}/logits.npy"))
        return logits


def run() -> Iterator[Row]:
    if not FOLDER.is_dir():
        yield Row("KL from float32", "not measured: set ONNX_PLAYGROUND_DATASETS to a folder with gsm8k")
        return
    for repo in (DEFAULT_MODEL, TEXT_MODEL):
        yardstick, name = Yardstick(repo), Path(repo).name
        int8 = yardstick.measure(converted(repo))
        yield yardstick.compare(f"{name} int8", int8, "llama.cpp Q8_0", gguf(repo))
        if repo == TEXT_MODEL:
            yield yardstick.compare("The same", int8, "genai's builder", built_by_genai(repo, "int8"))
            int4 = yardstick.measure(converted(repo, "int4"))
            yield yardstick.compare(f"{name} int4", int4, "genai's builder", built_by_genai(repo, "int4"))
        yield from _calibrated(repo, yardstick)
    for repo in _OTHERS:
        yardstick = Yardstick(repo)
        scores = [yardstick.measure(converted(repo, precision))[1] for precision in ("int8", "int4")]
        yield Row(f"{Path(repo).name}, int8 and int4", " and ".join(scores))


def measure_calibration(repo: str, yardstick: Yardstick) -> tuple[tuple[float, str], list[Row]]:
    """Calibrates a model on general text. Returns what `yardstick` measures, and rows with the gain and the cost."""
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out")
        seconds, peak = measure([*our_command(repo, "int4", out), "--calibrate"])
        ours = yardstick.measure(out)
    return ours, [
        yardstick.compare(f"{Path(repo).name} int4, calibrated", ours, "our plain int4", converted(repo, "int4")),
        Row("The same: the whole command", f"{seconds / 60:.1f} min and {byte_size(int(peak * 1e6))}"),
    ]


def _calibrated(repo: str, yardstick: Yardstick) -> Iterator[Row]:
    ours, rows = measure_calibration(repo, yardstick)
    yield from rows
    with our_worker(converted(repo)) as backend:
        model = backend.host.current()
        written = write_texts(model, (), GeneratorParams(), RunContext())
        text = "\n\n".join(model.tokenizer.decode_with_markers(ids, None) for ids in written.ids)
    yield yardstick.compare("The same", ours, "llama.cpp Q4_K_M", gguf_with_importance_matrix(repo, text))
