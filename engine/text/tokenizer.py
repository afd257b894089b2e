"""A model's tokenizer, which tells the template's special tokens from those that someone typed."""

import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from pathlib import Path

import tokenizers
from llguidance import LLTokenizer

from engine.core.errors import InputError
from engine.core.parsing.text_files import read_text

IMAGE_ROW = -1
_MAX_TOKENIZER_BYTES = 200_000_000


class Tokenizer:
    """Each special token has an alias that nobody can guess, and in a chat prompt only aliases are special.

    So the prompt is still encoded in one piece, and gets the ids that the model saw in training.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._text = read_text(path, _MAX_TOKENIZER_BYTES)
        try:
            self._plain = tokenizers.Tokenizer.from_str(self._text).compile()
        except Exception as error:  # The library raises plain Exceptions.
            raise InputError(f"{path} is not a usable tokenizer ({error}). Download it again.") from None

        self._nonce = f"{secrets.randbelow(10**18):018}"
        self.image_mark = f"<{self._nonce}:image>"
        specials = {index: token for index, token in self._plain.added_tokens.items() if token.special}
        self._aliases = {token.content: f"<{self._nonce}:{index}>" for index, token in specials.items()}
        longest_first = sorted(self._aliases, key=len, reverse=True)
        self._special = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        self._special_start = re.compile(f"(?={self._special.pattern}).", re.DOTALL)
        self._shielded = re.compile(rf"{self._nonce}x(\d+)x")
        self._start_ids = self._find_start_ids()
        self._specials = {index: token.content for index, token in specials.items()}
        # Some decoders strip a leading space, but not after these.
        self.anchor = list(self._plain.encode("a", add_special_tokens=False, padding=None).ids)
        self._for_grammars: tuple[list[int], LLTokenizer] | None = None

    def escape(self, typed: str) -> str:
        """Marks text so that `encode_prompt` reads no special token in it."""
        return self._special_start.sub(lambda found: f"{self._nonce}x{ord(found[0])}x", typed)

    def encode_prompt(self, prompt: str, adds_start: bool = True) -> list[int]:
        """Special tokens count unless escaped. Each `image_mark` becomes one IMAGE_ROW."""
        aliased = self._special.sub(lambda found: self._aliases[found[0]], prompt)
        ids = self.encode_text(self._unshield(aliased))
        return self._start_ids + ids if adds_start and ids[: len(self._start_ids)] != self._start_ids else ids

    def written_out(self, prompt: str, adds_start: bool) -> str:
        """The text from which a tokenizer that adds nothing of its own gets the ids of `encode_prompt`."""
        start = "".join(map(self.piece, self._start_ids)) * adds_start
        return start + self._unshield(prompt).removeprefix(start)

    def encode_text(self, text: str) -> list[int]:
        """Plain text, with no start token."""
        # Lone surrogates come from terminals and JSON, and the library refuses them.
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        aliased, real_ids = self._aliased
        encoding = aliased.encode(
            text, add_special_tokens=False, encode_special_tokens=True, padding=None, truncation=None
        )
        return [real_ids.get(token_id, token_id) for token_id in encoding.ids]

    def decode(self, ids: Sequence[int]) -> str:
        return self._plain.decode([token_id for token_id in ids if token_id >= 0])

    def decode_marked(self, ids: Sequence[int], markers: Sequence[str] | None) -> str:
        """With the special tokens that those markers have, or else with all."""
        kept = self._specials if markers is None else self.specials_in(" ".join(markers))
        runs = ((is_kept, list(run)) for is_kept, run in groupby(ids, kept.__contains__))
        return "".join("".join(map(self.piece, run)) if is_kept else self.decode(run) for is_kept, run in runs)

    def spell(self, marker: str, vocabulary: LLTokenizer) -> list[str | int]:
        """As llguidance sees it: texts, and the ids of the tokens that it takes for special."""
        for at in range(len(marker)):
            token_id = self.added_token_at(marker[at:])
            if token_id is not None and vocabulary.is_special_token(token_id):
                rest = marker[at + len(self._plain.added_tokens[token_id].content) :]
                return [*filter(None, [marker[:at]]), token_id, *self.spell(rest, vocabulary)]
        return [marker] if marker else []

    def piece_bytes(self, token_id: int) -> bytes:
        """Also of a token that is part of a character."""
        piece = self.piece(token_id)
        with suppress(InputError):
            if "\ufffd" in piece:
                return self._in_bytes.decode_bytes([token_id])
        return piece.encode()

    def encode_inside(self, text: str) -> list[int]:
        """As it would be in the middle of a reply, where no space is put in front. A special token counts."""
        if text in self._aliases:
            return [index for index, content in self._specials.items() if content == text]
        line_break = self.encode_text("\n")
        ids = self.encode_text(f"\n{text}")
        return ids[len(line_break) :] if ids[: len(line_break)] == line_break else self.encode_text(text)

    def piece(self, token_id: int) -> str:
        """One token's text in the middle of a reply. Part of a character reads as U+FFFD."""
        return self._specials.get(token_id) or self.decode([*self.anchor, token_id])[len(self.decode(self.anchor)) :]

    def vocabulary(self) -> dict[str, int]:
        return dict(self._plain.get_vocab())

    def is_special(self, token_id: int) -> bool:
        return token_id in self._specials

    def special_spans(self, text: str) -> list[tuple[int, int]]:
        """Where a text spells a special token."""
        return [found.span() for found in self._special.finditer(text)]

    def for_grammars(self, vocab_size: int, end_ids: Sequence[int]) -> LLTokenizer:
        """Made when first needed."""
        ends = [token_id for token_id in end_ids if 0 <= token_id < vocab_size]
        if not ends:
            raise InputError(
                "This model's config names no end token, so a constrained reply could not end. Set end_tokens."
            )
        made = self._for_grammars
        if made is None or made[0] != ends:
            self._for_grammars = made = ends, self._for_llguidance(vocab_size, ends)
        return made[1]

    def token_id(self, token: str) -> int | None:
        return self._plain.token_to_id(token)

    def added_token_at(self, text: str) -> int | None:
        """The id of the marker, special or not, that a text begins with."""
        found = [
            (len(token.content), index)
            for index, token in self._plain.added_tokens.items()
            if text.startswith(token.content)
        ]
        return max(found)[1] if found else None

    def specials_in(self, text: str) -> dict[int, str]:
        found = set(self._special.findall(text))
        return {index: content for index, content in self._specials.items() if content in found} if found else {}

    @cached_property
    def _aliased(self) -> tuple[tokenizers.CompiledTokenizer, dict[int | None, int]]:
        """With the real id of each alias. Made when first needed, which in a worker may be never."""
        aliases = {
            index: tokenizers.AddedToken(
                self._aliases[token.content], lstrip=token.lstrip, rstrip=token.rstrip, normalized=token.normalized
            )
            for index, token in self._plain.added_tokens.items()
            if token.special
        }
        aliases[IMAGE_ROW] = tokenizers.AddedToken(self.image_mark, normalized=False)
        description = tokenizers.Tokenizer.from_str(self._text)
        description.add_tokens(list(aliases.values()))
        aliased = description.compile()
        return aliased, {aliased.token_to_id(alias.content): index for index, alias in aliases.items()}

    @cached_property
    def _in_bytes(self) -> LLTokenizer:
        return self._for_llguidance(0, [0])

    def _for_llguidance(self, vocab_size: int, ends: list[int]) -> LLTokenizer:
        """From the file's own text: llguidance cannot read what the library writes."""
        size = max(vocab_size, self._plain.get_vocab_size())
        try:
            return LLTokenizer(self._text, size, ends)
        except ValueError as error:
            raise InputError(
                f"Constraints cannot use {self.path} ({error}). Clear them, or use another model."
            ) from None

    def _unshield(self, text: str) -> str:
        return self._shielded.sub(lambda found: chr(int(found[1])), text)

    def _find_start_ids(self) -> list[int]:
        """The tokens, usually BOS or none, that the tokenizer asks for in front of a text."""
        bare = self._plain.encode("a", add_special_tokens=False, padding=None).ids
        dressed = self._plain.encode("a", padding=None).ids
        return dressed[: dressed.index(bare[0])] if bare and bare[0] in dressed else []
