"""One loaded graph."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import ArrayLike, NDArray

from engine.errors import EngineError
from engine.folders.description import GraphFile, SessionSettings
from engine.folders.graph import GraphFacts, TensorSpec
from engine.request import Interrupt, LoadOptions
from engine.runtime.machine import default_threads
from engine.storage import home

_ERRORS_ONLY, _FATAL_ONLY = 3, 4


class Session:
    def __init__(self, file: GraphFile, facts: GraphFacts, load: LoadOptions, interrupt: Interrupt) -> None:
        self.file = file
        self.facts = facts
        self._interrupt = interrupt
        self._run_options = ort.RunOptions()
        # A failed run raises, so its log line would only repeat that, and would call every Stop an error.
        self._run_options.log_severity_level = _FATAL_ONLY
        interrupt.on_change(lambda is_set: setattr(self._run_options, "terminate", is_set))
        ort.disable_telemetry_events()
        options = _options(file.settings, load)
        self.threads: int = options.intra_op_num_threads
        try:
            self._session = ort.InferenceSession(
                str(file.path), options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # onnxruntime's errors share no base class.
            raise EngineError(
                f"onnxruntime {ort.__version__} cannot load {file.path}: {error} Try another build of the model."
            ) from error

    def has_input(self, role: str) -> bool:
        return self.file.name(role) in self.facts.inputs

    def spec(self, role: str) -> TensorSpec:
        return self.facts.inputs[self.file.name(role)]

    def new_binding(self) -> Any:
        return self._session.io_binding()

    def as_inputs(self, by_role: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]:
        """Those that the graph has, under its names and in its types."""
        named = {self.file.name(role): value for role, value in by_role.items() if self.has_input(role)}
        return {name: np.asarray(value, self.facts.inputs[name].dtype, order="C") for name, value in named.items()}

    def run(self, by_role: Mapping[str, ArrayLike]) -> NDArray[Any]:
        """The first output."""
        binding = self.new_binding()
        inputs = self.as_inputs(by_role)
        for name, array in inputs.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output(next(iter(self.facts.outputs)), "cpu")
        self.run_bound(binding)
        output: NDArray[Any] = binding.copy_outputs_to_cpu()[0]
        return output

    def run_bound(self, binding: Any) -> None:
        self._interrupt.check()
        try:
            self._session.run_with_iobinding(binding, self._run_options)
        except Exception as error:
            self._interrupt.check()
            raise EngineError(f"onnxruntime failed in {self.file.path.name}: {error}") from error


def _options(settings: SessionSettings, load: LoadOptions) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = load.threads or settings.threads or default_threads()
    options.inter_op_num_threads = settings.inter_op_threads or 1
    options.enable_cpu_mem_arena = next(flag for flag in (load.arena, settings.arena, True) if flag is not None)
    # A memory pattern is planned for each new input shape, and ours change with every step.
    options.enable_mem_pattern = bool(settings.memory_pattern)
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, settings.optimization or "ORT_ENABLE_ALL")
    options.logid = settings.log_id or ""
    options.log_severity_level = _ERRORS_ONLY if settings.log_severity is None else settings.log_severity
    options.log_verbosity_level = settings.log_verbosity or 0
    if settings.profile_prefix:
        profiles = home() / "profiles"
        profiles.mkdir(parents=True, exist_ok=True)
        options.enable_profiling = True
        options.profile_file_prefix = str(profiles / (Path(settings.profile_prefix).stem or "profile"))
    if options.intra_op_num_threads > default_threads():
        # Idle threads would spin on the cores that the busy ones need.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    for key, value in settings.entries.items():
        options.add_session_config_entry(key, value)
    return options
