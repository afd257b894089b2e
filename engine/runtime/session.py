"""Creates and runs the onnxruntime session for one ONNX graph."""

import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import ArrayLike, NDArray

from engine.core.errors import Interrupted
from engine.core.requests.load_options import PROVIDER_TITLES, LoadOptions, provider_name
from engine.core.storage import home
from engine.families.graph import TensorSpec
from engine.runtime.diagnosis import diagnosed
from engine.runtime.interrupt import Interrupt
from engine.runtime.machine import default_threads
from engine.runtime.parity import NO_FLASH_VARIABLE, USES_FLASH_ATTENTION, max_graph_threads
from engine.runtime.plan import Plan
from engine.runtime.providers.base import Provider
from engine.runtime.tensor_log import TensorLog
from engine.sources.description import GraphFile
from engine.sources.graph import graph_with_full_cache
from engine.sources.session_options import SessionSettings

_FATAL_ONLY = 4
_NOT_CAPTURED, _CAPTURED = "-1", "1"
_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"

# onnxruntime reads this whenever it creates a session. A value that the user's shell has set must not count.
os.environ[NO_FLASH_VARIABLE] = "0" if USES_FLASH_ATTENTION else "1"


class GraphSession:
    """An onnxruntime session that takes inputs by standard names, such as "input_ids", whatever the graph's names."""

    def __init__(
        self, file: GraphFile, plan: Plan, provider: Provider, interrupt: Interrupt, log: TensorLog, *, captures: bool
    ) -> None:
        self.file = file
        self.facts = plan.graphs[file.path]
        self._inputs = {**self.facts.inputs, **self.facts.optional_inputs}
        self._on_gpu, self._interrupt, self._log = provider.is_gpu, interrupt, log
        options = _session_options(
            file.settings, plan.options, None if provider.is_gpu else max_graph_threads(self.facts)
        )
        self.threads: int = options.intra_op_num_threads
        self._normal_run = _run_options(interrupt, _NOT_CAPTURED)
        self._shrinking_run = _run_options(interrupt, _NOT_CAPTURED)
        self._captured_run = _run_options(interrupt, _CAPTURED)
        if options.enable_cpu_mem_arena and not provider.is_gpu:
            self._shrinking_run.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        if provider.capture_config_key:
            options.add_session_config_entry(provider.capture_config_key, str(int(captures)))
        if provider.uses_host_memory:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        ort.disable_telemetry_events()
        with diagnosed(provider.is_gpu, f"loading {file.path.name}"):
            providers = provider.configure(options, file.settings, plan.options.metacommands and not plan.safe_mode)
            graph: str | bytes = str(file.path)
            if self.facts.drops_old_tokens:
                graph, weights = graph_with_full_cache(file.path)
                options.add_session_config_entry(_WEIGHTS_FOLDER, weights)
            self._session = ort.InferenceSession(graph, options, providers=providers, enable_fallback=False)
        # If a provider lacks a library or a device, onnxruntime silently creates a CPU session instead.
        if provider_name(self._session.get_providers()[0]) != provider_name(provider.runtime_name):
            raise provider.unusable("did not start: a driver or a library is missing")
        self.placement = self._placement(provider) if provider.uses_host_memory else {}

    def _placement(self, provider: Provider) -> dict[str, str]:
        """Says which nodes the provider took. Raises DeviceError if it left all the real work to the CPU."""
        taken, left = Counter[str](), Counter[str]()
        for part in self._session.get_provider_graph_assignment_info():
            (left if provider_name(part.ep_name) == "cpu" else taken).update(node.op_type for node in part.get_nodes())
        if not any(operator.startswith(("MatMul", "Gemm")) for operator in taken):
            raise provider.unusable(f"takes none of the matrix multiplications of {self.file.path.name}")
        places = {f"Nodes on {PROVIDER_TITLES[provider.name]}": taken, "Nodes left to the CPU": left}
        return {
            title: ", ".join(f"{count} {operator}" for operator, count in nodes.most_common()) or "none"
            for title, nodes in places.items()
        }

    def has_input(self, role: str) -> bool:
        return self.file.name(role) in self._inputs

    def spec(self, role: str) -> TensorSpec:
        return self._inputs[self.file.name(role)]

    def new_binding(self) -> Any:
        return self._session.io_binding()

    def run(self, by_role: Mapping[str, ArrayLike], activity: str, *, shrink: bool = False) -> dict[str, NDArray[Any]]:
        """Runs the graph and returns every output by name, in the graph's order. `activity` is for error messages."""
        with diagnosed(self._on_gpu, activity):
            binding = self.new_binding()
            for name in self.facts.outputs:
                binding.bind_output(name, "cpu")
            self.run_bound(binding, by_role, shrink=shrink)
            values = binding.get_outputs_as_ortvaluevector()
            outputs = {name: values[index].numpy().copy() for index, name in enumerate(self.facts.outputs)}
        self._log.write(self.file.path.name, "outputs", outputs)
        return outputs

    def run_bound(self, binding: Any, by_role: Mapping[str, ArrayLike], *, shrink: bool, **log_fields: int) -> None:
        """Runs the graph on an IOBinding whose outputs are already bound. `shrink` frees unused allocator memory."""
        # On the CPU a binding borrows these arrays' memory, so they are held here until the run has ended.
        inputs = self.inputs(by_role, **log_fields)
        for name, array in inputs.items():
            if name in self.facts.optional_inputs:  # bind_cpu_input is quicker, but rejects optional inputs.
                binding.bind_ortvalue_input(name, ort.OrtValue.ortvalue_from_numpy(array))
            else:
                binding.bind_cpu_input(name, array)
        self._execute(binding, self._shrinking_run if shrink else self._normal_run)

    def run_captured(self, binding: Any) -> None:
        """Runs the graph with GPU graph capture: the first run is recorded, and later runs replay it on its buffers."""
        self._execute(binding, self._captured_run)

    def inputs(self, by_role: Mapping[str, ArrayLike], **log_fields: int) -> dict[str, NDArray[Any]]:
        """Renames and casts the given inputs as the ONNX graph declares them, drops those it lacks, and logs them."""
        named = {self.file.name(role): value for role, value in by_role.items() if self.has_input(role)}
        inputs = {name: np.asarray(value, self._inputs[name].dtype, order="C") for name, value in named.items()}
        self._log.write(self.file.path.name, "inputs", inputs, **log_fields)
        return inputs

    def first_output(self, binding: Any, name: str) -> NDArray[Any]:
        """Returns a finished run's first output as an array. Fetching all would copy the KV cache off the GPU too."""
        output: NDArray[Any] = binding.get_outputs_as_ortvaluevector()[0].numpy()
        self._log.write(self.file.path.name, "outputs", {name: output})
        return output

    def _execute(self, binding: Any, run_options: Any) -> None:
        self._interrupt.check()
        try:
            self._session.run_with_iobinding(binding, run_options)
        except Exception as error:
            # Go by the message, not by our flag, so that a real failure during an interrupt is still reported.
            if "terminate flag" in str(error):
                raise Interrupted from None
            raise


