"""Times recent forward passes, to choose between decoding a prompt's new tokens one by one and prefilling it all."""

import statistics
from collections import deque

# Few enough that the median follows the device's speed, and enough that it ignores a step that had to compile.
_STEPS_KEPT = 15


class StepTimes:
    def __init__(self) -> None:
        self._step_seconds: deque[float] = deque(maxlen=_STEPS_KEPT)
        self._prompt_tokens, self._prompt_seconds = 1, 0.0

    def record(self, tokens: int, seconds: float) -> None:
        if tokens == 1:
            self._step_seconds.append(seconds)
        else:
            self._prompt_tokens, self._prompt_seconds = tokens, seconds

    def prefers_steps(self, steps: int, prompt_tokens: int) -> bool:
        """Returns whether `steps` single-token steps are quicker than one prefill of `prompt_tokens` tokens.

        The prefill's time is underestimated on purpose, since only running a prefill can correct that estimate.
        """
        prefill_seconds = self._prompt_seconds * min(1.0, prompt_tokens / self._prompt_tokens)
        return bool(self._step_seconds) and steps * statistics.median(self._step_seconds) < prefill_seconds
