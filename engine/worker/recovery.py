"""Chooses the settings to try after a worker fails, and resumes each job from where it stopped."""

import math
from dataclasses import dataclass, field, replace

from engine.core.errors import CacheFullError, DeviceError, EngineError
from engine.core.requests.events import Delta, Finished
from engine.core.requests.internal_events import AnyEvent, TokenScore
from engine.core.requests.load_options import PROVIDER_TITLES
from engine.core.requests.reply import Reply
from engine.generation.job import Job
from engine.generation.validated import ValidatedRequest
from engine.runtime.plan import Plan

_SAFE_MODE_CACHE_TOKENS = 1024


def next_plan(plan: Plan, error: DeviceError | CacheFullError) -> tuple[Plan, str]:
    """Returns the settings to reload the model with after `error`, and a notice. Raises DeviceError if none are left.

    Retries are finite, as each GPU workaround is tried once and the KV cache only grows. The exception is a failure on
    the CPU, where the caller must limit the retries.
    """
    if isinstance(error, CacheFullError):
        return replace(plan, needed_tokens=error.needed_tokens), f"{error} Restarting with a larger cache."
    if plan.provider == "cpu":
        return replace(plan, safe_mode=True), f"{error} Continuing in a new process, in smaller steps."
    retry = f"{error} Continuing on {PROVIDER_TITLES[plan.provider]} in a new process"
    if error.worth_retrying:
        if error.in_vision_tower and not plan.vision_on_cpu:
            return replace(plan, vision_on_cpu=True), f"{retry}, with pictures on the CPU."
        if plan.captures:
            return replace(plan, captures=False), f"{retry}, without graph capture."
        if not plan.safe_mode:
            safe = replace(plan, safe_mode=True, vision_on_cpu=True, wanted_tokens=_SAFE_MODE_CACHE_TOKENS)
            return safe, f"{retry}, in safe mode."
    if not plan.options.fallback:
        raise DeviceError(f"{error} The fallback to the CPU is off. Update the GPU's driver, or choose provider cpu.")
    return plan.on_cpu(), f"{error} Continuing on the CPU."


def failed_twice(error: EngineError) -> DeviceError:
    return DeviceError(f"{error} A new process failed too. Try a shorter prompt or another model.")


@dataclass(eq=False)
class TrackedJob:
    """A running request and a copy of its output so far, from which it is resumed if the worker process fails."""

    job: Job
    is_held: bool  # Whether the job came while the model was set aside, and must wait for its return.
    is_sent: bool = False  # Whether the current worker has the job.
    was_on_gpu: bool = False
    cpu_failures: int = 0  # How many CPU workers have failed while running the job.
    kill_at: float = math.inf  # The worker's deadline to obey a cancel.
    replies: dict[int, Reply] = field(default_factory=dict)
    scored: int = 0

    def record(self, event: AnyEvent) -> None:
        if isinstance(event, Delta | Finished):
            self.replies.setdefault(event.row, Reply(row=event.row)).apply(event)
        elif isinstance(event, TokenScore):
            self.scored = event.position + 1

    def request_to_resume(self) -> ValidatedRequest:
        """Returns the request that resumes the job in a new worker.

        Each sampled reply continues from its last token. Beam search restarts, as recomputing its beams is no cheaper.
        """
        return replace(
            self.job.validated,
            replies={row: reply.token_ids for row, reply in self.replies.items()},
            finished=frozenset(row for row, reply in self.replies.items() if reply.finished),
            scored=self.scored,
            # After a GPU failure the same tokens cannot be promised anyway, so the quicker chunked prefill will do.
            prefill_replies=self.was_on_gpu,
        )
