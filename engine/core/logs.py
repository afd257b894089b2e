"""Sets up the log file. The log never contains prompts or replies, so that it can be attached to a bug report."""

import logging
import traceback
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

from engine.core.storage import home

LOGGERS = ("engine", "playground")
_MAX_BYTES = 2_000_000

logging.getLogger("engine").addHandler(logging.NullHandler())


class PromptFreeFormatter(logging.Formatter):
    """A log formatter that writes an exception's type and traceback but not its message, which may quote user text."""

    def formatException(self, ei: Any) -> str:
        parts, error = list[str](), ei[1]
        while error and len(parts) < 10:
            parts.append(f"{''.join(traceback.format_tb(error.__traceback__))}{type(error).__qualname__}")
            error = error.__cause__ or error.__context__
        return "\nwhich came from\n".join(parts)


def log_file() -> Path:
    return home() / "logs" / "playground.log"


def start_logging() -> None:
    """Starts logging to a rotating file in the data folder. If that file cannot be written, the app runs without it."""
    logging.raiseExceptions = False
    with suppress(OSError):
        log_file().parent.mkdir(parents=True, exist_ok=True)
        handler = RotatingFileHandler(log_file(), maxBytes=_MAX_BYTES, backupCount=1, encoding="utf-8")
        handler.setFormatter(PromptFreeFormatter("%(asctime)s %(process)d %(levelname)s %(name)s: %(message)s"))
        for name in LOGGERS:
            logging.getLogger(name).addHandler(handler)
            logging.getLogger(name).setLevel(logging.INFO)
