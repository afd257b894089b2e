"""The ways in which a request to the Hub fails: which are retried and for how long, and what the user is told."""

import math
from collections.abc import Callable
from enum import Enum, auto
from time import sleep
from typing import TypeVar

from engine.core.errors import EngineError, InputError
from engine.sources.catalogue import catalogue_model

T = TypeVar("T")
_BACKOFF_SECONDS = (1, 2, 4, 8, 15)
# The Hub's rate limits last five minutes.
_MAX_WAIT_SECONDS = 330


class Cause(Enum):
    # No HTTP status
    OFFLINE_MODE = auto()
    INVALID_NAME = auto()
    UNREACHABLE = auto()  # The server has not answered any request yet.
    DROPPED = auto()
    PROXY = auto()
    CERTIFICATE = auto()
    NOT_UNDERSTOOD = auto()
    WRONG_CONTENT = auto()
    # An HTTP status
    GATED = auto()
    DISABLED = auto()
    RATE_LIMIT = auto()
    SERVER_ERROR = auto()
    STORAGE_REFUSED = auto()
    NO_REPO = auto()
    BAD_TOKEN = auto()
    NOT_FOUND = auto()
    REFUSED = auto()


# Any cause not named here is retried once: it is seldom passing, and a typo or a missing network should show soon.
_NEVER_RETRIED = frozenset({Cause.OFFLINE_MODE, Cause.INVALID_NAME, Cause.CERTIFICATE, Cause.GATED, Cause.DISABLED})
_OFTEN_PASSING = frozenset({Cause.DROPPED, Cause.RATE_LIMIT, Cause.SERVER_ERROR})
_DUE_TO_INPUT = frozenset({Cause.GATED, Cause.DISABLED, Cause.BAD_TOKEN, Cause.REFUSED, Cause.STORAGE_REFUSED})
_OR_A_FOLDER = "or choose a model folder on this computer."
_REMEDIES = {
    Cause.UNREACHABLE: f"Check the network and try again, {_OR_A_FOLDER}",
    Cause.DROPPED: f"Check the network and try again, {_OR_A_FOLDER}",
    Cause.PROXY: f"The proxy refused the connection. Check HTTPS_PROXY, {_OR_A_FOLDER}",
    Cause.CERTIFICATE: "The server's certificate is not trusted. Check this computer's clock. "
    "If your network inspects HTTPS, name the file of its certificate in SSL_CERT_FILE.",
    Cause.NOT_UNDERSTOOD: f"Check HF_ENDPOINT, the proxy and whether the network needs a login, {_OR_A_FOLDER}",
    Cause.WRONG_CONTENT: "A proxy or mirror may have changed it. Try another network, or check HF_ENDPOINT.",
    Cause.DISABLED: "The Hub has disabled this model. Choose another.",
    Cause.SERVER_ERROR: "The server has a fault, and your settings are not the cause. Try again later.",
    Cause.STORAGE_REFUSED: "The Hub keeps the file on that server, which a proxy or firewall may block. "
    f"Try again later or on another network, {_OR_A_FOLDER}",
    Cause.BAD_TOKEN: "The Hub does not accept your token. Replace or remove it, in HF_TOKEN or with `hf auth login`.",
    Cause.NOT_FOUND: "The repo has this version, but the server does not serve it. "
    "Try again later. If HF_ENDPOINT names a mirror, try without it.",
    Cause.REFUSED: "A proxy, mirror or firewall may block it, or HF_TOKEN may lack permission. "
    f"Try another network, {_OR_A_FOLDER}",
}


