"""A report on this installation and the loaded model, to paste into a bug report. It holds no prompt or reply."""

import platform
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from engine.core.errors import EngineError
from engine.core.request import PROVIDER_TITLES
from engine.core.spelling import byte_size
from engine.runtime.machine import default_threads, free_memory, processor
from engine.sampling.divergence import mean_kl
from engine.worker.client import WorkerClient
from engine.worker.origin import versions
from engine.worker.process import Patience, Worker
from engine.worker.protocol import Command, Query
from engine.worker.supervisor import LoadedModel

_PACKAGES = ("onnx-playground", "onnxruntime-ep-webgpu", "gradio", "numpy", "tokenizers", "pillow")
# Another precision alone gives up to about a tenth of this.
_MOST_SOUND_KL = 0.5


def doctor_report(client: WorkerClient, *, compare: bool = False) -> str:
    sections = {"Computer": _computer(), "Runtime": _runtime()}
    if model := client.model:
        sections["Model"] = _model(model) | ({"Against the CPU": _compare(client, model)} if compare else {})
    failures = [*client.supervisor.incidents, *([client.opening.error] if client.opening else [])]
    sections["Failures"] = {str(number): str(text) for number, text in enumerate(filter(None, failures), 1)}
    text = "\n\n".join(
        "\n".join([title, *(f"  {name}: {value}" for name, value in facts.items())])
        for title, facts in sections.items()
        if facts
    )
    return text.replace(str(Path.home()), "~")


def _computer() -> dict[str, str]:
    return {
        "System": platform.platform(),
        "Processor": f"{processor()}, {default_threads()} usable cores",
        "Memory": f"{byte_size(free_memory())} free of {byte_size(psutil.virtual_memory().total)}",
        "Python": platform.python_version(),
        "Packages": ", ".join(f"{name} {number}" for name, number in versions(*_PACKAGES).items()),
    }


def _runtime() -> Mapping[str, str]:
    try:
        facts: Mapping[str, str] = _in_spare_worker(Query.RUNTIME_FACTS)
    except EngineError as error:
        return {"PROBLEM": f"{error} Uninstall every onnxruntime package, then install one."}
    return facts


def _model(model: LoadedModel) -> dict[str, str]:
    plan = model.plan
    return {
        "Name": f"{model.folder.name} ({model.folder.model_type})",
        "Provider": f"{PROVIDER_TITLES[plan.provider]}{', gentler settings' * plan.gentle}",
        "Asked for": plan.options.provider,
        "Self-check": "not run on the CPU",
        **model.facts,
        **{f"Note {number}": note for number, note in enumerate(model.folder.notes, 1)},
    }


def _compare(client: WorkerClient, model: LoadedModel) -> str:
    if model.plan.provider == "cpu":
        return "nothing to compare, since the model is on the CPU"
    try:
        job = client.submit(Query.PROBE_LOGITS)
        list(job)
        on_cpu = _in_spare_worker(replace(model.plan, provider="cpu"), Query.PROBE_LOGITS)
    except EngineError as error:
        return f"failed. {error}"
    divergence = mean_kl(on_cpu, job.result)
    verdict = "no more than rounding explains" if divergence < _MOST_SOUND_KL else "the GPU computes wrong numbers"
    return f"mean KL {divergence:.1e} over {len(on_cpu)} tokens: {verdict}"


def _in_spare_worker(*commands: Command) -> Any:
    """The last command's result."""
    worker = Worker(Patience())
    try:
        return [worker.call(command, lambda event: None, lambda: False) for command in commands][-1]
    finally:
        worker.kill()
