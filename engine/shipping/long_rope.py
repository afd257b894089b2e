"""Decides what an exported program does when a reply takes the chat past a LongRoPE model's switch.

Past that length the model encodes positions in another way, so its cache is void, and the chat must be read again.
"""

from dataclasses import dataclass

# The model types for which onnxruntime-genai reads the chat again by itself, and at which length.
_GENAI_SWITCHES = {"phi3": 4096, "phimoe": 4096, "phi3small": 8192}


@dataclass(frozen=True)
class Crossing:
    """The program reads the chat again past `length` tokens, or with a `hindrance` ends the reply there.

    A hindrance is something that onnxruntime-genai loses in a rewind: pictures, beams, drafts or a grammar's state.
    """

    length: int
    hindrance: str

    def cuts(self, prompt_tokens: int, reply_tokens: int) -> bool:
        """Returns whether the program would end this reply early. The token that follows the switch is still right."""
        return bool(self.hindrance) and prompt_tokens <= self.length < prompt_tokens + reply_tokens - 1

    @property
    def cause(self) -> str:
        return (
            f"With {self.hindrance}, onnxruntime-genai cannot take a reply past this model's LongRoPE switch at "
            f"{self.length:,} tokens"
        )

    def caveat(self, *, has_program: bool) -> str:
        if has_program:
            limit = "so the program ends it there, as at the length limit. A longer prompt has no such limit."
            return self.hindrance and f"{self.cause}, {limit}"
        return (
            f"If a reply takes the chat past {self.length:,} tokens, this model's LongRoPE needs the chat read again, "
            "and onnxruntime-genai would go on wrongly. Your app must see to that, as the Python and C# exports do."
        )


def crossing_of(length: int, hindrance: str, model_type: str, provider: str) -> Crossing | None:
    """Returns None if onnxruntime-genai takes the reply across by itself."""
    is_seen_to = not hindrance and provider != "dml" and _GENAI_SWITCHES.get(model_type) == length
    return None if is_seen_to else Crossing(length, hindrance)
