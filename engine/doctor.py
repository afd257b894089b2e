"""Describes this installation and the loaded model, for a bug report. The text contains no prompt or reply."""

import platform
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil

from engine.core.errors import EngineError
from engine.core.logs import log_file
from engine.core.notices import texts_of
from engine.core.options.params import GeneratorParams
from engine.core.parsing.typed_values import byte_size, listed
from engine.core.requests.events import Report
from engine.core.requests.internal_events import TokenScore
from engine.core.requests.load_options import VENDOR_TITLES
from engine.core.requests.origin import versions
from engine.core.requests.request import Recording, Rescore
from engine.core.tokens import Logits
from engine.handle import LoadHooks, ModelHandle
from engine.runtime.installation import is_installed, require_runtime
from engine.runtime.machine import default_threads, free_memory, processor_name
from engine.runtime.probes import PROBE_TEXT, PROBE_TOKENS
from engine.sampling.divergence import mean_kl
from engine.worker.process import run_in_worker
from engine.worker.protocol import WorkerCall

_PACKAGES = ("onnx-playground", "onnxruntime-ep-webgpu", "windowsml", "gradio", "numpy", "tokenizers", "pillow")
# Above this mean KL divergence from the CPU, a GPU is faulty. A different precision gives up to about a tenth of it.
_MAX_HEALTHY_KL = 0.5


def doctor_report(model: ModelHandle | None, failures: Sequence[str] = (), *, compare: bool = False) -> str:
    """Returns a bug report's text, including the model-loading `failures`. `compare` tests the GPU against the CPU."""
    sections = {"Computer": _computer_section()}
    try:
        sections["Runtime"] = dict(run_in_worker(WorkerCall(_runtime_facts)))
    except EngineError as error:
        sections["Runtime"] = {"PROBLEM": str(error)}
    if model:
        sections["Model"] = _model_section(model) | ({"Against the CPU": _compare_with_cpu(model)} if compare else {})
    failures = [*(model.supervisor.incidents if model else ()), *failures]
    sections["Failures"] = {str(number): text for number, text in enumerate(filter(None, failures), 1)}
    text = "\n\n".join(
        "\n".join([title, *(f"  {name}: {value}" for name, value in facts.items())])
        for title, facts in sections.items()
        if facts
    )
    return text.replace(str(Path.home()), "~")


def gpu_memories() -> dict[str, int | None]:
    """Maps each available GPU execution provider, best first, to its usable bytes of dedicated memory, or to None."""
    return dict(run_in_worker(WorkerCall(_gpu_memories)))


def vendor_providers() -> dict[str, bool]:
    """Maps each vendor's provider that can run here to True, and each that Windows ML could download to False."""
    has_packages = versions("windowsml") or any(map(is_installed, VENDOR_TITLES))
    return dict(run_in_worker(WorkerCall(_vendor_providers))) if has_packages else {}


def download_provider(name: str, report: Report, is_cancelled: Callable[[], bool] = lambda: False) -> None:
    """Has Windows ML download and install a vendor's provider."""
    run_in_worker(WorkerCall(_download_provider, (name,), is_watched=False), report, is_cancelled)


def _computer_section() -> dict[str, str]:
    return {
        "System": platform.platform(),
        "Processor": f"{processor_name()}, {default_threads()} usable cores",
        "Memory": f"{byte_size(free_memory())} free of {byte_size(psutil.virtual_memory().total)}",
        "Python": platform.python_version(),
        "Log": str(log_file()),
        "Packages": ", ".join(f"{name} {number}" for name, number in versions(*_PACKAGES).items()),
    }


def _model_section(model: ModelHandle) -> dict[str, str]:
    plan = model.plan
    return {
        "Name": f"{model.folder.name} ({model.folder.model_type})",
        "Provider": plan.mode,
        "Asked for": plan.options.provider,
        "Weights": _weights_verdict(model),
        "Self-check": "not run on the CPU",
        **model.loaded.facts,
        **{
            f"Note {number}": text
            for number, text in enumerate(texts_of((*model.file_notices, *model.loaded.notices)), 1)
        },
    }


def _weights_verdict(model: ModelHandle) -> str:
    """Reads every byte again, since a failing disk damages a file without changing its date."""
    if (changed := model.folder.changed_weights(afresh=True)) is None:
        return "not checked, since the folder has no checksums from this app's converter"
    return f"DAMAGED: {listed(changed)} changed after the conversion. Convert the model again" if changed else "intact"


def _compare_with_cpu(model: ModelHandle) -> str:
    if model.provider == "cpu":
        return "nothing to compare, since the model is on the CPU"
    try:
        on_gpu = _stepwise_logits(model)
        with closing(ModelHandle.in_worker(model.plan.on_cpu(), LoadHooks())) as other:
            on_cpu = _stepwise_logits(other)
    except EngineError as error:
        return f"the comparison failed. {error}"
    divergence = mean_kl(on_cpu, on_gpu)
    verdict = "no more than rounding explains" if divergence < _MAX_HEALTHY_KL else "it computes wrong numbers"
    return f"mean KL {divergence:.1e} over {len(on_cpu)} tokens: {verdict}"


def _stepwise_logits(model: ModelHandle) -> Logits:
    """Returns the logits after each token of a fixed probe text, decoded one token at a time."""
    length = min(PROBE_TOKENS, model.loaded.abilities.context_length - 2)
    first, *rest = model.tokenizer.encode_prompt(PROBE_TEXT)[:length]
    params, recording = GeneratorParams("precise", max_new_tokens=1, max_length=0), Recording(logits=True)
    request = Rescore(params=params, input_ids=(first,), reply=tuple(rest), recording=recording, check_memory=False)
    scores = [event for event in model.submit(request) if isinstance(event, TokenScore)]
    return np.array([score.logits for score in scores])


def _runtime_facts(report: Report) -> Mapping[str, str]:
    require_runtime()
    from engine.runtime.environment import runtime_facts

    return runtime_facts()


def _gpu_memories(report: Report) -> dict[str, int | None]:
    require_runtime()
    from engine.runtime.providers import present_gpus

    return {gpu.name: gpu.own_memory() for gpu in present_gpus()}


def _vendor_providers(report: Report) -> dict[str, bool]:
    require_runtime()
    from engine.runtime.providers import offered_vendors

    return offered_vendors()


def _download_provider(name: str, report: Report) -> None:
    require_runtime()
    from engine.runtime.providers import windows_ml

    windows_ml.download(name, report)
