"""The logits of recent replies, kept outside the worker under a byte cap."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from functools import lru_cache, reduce
from itertools import accumulate

from engine.core.options.params import GeneratorParams
from engine.core.requests.internal_events import PromptInfo
from engine.core.tokens import Logits
from engine.text.tokenizer import Tokenizer

MAX_KEPT_BYTES = 512_000_000


class ReplyLogits:
    """The keys along one growing reply, so that each token is hashed once."""

    def __init__(self, prompt: PromptInfo, params: GeneratorParams) -> None:
        self._first = self._key = prompt.logits_key(params)
        self._before: Sequence[int] = ()

    def key_after(self, before: Sequence[int]) -> int:
        """A beam may have changed its beginning."""
        known = len(self._before) if before[: len(self._before)] == self._before else 0
        self._key, self._before = reduce(_next_key, before[known:], self._key if known else self._first), before
        return self._key


class LogitCache:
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

    def put(self, trail: ReplyLogits, before: Sequence[int], logits: Logits) -> None:
        key = trail.key_after(before)
        with self._lock:
            if self._oldest_first.pop(key, None) is None:
                self.size += logits.nbytes
            self._oldest_first[key] = logits
            while self.size > self.cap:
                self.size -= self._oldest_first.popitem(last=False)[1].nbytes

    def along(self, prompt: PromptInfo, params: GeneratorParams, token_ids: Sequence[int]) -> list[Logits | None]:
        """Before each token, and after the last."""
        keys = list(accumulate(token_ids, _next_key, initial=prompt.logits_key(params)))
        with self._lock:
            for key in reversed(keys):
                if key in self._oldest_first:
                    self._oldest_first.move_to_end(key)
            return list(map(self._oldest_first.get, keys))


def _next_key(key: int, token_id: int) -> int:
    return hash((key, token_id))
