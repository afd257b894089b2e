"""How long this device takes for a single step and for a whole prompt, as last seen."""

import statistics
from collections import deque

# Few enough to follow the device, and enough that a step which compiled does not count.
_STEPS_KEPT = 15


class StepTimes:
    def __init__(self) -> None:
        self._step_seconds: deque[float] = deque(maxlen=_STEPS_KEPT)
        self._prompt_tokens, self._prompt_seconds = 1, 0.0

    def note(self, tokens: int, seconds: float) -> None:
        if tokens == 1:
            self._step_seconds.append(seconds)
        else:
            self._prompt_tokens, self._prompt_seconds = tokens, seconds

    def prefers_steps(self, steps: int, prompt_tokens: int) -> bool:
        """Whether so many single steps take less time than reading so many tokens at once.

        The prompt's time is taken on the low side: it is then read, and so measured again.
        """
        least_for_prompt = self._prompt_seconds * min(1.0, prompt_tokens / self._prompt_tokens)
        return bool(self._step_seconds) and steps * statistics.median(self._step_seconds) < least_for_prompt