def _run_options(interrupt: Interrupt, graph_id: str) -> Any:
    options = ort.RunOptions()
    # A run without an id would be captured. On the CPU, onnxruntime's wrapper would raise and catch an exception.
    options.add_run_config_entry("gpu_graph_id", graph_id)
    # A failed run raises anyway, and onnxruntime would log every interrupt as an error.
    options.log_severity_level = _FATAL_ONLY
    interrupt.on_change(lambda is_set: setattr(options, "terminate", is_set))
    return options


def _session_options(settings: SessionSettings, load_options: LoadOptions, max_threads: int | None) -> Any:
    options = ort.SessionOptions()
    threads = load_options.threads or settings.intra_op_num_threads or default_threads()
    options.intra_op_num_threads = min(threads, max_threads or threads)
    options.inter_op_num_threads = settings.inter_op_num_threads or 1
    options.enable_cpu_mem_arena = settings.enable_cpu_mem_arena if load_options.arena is None else load_options.arena
    options.enable_mem_pattern = settings.enable_mem_pattern
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, settings.graph_optimization_level)
    options.logid = settings.log_id
    options.log_severity_level = settings.log_severity_level
    options.log_verbosity_level = settings.log_verbosity_level
    if settings.enable_profiling:  # The value is a file name prefix.
        profiles = home() / "profiles"
        profiles.mkdir(parents=True, exist_ok=True)
        options.enable_profiling = True
        options.profile_file_prefix = str(profiles / (Path(settings.enable_profiling).stem or "profile"))
    if options.intra_op_num_threads > default_threads():
        # Idle threads would spin on the cores that the busy ones need.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    for key, value in settings.safe_entries().items():
        options.add_session_config_entry(key, value)
    return options
