"""Holds a reply to one of the option `labels`, token by token, and knows when the label is settled."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from engine.core.errors import InputError
from engine.core.options.framing import as_continuation, fill_placeholders
from engine.core.options.params import GeneratorParams
from engine.core.parsing.typed_values import quote
from engine.core.tokens import Logits
from engine.sampling.cutoffs import softmax
from engine.text.framing import encode_reply_start
from engine.text.tokenizer import Tokenizer

Path = tuple[int, ...]


class LabelTrie:
    """Each label's path of tokens, after those of reply_start.

    A label that begins another one, as `card` begins `card_arrival`, has the `terminator` at the end of its path.
    """

    def __init__(self, params: GeneratorParams, tokenizer: Tokenizer, is_completion: bool, closing_id: int) -> None:
        self.start = encode_reply_start(tokenizer, params.reply_start, params)
        # Without a chat template, an example's answer is followed by a line break.
        self.terminator = tokenizer.encode_mid_reply("\n")[0] if is_completion else closing_id
        message = fill_placeholders(params.prompt_template, lambda name: "text") or "text"
        before = params.reply_start or (message if is_completion else "")
        encode = tokenizer.encode_mid_reply if before else tokenizer.encode_text
        self.ids_of = {label: tuple(encode(as_continuation(before, label))) for label in params.labels}
        beginnings = {ids[:length] for ids in self.ids_of.values() for length in range(len(ids))}
        self.paths = [(*ids, self.terminator) if ids in beginnings else ids for ids in self.ids_of.values()]
        self._votes = dict.fromkeys(self.ids_of, 0.0)
        if len(set(self.paths)) < len(self.paths):
            twin = next(label for label, ids in self.ids_of.items() if [*self.ids_of.values()].count(ids) > 1)
            raise InputError(f"The model's tokenizer cannot tell {quote(twin)} from another label. Rename one.")

    def count_votes(self, answers: Sequence[str], params: GeneratorParams) -> None:
        """Lets the nearest examples vote for their own labels. `answers` has theirs, with the nearest last."""
        for rank, answer in enumerate(reversed(answers), 1):
            if (label := answer.removeprefix(params.reply_start).strip()) in self.ids_of:
                self._votes[label] += params.example_votes / rank

    def require_room(self, room: int) -> None:
        if room <= (longest := max(map(len, self.paths))):
            raise InputError(
                f"The longest of the labels needs {longest + 1} tokens, but the reply has room for {room}. "
                "Raise max_new_tokens."
            )

    def rests(self, reply: Sequence[int]) -> list[Path]:
        """Returns the rest of each path that `reply` begins."""
        whole = (self.start + path for path in self.paths)
        return [path[len(reply) :] for path in whole if path[: len(reply)] == tuple(reply)]

    def allowed(self, reply: Sequence[int], vocab_size: int) -> NDArray[np.bool_]:
        if not (rests := self.rests(reply)):
            raise InputError("The start of the reply begins none of the labels. Change or remove it, or clear labels.")
        mask = np.zeros(vocab_size, np.bool_)
        mask[[rest[0] if rest else self.terminator for rest in rests]] = True
        return mask

    def bonuses(self, reply: Sequence[int]) -> dict[int, float]:
        """Returns, for each token that goes on with a label, the most votes of any label that it leads to."""
        bonuses: dict[int, float] = {}
        for path, votes in zip(self.paths, self._votes.values(), strict=True):
            if len(whole := self.start + path) > len(reply) and whole[: len(reply)] == tuple(reply):
                bonuses[whole[len(reply)]] = max(votes, bonuses.get(whole[len(reply)], 0.0))
        return bonuses

    def probability(self, reply: Sequence[int], logits: Logits, token_id: int) -> float:
        """Returns the probability of the next token among those that go on with a label."""
        bonuses = {token_id: 0.0} | self.bonuses(reply)
        scores = np.maximum(logits[list(bonuses)].astype(np.float64), -1e30) + list(bonuses.values())
        return float(softmax(scores)[0])

    def settled_rest(self, reply: Sequence[int]) -> Path | None:
        """Returns the tokens that are still to come if only one label is left, and otherwise None."""
        rests = self.rests(reply)
        return rests[0] if len(rests) == 1 else None
