"""Says beforehand whether a model can be calibrated and what that takes, and then runs the calibration."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from engine.calibration.conversion import MAX_TOKENS, convert_calibrated
from engine.calibration.texts import write_texts
from engine.convert.architectures.base import Architecture
from engine.convert.config import read_config
from engine.convert.folder import check_convertible
from engine.convert.target import Target
from engine.core.errors import InputError, NotEnoughMemoryError
from engine.core.options.params import GeneratorParams
from engine.core.parsing.typed_values import byte_size
from engine.core.requests.events import Report
from engine.core.storage import remove_unfinished, require_space, require_unused
from engine.evaluation.cases.case import Case
from engine.experiments.replies import RunContext
from engine.handle import ModelHandle
from engine.runtime.machine import free_memory, operations_per_second
from engine.shipping.provenance import copy_licence
from engine.sources.locate import FoundModel, base_checkpoint, find_model
from engine.sources.shards import INDEX_NAME
from engine.sources.sizes import disk_to_convert
from engine.worker.process import run_in_worker
from engine.worker.protocol import WorkerCall

# For each weight, a whole calibration takes as long as this many operations of a large matrix multiplication.
_OPERATIONS_FOR_A_WEIGHT = 330_000


@dataclass(frozen=True)
class CalibrationPlan:
    """`source` names a checkpoint or an adapter, and `base` is the checkpoint."""

    source: str
    name: str
    target: Target
    base: FoundModel
    model: Architecture

    @classmethod
    def of(cls, source: str, provider: str, report: Report) -> "CalibrationPlan":
        """Raises InputError if the model cannot be calibrated for `provider`. Downloads no weights."""
        found, target = find_model(source, provider, report, only_safetensors=True), Target("int4", provider)
        base = base_checkpoint(found, report)
        base.source.fetch(base.existing_files("config.json", INDEX_NAME), report)
        check_convertible(base.folder, base.name, target, found.folder if found.variant.is_adapter else None)
        if (config := read_config(base.folder)).vision:
            raise InputError(
                f"{found.name} is a vision model, and weights that are fitted to text could misread its pictures. "
                "Convert it without calibration."
            )
        return cls(source, found.name, target, base, config.decoder)

    @property
    def seconds(self) -> float:
        return _OPERATIONS_FOR_A_WEIGHT * self.base.parameters / operations_per_second()

    @property
    def memory_bytes(self) -> int:
        """About the peak: the MLP's activations and Hessian, or else the head, beside the program itself."""
        model = self.model
        hidden, head = model.hidden_size, model.vocab_size * model.hidden_size
        layer = (self.base.parameters - (1 if model.is_tied else 2) * head) // model.num_hidden_layers
        attention = 2 * hidden * model.head_size * (model.num_attention_heads + model.kv_heads)
        mlp_width = max(layer - attention, 0) // (3 * hidden)
        return 500_000_000 + max(4 * MAX_TOKENS * (10 * mlp_width + 6 * hidden) + 32 * mlp_width**2, 6 * head)

    def require_room(self, out: Path, *, check_memory: bool) -> None:
        require_unused(out)
        require_space(out, disk_to_convert(2 * self.base.parameters, self.target.precision), "The calibrated model")
        if check_memory and self.memory_bytes > (free := free_memory()):
            raise NotEnoughMemoryError(
                f"Calibrating {self.name} needs about {byte_size(self.memory_bytes)} of memory, but "
                f"{byte_size(free)} is available. Close other programs, or convert it without calibration."
            )

    def run(
        self,
        out: Path,
        open_model: Callable[[], AbstractContextManager[ModelHandle]],
        cases: Sequence[Case],
        params: GeneratorParams,
        context: RunContext,
    ) -> None:
        """Writes the calibrated model to `out`. `open_model` opens any build of it, which writes the sample text."""
        self.require_room(out, check_memory=context.check_memory)
        with open_model() as model:
            texts = write_texts(model, cases, params, context)
        call = WorkerCall(convert_calibrated, (self.source, out, self.target.provider, texts), is_watched=False)
        try:
            run_in_worker(call, context.report_or_stop, context.is_cancelled)
        finally:
            remove_unfinished(out)
        copy_licence(model.folder, model.origin, out, f"{model.name} in int4, with calibrated rounding.")
