"""A model's tokenizer, which tells the template's special tokens from those that someone typed."""

import re
import secrets
from collections.abc import Sequence
from pathlib import Path

import tokenizers

from engine.errors import InputError
from engine.textfiles import read_text

IMAGE_ROW = -1
_MAX_TOKENIZER_BYTES = 200_000_000


class Tokenizer:
    """Each special token has an alias that nobody can guess, and in a chat prompt only aliases are special.

    So the prompt is still encoded in one piece, and gets the ids that the model saw in training.
    """

    def __init__(self, path: Path) -> None:
        text = read_text(path, _MAX_TOKENIZER_BYTES)
        try:
            description = tokenizers.Tokenizer.from_str(text)
            self._plain = description.compile()
        except Exception as error:  # The library raises plain Exceptions.
            raise InputError(f"{path} is not a usable tokenizer ({error}). Download it again.") from None

        self._nonce = f"{secrets.randbelow(10**18):018}"
        self.image_mark = f"<{self._nonce}:image>"
        specials = {index: token for index, token in self._plain.added_tokens.items() if token.special}
        self._aliases = {token.content: f"<{self._nonce}:{index}>" for index, token in specials.items()}
        aliases = [
            tokenizers.AddedToken(
                self._aliases[token.content], lstrip=token.lstrip, rstrip=token.rstrip, normalized=token.normalized
            )
            for token in specials.values()
        ]
        description.add_tokens([*aliases, tokenizers.AddedToken(self.image_mark, normalized=False)])
        self._aliased = description.compile()
        real_ids = {self._aliases[token.content]: index for index, token in specials.items()}
        real_ids[self.image_mark] = IMAGE_ROW
        self._real_ids = {self._aliased.token_to_id(alias): index for alias, index in real_ids.items()}

        longest_first = sorted(self._aliases, key=len, reverse=True)
        self._special = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        self._special_start = re.compile(f"(?={self._special.pattern}).", re.DOTALL)
        self._shielded = re.compile(rf"{self._nonce}x(\d+)x")
        self._start_ids = self._find_start_ids()

    def shield(self, typed: str) -> str:
        """Marks text so that `encode_prompt` reads no special token in it."""
        return self._special_start.sub(lambda found: f"{self._nonce}x{ord(found[0])}x", typed)

    def encode_prompt(self, prompt: str) -> list[int]:
        """Special tokens count unless shielded. Each `image_mark` becomes one IMAGE_ROW."""
        aliased = self._special.sub(lambda found: self._aliases[found[0]], prompt)
        ids = self.encode_text(self._shielded.sub(lambda found: chr(int(found[1])), aliased))
        return ids if ids[: len(self._start_ids)] == self._start_ids else self._start_ids + ids

    def encode_text(self, text: str) -> list[int]:
        """Plain text, with no start token."""
        # Lone surrogates come from terminals and JSON, and the library refuses them.
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        encoding = self._aliased.encode(
            text, add_special_tokens=False, encode_special_tokens=True, padding=None, truncation=None
        )
        return [self._real_ids.get(token_id, token_id) for token_id in encoding.ids]

    def decode(self, ids: Sequence[int]) -> str:
        return self._plain.decode([token_id for token_id in ids if token_id >= 0])

    def token_id(self, token: str) -> int | None:
        return self._plain.token_to_id(token)

    def _find_start_ids(self) -> list[int]:
        """The tokens, usually BOS or none, that the tokenizer asks for in front of a text."""
        bare = self._plain.encode("a", add_special_tokens=False, padding=None).ids
        dressed = self._plain.encode("a", padding=None).ids
        return dressed[: dressed.index(bare[0])] if bare and bare[0] in dressed else []
