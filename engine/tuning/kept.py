"""The logits of recent replies, kept outside the worker under a byte cap."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate

from engine.core.recording import PromptInfo
from engine.core.tokens import Logits
from engine.text.tokenizer import Tokenizer

MAX_KEPT_BYTES = 512_000_000


class KeptLogits:
    """By prompt and the tokens before them, so replies share the logits of their common beginning."""

    def __init__(self, cap: int = MAX_KEPT_BYTES) -> None:
        self.cap = cap
        self.size = 0
        self._oldest_first: OrderedDict[int, Logits] = OrderedDict()
        self._lock = threading.Lock()
        self.tokenizer = lru_cache(maxsize=4)(Tokenizer)

    def room(self, prompt: PromptInfo) -> int:
        """For how many tokens."""
        return self.cap // (4 * prompt.vocab_size)

    def put(self, prompt: PromptInfo, before: Sequence[int], logits: Logits) -> None:
        key = _keys(prompt, before)[-1]
        with self._lock:
            if self._oldest_first.pop(key, None) is None:
                self.size += logits.nbytes
            self._oldest_first[key] = logits
            while self.size > self.cap:
                self.size -= self._oldest_first.popitem(last=False)[1].nbytes

    def along(self, prompt: PromptInfo, token_ids: Sequence[int]) -> list[Logits | None]:
        """Before each token, and after the last."""
        keys = _keys(prompt, token_ids)
        with self._lock:
            for key in reversed(keys):
                if key in self._oldest_first:
                    self._oldest_first.move_to_end(key)
            return list(map(self._oldest_first.get, keys))


def _keys(prompt: PromptInfo, token_ids: Sequence[int]) -> list[int]:
    return list(accumulate(token_ids, lambda key, token_id: hash((key, token_id)), initial=prompt.key))
