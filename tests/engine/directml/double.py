"""A strict stand-in for onnxruntime-directml, around real CPU sessions.

It reads `scenario.json` in its folder and writes `log.jsonl` there, so that one scenario spans several processes.
Where real DirectML would go wrong silently, it logs a violation and raises what the engine does not catch.
"""

import json
import mmap
import threading
import weakref
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import engine.runtime  # noqa: F401 - sets the environment that onnxruntime reads on import

# isort: split
import numpy as np
import onnx
import onnxruntime as ort

from tests.engine.directml import faults, rules

DML, CPU = "DmlExecutionProvider", "CPUExecutionProvider"
_RealSession, _RealValue = ort.InferenceSession, ort.OrtValue


class Violation(BaseException):
    pass


def read_log(folder, kind):
    path = Path(folder, "log.jsonl")
    lines = map(json.loads, path.read_text().splitlines()) if path.exists() else []
    return [line for line in lines if line["kind"] == kind]


class Device:
    """The DirectML state of one process. A session that names no adapter lands on adapter 1."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.scenario = json.loads((self.folder / "scenario.json").read_text())
        self.sessions = []
        self.allocated = self.largest_readback = 0
        self._is_lost = False
        self._busy = threading.RLock()

    def install(self, patch=setattr):
        about = {"DxgiVideoMemory": self.scenario.get("video_memory", "2048 MB")}
        adapters = [
            {"DxgiAdapterNumber": "0", "DxgiHighPerformanceIndex": "0", "Description": "Card", **about, **adapter}
            for adapter in self.scenario.get("adapters", [{}])
        ]
        devices = [
            SimpleNamespace(ep_name=DML, device=SimpleNamespace(vendor_id=about.pop("vendor", 0x10DE), metadata=about))
            for about in adapters
        ]
        patch(ort, "get_available_providers", lambda: [DML, CPU])
        patch(ort, "get_ep_devices", lambda: devices)
        patch(ort, "InferenceSession", self._session)
        patch(ort, "OrtValue", SimpleNamespace(ortvalue_from_numpy=self._value, ortvalue_from_shape_and_type=self._new))
        if library := self.scenario.get("library"):
            with Path(library).open("rb") as file:
                self._library = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return self

    def log(self, kind, **facts):
        with (self.folder / "log.jsonl").open("a") as file:
            print(json.dumps({"kind": kind, **facts}), file=file)

    def note_readback(self, array):
        self.largest_readback = max(self.largest_readback, array.size)

    def forbid(self, breaches):
        if broken := [rule for rule, is_broken in breaches.items() if is_broken]:
            self.log("violation", rules=broken)
            raise Violation(", ".join(broken))

    @contextmanager
    def call(self):
        self.forbid({"calls from two threads overlap": not self._busy.acquire(blocking=False)})
        try:
            if self._is_lost:
                raise faults.device_error("887A0005")
            yield
        finally:
            self._busy.release()

    def fault(self, moment, **facts):
        """Strikes with the scenario's fault for this moment, and returns it if that was not fatal."""
        for number, fault in enumerate(self.scenario.get("faults", ())):
            struck = sum(line["number"] == number for line in read_log(self.folder, "fault"))
            if faults.applies(fault, moment, facts) and struck < fault.get("times", 10**9):
                self.log("fault", number=number)
                self._is_lost = "code" in fault
                faults.strike(fault)
                return fault
        return {}

    def _session(self, path, options, providers, enable_fallback=True):
        name, provider_options = providers[0] if isinstance(providers[0], tuple) else (providers[0], {})
        if name == CPU or self.scenario.get("only_cpu"):
            return _RealSession(path, options, providers=[CPU])
        with self.call():
            return Session(self, path, options, provider_options, enable_fallback)

    def _value(self, array, device="cpu", number=0):
        if device == "cpu":
            return _RealValue.ortvalue_from_numpy(array)
        with self.call():
            self.forbid({"a value of no length": array.size == 0})
            self.allocated += 1 << (array.nbytes - 1).bit_length()
            self.log("allocated", total=self.allocated)
            return Value(self, array.copy())

    def _new(self, shape, dtype, device="cpu", number=0):
        return self._value(np.full(shape, np.nan, dtype), device, number)


class Value:
    adapter = 0

    def __init__(self, device, host):
        self._device, self.host = device, host
        self.real = _RealValue.ortvalue_from_numpy(host)

    def numpy(self):
        self._device.forbid({"the cache is read back": self.host.ndim == 4})
        self._device.note_readback(self.host)
        return self.host.copy()

    def update_inplace(self, array):
        with self._device.call():
            self._device.forbid(
                {"another shape or type": (array.shape, array.dtype) != (self.host.shape, self.host.dtype)}
            )
            self.host[...] = array

    def data_ptr(self):
        self._device.forbid({"a pointer into device memory": True})


class Binding:
    def __init__(self, session):
        self._session, self.inputs, self.outputs, self.results = session, {}, {}, {}
        self.on_host = {}

    def bind_cpu_input(self, name, array):
        with self._session.device.call():
            self.inputs[name] = array.copy()

    def bind_ortvalue_input(self, name, value):
        self.inputs[name] = value

    def bind_ortvalue_output(self, name, value):
        self.outputs[name] = value

    def bind_output(self, name, device):
        self.outputs[name], self.on_host[name] = None, device == "cpu"
        self.results.pop(name, None)

    def get_outputs_as_ortvaluevector(self):
        with self._session.device.call():
            self._session.device.fault("readback", **self._session.facts)
        return [value or self.results[name] for name, value in self.outputs.items()]

    def copy_outputs_to_cpu(self):
        return [value.numpy() for value in self.get_outputs_as_ortvaluevector()]


