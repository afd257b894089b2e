"""Notices: messages for the user about things that leave a result true. Anything else is an error."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Literal

Severity = Literal["info", "warning"]


class Code(StrEnum):
    """What a notice is about. Programs and saved files use these names, so they never change. See docs/notices.md."""

    # A request
    NO_EFFECT = auto()
    NO_SPECULATION = auto()
    SLOW_PATH = auto()
    LITTLE_ROOM = auto()
    TURNS_DROPPED = auto()
    SYSTEM_MESSAGE_MOVED = auto()
    MESSAGE_CHANGED = auto()
    NO_CHAT_TEMPLATE = auto()
    SCHEMA_PARTLY_ENFORCED = auto()
    TOOLS_BY_INSTRUCTION = auto()
    LIKELY_MISTAKE = auto()
    RECOVERED = auto()
    OTHER_MODEL = auto()
    OTHER_PROMPT = auto()
    # A model
    TEMPLATE_MISMATCH = auto()
    END_TOKEN_ADDED = auto()
    NO_END_TOKEN = auto()
    GENAI_CONFIG_MISTAKE = auto()
    ENTRY_IGNORED = auto()
    PART_UNSUPPORTED = auto()
    WEIGHTS_CHANGED = auto()
    OLD_CONVERSION = auto()
    PRECISION_CHOSEN = auto()
    SLOWER_GPU = auto()
    # A file
    LENIENT_JSON = auto()
    FILE_READ_AS = auto()
    ROW_SKIPPED = auto()
    PAGE_WITHOUT_TEXT = auto()
    # An experiment
    NOT_RUN = auto()
    NOT_SCORED = auto()
    CUT_MID_THOUGHT = auto()
    ROUGH_TIMING = auto()
    FORGOT_CHAT = auto()
    CALIBRATED = auto()
    # An export
    EXPORT_OMITS = auto()
    EXPORT_DIFFERS = auto()
    EXPORT_SETUP = auto()
    # Serves a stored format: release 2 saved its notes without a code.
    UNCODED = auto()


_ONLY_INFORMS = frozenset(
    {
        *(Code.SLOW_PATH, Code.SYSTEM_MESSAGE_MOVED, Code.TOOLS_BY_INSTRUCTION, Code.END_TOKEN_ADDED),
        *(Code.PART_UNSUPPORTED, Code.LENIENT_JSON, Code.FILE_READ_AS, Code.ROUGH_TIMING, Code.EXPORT_SETUP),
        *(Code.CALIBRATED, Code.UNCODED),
    }
)


@dataclass(frozen=True)
class Notice:
    """A message for the user. Programs should test `code` or `severity`, since the wording of `text` may change."""

    code: Code
    text: str

    @property
    def severity(self) -> Severity:
        """Is "warning" if the user may want to change something, and "info" if the notice only says what was done."""
        return "info" if self.code in _ONLY_INFORMS else "warning"

    def __str__(self) -> str:
        return self.text


def texts_of(notices: Iterable[Notice]) -> tuple[str, ...]:
    return tuple(notice.text for notice in notices)


def notices_as_json(notices: Iterable[Notice]) -> dict[str, list[object]]:
    """Returns the JSON fields `notices`, with each one's code, severity and text, and `notes`, with the texts alone."""
    unique = dict.fromkeys(notices)
    described = ({"code": one.code, "severity": one.severity, "text": one.text} for one in unique)
    return {"notes": [*texts_of(unique)], "notices": [*described]}
