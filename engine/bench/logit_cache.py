"""Caches the logits of recent replies in the app's process, so that predictions need no call to the model."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from functools import lru_cache, reduce
from itertools import accumulate

from engine.core.options.params import GeneratorParams
from engine.core.requests.internal_events import PromptInfo
from engine.core.tokens import Logits
from engine.text.tokenizer import Tokenizer

MAX_CACHE_BYTES = 512_000_000


class ReplyKeyHasher:
    """Computes the logit cache's keys as a reply streams. Each is a running hash of the prompt and the reply so far."""

    def __init__(self, prompt: PromptInfo, params: GeneratorParams) -> None:
        self._prompt_key = self._key = prompt.logits_key(params)
        self._before: Sequence[int] = ()

    def key_after(self, before: Sequence[int]) -> int:
        """Returns the cache key of the logits that follow `before`, which is the reply's tokens so far."""
        known = len(self._before) if before[: len(self._before)] == self._before else 0
        self._key, self._before = reduce(_next_key, before[known:], self._key if known else self._prompt_key), before
        return self._key


class LogitCache:
    """A least-recently-used cache of at most `cap` bytes of logits. Replies share the logits of their common prefix."""

    def __init__(self, cap: int = MAX_CACHE_BYTES) -> None:
        self.cap = cap
        self.size = 0
        self._oldest_first: OrderedDict[int, Logits] = OrderedDict()
        self._lock = threading.Lock()
        self.tokenizer = lru_cache(maxsize=4)(Tokenizer)

    def capacity_in_tokens(self, prompt: PromptInfo) -> int:
        """Returns how many tokens' logits fit in the cache, given the vocabulary size of the prompt's model."""
        return self.cap // (4 * prompt.vocab_size)

    def put(self, hasher: ReplyKeyHasher, before: Sequence[int], logits: Logits) -> None:
        key = hasher.key_after(before)
        with self._lock:
            if self._oldest_first.pop(key, None) is None:
                self.size += logits.nbytes
            self._oldest_first[key] = logits
            while self.size > self.cap:
                self.size -= self._oldest_first.popitem(last=False)[1].nbytes

    def for_reply(self, prompt: PromptInfo, params: GeneratorParams, token_ids: Sequence[int]) -> list[Logits | None]:
        """Returns the logits before each of a reply's tokens and after its last, with None for any not cached."""
        keys = list(accumulate(token_ids, _next_key, initial=prompt.logits_key(params)))
        with self._lock:
            for key in reversed(keys):
                if key in self._oldest_first:
                    self._oldest_first.move_to_end(key)
            return list(map(self._oldest_first.get, keys))


def _next_key(key: int, token_id: int) -> int:
    return hash((key, token_id))
