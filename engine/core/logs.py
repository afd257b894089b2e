"""The log, which holds no prompt and no reply, so that it can go with a bug report."""

import logging
import traceback
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

from engine.core.storage import home

LOGGERS = ("engine", "playground")
_MOST_BYTES = 2_000_000

logging.getLogger("engine").addHandler(logging.NullHandler())


class PromptFreeFormatter(logging.Formatter):
    """An exception's message may quote the user's text, so only its type and its frames are written."""

    def formatException(self, ei: Any) -> str:
        parts, error = list[str](), ei[1]
        while error and len(parts) < 10:
            parts.append(f"{''.join(traceback.format_tb(error.__traceback__))}{type(error).__qualname__}")
            error = error.__cause__ or error.__context__
        return "\nwhich came from\n".join(parts)


def log_file() -> Path:
    return home() / "logs" / "playground.log"


def start_logging() -> None:
    """A data folder that cannot be written costs only the log."""
    logging.raiseExceptions = False
    with suppress(OSError):
        log_file().parent.mkdir(parents=True, exist_ok=True)
        handler = RotatingFileHandler(log_file(), maxBytes=_MOST_BYTES, backupCount=1, encoding="utf-8")
        handler.setFormatter(PromptFreeFormatter("%(asctime)s %(process)d %(levelname)s %(name)s: %(message)s"))
        for name in LOGGERS:
            logging.getLogger(name).addHandler(handler)
            logging.getLogger(name).setLevel(logging.INFO)
