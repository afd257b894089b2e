"""What to try after a failure, and how a job goes on from where it broke off."""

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

_GENTLE_CACHE_TOKENS = 1024


def next_plan(plan: Plan, error: DeviceError | CacheFullError) -> tuple[Plan, str]:
    """The plan to try, and the words for the user. Raises when there is none left.

    A GPU takes each rung once and the cache only ever grows. Tries on the CPU are for the caller to count.
    """
    if isinstance(error, CacheFullError):
        return replace(plan, needed_tokens=error.needed_tokens), f"{error} Restarting with a larger one."
    if plan.provider == "cpu":
        return replace(plan, gentle=True), f"{error} Carrying on in a new process, in smaller steps."
    again = f"{error} Carrying on with {PROVIDER_TITLES[plan.provider]} in a new process"
    if error.worth_retrying:
        if error.in_vision_tower and not plan.vision_on_cpu:
            return replace(plan, vision_on_cpu=True), f"{again}, with pictures on the CPU."
        if plan.captures:
            return replace(plan, captures=False), f"{again}, without graph capture."
        if not plan.gentle:
            gentle = replace(plan, gentle=True, vision_on_cpu=True, wanted_tokens=_GENTLE_CACHE_TOKENS)
            return gentle, f"{again}, with gentler settings."
    if not plan.options.fallback:
        raise DeviceError(f"{error} The fallback to the CPU is off. Update the GPU's driver, or choose cpu.")
    return plan.on_cpu(), f"{error} Carrying on with the CPU."


def failed_twice(error: EngineError) -> DeviceError:
    return DeviceError(f"{error} A new process failed too. Try a shorter prompt or another model.")


@dataclass(eq=False)
class Tracked:
    """A job with the supervisor's own record of what it has sent, which its reader may be far behind.

    It has been in `strikes` workers that failed on the CPU. One that `is_held` came while the model was set aside.
    """

    job: Job
    is_held: bool
    is_sent: bool = False
    was_on_gpu: bool = False
    strikes: int = 0
    kill_at: float = math.inf
    replies: dict[int, Reply] = field(default_factory=dict)
    scored: int = 0

    def note(self, event: AnyEvent) -> None:
        if isinstance(event, Delta | Finished):
            self.replies.setdefault(event.row, Reply(row=event.row)).apply(event)
        elif isinstance(event, TokenScore):
            self.scored = event.position + 1

    def remainder(self) -> ValidatedRequest:
        """Each sampled reply goes on from its last token. Beams start again, which costs no more than catching up."""
        return replace(
            self.job.order,
            replies={row: reply.token_ids for row, reply in self.replies.items()},
            finished=frozenset(row for row, reply in self.replies.items() if reply.finished),
            scored=self.scored,
            # After a GPU, the same tokens cannot be promised anyway, so the quick way of reading them will do.
            skim=self.was_on_gpu,
        )