class Session:
    def __init__(self, device, path, options, provider_options, enable_fallback):
        model = onnx.load(path, load_external_data=False)
        device.forbid(rules.session_breaches(model, options, provider_options, enable_fallback))
        self.device = device
        self.adapter = int(provider_options.get("device_id", 1))
        self.facts = {
            "metacommands": provider_options.get("disable_metacommands", "false").lower() == "false",
            "captures": rules.entry(options, "ep.dml.enable_graph_capture") == "1",
            "prompts": 0,
        }
        on_cpu = sorted(rules.NO_KERNEL & {node.op_type for node in model.graph.node})
        device.log("session", graph=Path(path).name, adapter=self.adapter, on_cpu=on_cpu, **self.facts)
        if self.facts["captures"] and (on_cpu or rules.cannot_be_captured(model)):
            raise faults.capture_refusal()
        device.fault("creation", **self.facts)
        self._attention = [node for node in model.graph.node if node.op_type == "GroupQueryAttention"]
        self._real = _RealSession(path, options, providers=[CPU])
        self._compiled_shapes, self._recorded = None, {}
        self._number = len(device.sessions)
        device.sessions.append(weakref.ref(self))

    def get_providers(self):
        return [DML, CPU]

    def io_binding(self):
        return Binding(self)

    def run(self, *arguments):
        self.device.forbid({"a decoder goes through run()": self._attention})
        return self._real.run(*arguments)

    def run_with_iobinding(self, binding, run_options=None):
        device, graph_id = self.device, rules.graph_id(run_options) if self.facts["captures"] else -1
        is_replay = graph_id in self._recorded
        if graph_id >= 0:
            bound = [*binding.inputs.values(), *binding.outputs.values()]
            device.forbid({"a captured run on host memory": not all(isinstance(value, Value) for value in bound)})
            kept = SimpleNamespace(inputs=dict(binding.inputs), outputs=dict(binding.outputs), results={})
            binding = self._recorded.setdefault(graph_id, kept)
        values = [value for value in binding.inputs.values() if isinstance(value, Value)]
        cache = [value.host for value in values if value.host.ndim == 4]
        with device.call():
            device.forbid(
                {
                    "a newer session was freed": any(newer() is None for newer in device.sessions[self._number :]),
                    "a value is on another adapter": any(value.adapter != self.adapter for value in values),
                    "an input of no length": any(getattr(value, "size", 1) == 0 for value in binding.inputs.values()),
                }
            )
            fault = self._check_step(binding, is_replay) if self._attention else device.fault("vision", **self.facts)
            if not fault.get("does_nothing"):
                self._compute(binding, None if is_replay else run_options)
            # Attention masks with a finite number, so NaN anywhere in the cache reaches the logits.
            if fault.get("not_finite") or any(np.isnan(array).any() for array in cache):
                name, value = next(iter(binding.outputs.items()))
                if value:
                    value.host[...] = np.nan
                else:
                    binding.results[name] = _RealValue.ortvalue_from_numpy(binding.results[name].numpy() * np.nan)
            for array in cache if fault.get("forgets") else ():
                array[:] = 0

    def _check_step(self, binding, is_replay):
        device, inputs = self.device, {name: getattr(value, "host", value) for name, value in binding.inputs.items()}
        device.forbid(rules.sharing_breaches(self._attention, binding.inputs, binding.outputs))
        device.forbid(rules.step_breaches(self._attention, inputs))
        new, total = inputs["position_ids"].shape[1], int(inputs["attention_mask"].sum())
        shapes = [array.shape for array in inputs.values()]
        if shapes != self._compiled_shapes and not is_replay:
            device.forbid({"decoding compiles": new == 1 and self._compiled_shapes is not None})
            # With capture on, the latest shapes are kept. Without, the first.
            self._compiled_shapes = shapes if self.facts["captures"] else self._compiled_shapes or shapes
            device.log("compile", new=new)
            device.fault("compile", **self.facts)
        after_prefill = self.facts.get("new", 0) if new == 1 else 0
        self.facts |= {"new": new, "total": total, "after_prefill": after_prefill}
        self.facts["prompts"] += new > 1
        return device.fault("step", **self.facts, is_single=new == 1)

    def _compute(self, binding, run_options):
        real = self._real.io_binding()
        for name, value in binding.inputs.items():
            real.bind_ortvalue_input(name, value.real) if isinstance(value, Value) else real.bind_cpu_input(name, value)
        for name, value in binding.outputs.items():
            real.bind_ortvalue_output(name, value.real) if value else real.bind_output(name, "cpu")
        self._real.run_with_iobinding(real, run_options)
        for (name, value), result in zip(binding.outputs.items(), real.get_outputs(), strict=True):
            if value is None:
                if name in binding.results and binding.results[name].shape() != result.shape():
                    raise RuntimeError("Error in execution: OrtValue shape verification failed.")
                binding.results[name] = _RealValue.ortvalue_from_numpy(result.numpy().copy())
                if binding.on_host[name]:
                    self.device.note_readback(result.numpy())