class HubFailure(Exception):
    """One failed request. `url` and `detail` hold no secrets, and `wait_seconds` is the wait that the server asks."""

    def __init__(self, cause: Cause, url: str, status: int = 0, detail: str = "", wait_seconds: float = 0) -> None:
        super().__init__(cause, url, status, detail, wait_seconds)
        self.cause, self.url, self.status, self.detail, self.wait_seconds = cause, url, status, detail, wait_seconds

    @property
    def summary(self) -> str:
        """The failure in a few words, to show while waiting to retry."""
        if self.status:
            return f"The server answered HTTP {self.status}"
        if self.cause in (Cause.WRONG_CONTENT, Cause.NOT_UNDERSTOOD):
            return "The server's answer was wrong"
        return "The connection failed"

    def explain(self, repo: str, *, has_token: bool, is_listed: bool) -> EngineError:
        """Returns the error for the user. `is_listed` says whether the Hub has ever listed the repo's files."""
        if self.cause is Cause.OFFLINE_MODE:
            return EngineError(f"Could not download {repo}, since HF_HUB_OFFLINE is set. Unset it, {_OR_A_FOLDER}")
        facts, failed = self._facts(), f"Could not download {repo}"
        if self.cause in (Cause.NO_REPO, Cause.INVALID_NAME) or (self.cause is Cause.NOT_FOUND and not is_listed):
            return InputError(_explain_missing_repo(repo, facts, has_token=has_token, is_listed=is_listed))
        if self.cause is Cause.GATED:
            token = "with the account of your token" if has_token else "and set HF_TOKEN to your token"
            remedy = f"It is a gated model. Get access at https://huggingface.co/{repo} {token}."
        elif self.cause is Cause.RATE_LIMIT:
            when = f"in {math.ceil(self.wait_seconds / 60)} min" if self.wait_seconds else "in a few minutes"
            hint = "" if has_token else " The limit is higher with a token in HF_TOKEN."
            remedy = f"The server has had too many requests from you. Try again {when}.{hint}"
        else:
            remedy = _REMEDIES[self.cause]
        if is_listed and self.cause in (*_OFTEN_PASSING, Cause.UNREACHABLE):
            remedy += " What has been downloaded is kept."
        return (InputError if self.cause in _DUE_TO_INPUT else EngineError)(f"{failed} ({facts}). {remedy}")

    def _facts(self) -> str:
        if self.cause is Cause.WRONG_CONTENT:
            return f"{self.url} did not have the size or hash that the repo lists"
        request = f"HTTP {self.status} from {self.url}" if self.status else self.url
        return f"{request}: {self.detail.rstrip('.')}" if self.detail else request


def _explain_missing_repo(repo: str, facts: str, *, has_token: bool, is_listed: bool) -> str:
    token = "check that your token may read it" if has_token else "set HF_TOKEN"
    if is_listed:
        return (
            f"The Hub no longer serves {repo} ({facts}). It may have been deleted or made private. "
            f"If it is private, {token}. If HF_ENDPOINT names a mirror, try without it."
        )
    if catalogue_model(repo):
        return (
            f"{repo} is in the catalogue, but the server does not serve it ({facts}). Check HF_ENDPOINT, {_OR_A_FOLDER}"
        )
    return (
        f"{repo} is neither a folder on this computer nor an accessible model on the Hugging Face Hub ({facts}). "
        f"Check the spelling; for a private model, {token}."
    )


def with_retries(
    attempt: Callable[[], T], on_wait: Callable[[HubFailure, float], object], furthest: Callable[[], int] = lambda: 0
) -> T:
    """Returns the result of `attempt`, retrying it while that may help, or raises its last HubFailure.

    `on_wait` gets each failure and the seconds until the retry. `furthest` returns the furthest byte that a download
    has ever reached. Whenever that grows the count of failures starts again, so a weak line still finishes.
    """
    causes, waited, reached = list[Cause](), 0.0, furthest()
    while True:
        try:
            return attempt()
        except HubFailure as failure:
            if furthest() > reached:
                causes, waited, reached = [], 0.0, furthest()
            is_hopeless = failure.cause in _NEVER_RETRIED or (
                failure.cause in causes and failure.cause not in _OFTEN_PASSING
            )
            if is_hopeless or len(causes) == len(_BACKOFF_SECONDS):
                raise
            seconds = max(failure.wait_seconds, _BACKOFF_SECONDS[len(causes)])
            if waited + seconds > _MAX_WAIT_SECONDS:
                raise
            causes.append(failure.cause)
            waited += seconds
            on_wait(failure, seconds)
        sleep(seconds)
