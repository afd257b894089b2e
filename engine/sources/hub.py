"""Lists a Hugging Face repo and downloads only the files that are needed."""

import errno
import io
import os
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import huggingface_hub
from huggingface_hub import errors as hub_errors
from tqdm import tqdm

from engine.core.errors import EngineError, InputError
from engine.core.requests.events import Progress, Report
from engine.core.storage import explain_write_errors, lock_folder, long_path, require_space, write_atomically
from engine.sources.catalogue import catalogue_path
from engine.sources.source import (
    DOWNLOAD_NAME,
    LISTING_NAME,
    UNFINISHED_NAME,
    Listing,
    LocalSource,
    Source,
    models_folder,
    store_name,
)
from engine.sources.variants import find_variants

# tqdm's own lock is a semaphore, which a worker that is killed would leave behind.
tqdm.set_lock(threading.RLock())

TIMEOUT_SECONDS = 20


class HubSource(Source):
    """A Hugging Face repo. Its file listing is saved once, which pins the revision and lets later starts be offline."""

    def __init__(self, repo: str) -> None:
        self.name = repo
        self.store = models_folder() / store_name(repo)
        self.root = self.store / DOWNLOAD_NAME
        try:
            listing = Listing.from_file(self.store / LISTING_NAME)
        except InputError:
            listing = self._fetch_listing()
            write_atomically(self.store / LISTING_NAME, listing.model_dump_json())
        self._revision, self.files = listing.revision, listing.files

    def revision(self, names: Iterable[str]) -> str:
        return self._revision[:8]

    def fetch(self, names: Iterable[str], report: Report, spare_bytes: int = 0) -> None:
        missing = [name for name in names if not self._is_downloaded(name)]
        if not missing:
            return
        total = sum(self.files[name] for name in missing)
        with lock_folder(self.root):
            self._remove_leftovers()
            require_space(self.root, total + spare_bytes, f"Downloading {self.name}")
            done, marker = 0, self.root / UNFINISHED_NAME
            # The marker also keeps the files that an earlier attempt did not finish, until they too are fetched.
            wanted = {*missing, *(marker.read_text("utf-8").splitlines() if marker.is_file() else ())}
            write_atomically(marker, "\n".join(sorted(wanted)))
            for name in missing:
                self._download(name, report, done, total)
                done += self.files[name]
            if all(map(self._is_downloaded, wanted & self.files.keys())):
                marker.unlink()

    def _remove_leftovers(self) -> None:
        """Deletes the partial files of cancelled downloads. A failure is ignored, since it costs only disk space."""
        with suppress(OSError):
            for leftover in long_path(self.root).glob(".cache/**/*.incomplete"):
                with suppress(OSError):
                    leftover.unlink()

    def _is_downloaded(self, name: str) -> bool:
        path = long_path(self.root) / name
        return path.is_file() and path.stat().st_size == self.files[name]

    def _fetch_listing(self) -> Listing:
        api, answer = huggingface_hub.HfApi(endpoint=_endpoint()), Future[Listing]()

        def request_listing() -> None:
            try:
                revision = api.model_info(self.name, timeout=TIMEOUT_SECONDS).sha or "main"
                files = {
                    entry.path: entry.size
                    for entry in api.list_repo_tree(self.name, recursive=True, revision=revision)
                    if isinstance(entry, huggingface_hub.RepoFile) and not {"", ".."} & set(entry.path.split("/"))
                }
                answer.set_result(Listing(repo=self.name, revision=revision, files=files))
            except Exception as error:
                answer.set_exception(error)

        # list_repo_tree has no timeout parameter and may wait for ever, so it runs in a thread.
        threading.Thread(target=request_listing, daemon=True, name="listing").start()
        with self._translate_errors():
            if not wait([answer], TIMEOUT_SECONDS).done:
                raise TimeoutError(f"no answer in {TIMEOUT_SECONDS} s")
            return answer.result()

    def _download(self, name: str, report: Report, done: int, total: int) -> None:
        size, furthest = self.files[name], 0

        def report_bytes(received: float) -> None:
            # Keep the maximum: Xet has separate bars for received and written bytes, and a retry starts from zero.
            nonlocal furthest
            furthest = max(furthest, min(int(received), size))
            report(Progress(phase="downloading", done=done + furthest, total=total, detail=name))

        class Bar(tqdm):  # type: ignore[type-arg]
            """Forwards download progress, which the Hub client reports only through a tqdm class."""

            def __init__(self, *args: Any, **kwargs: Any) -> None:
                super().__init__(total=size, initial=kwargs.get("initial", 0), file=io.StringIO(), miniters=1)

            def display(self, msg: str | None = None, pos: int | None = None) -> None:
                report_bytes(self.n)

        report_bytes(0)
        if not self._is_downloaded(name):
            with self._translate_errors():
                (long_path(self.root) / name).unlink(missing_ok=True)
                huggingface_hub.hf_hub_download(
                    self.name, name, revision=self._revision, local_dir=self.root, tqdm_class=Bar, endpoint=_endpoint()
                )
        if not self._is_downloaded(name):
            raise EngineError(f"The download of {name} from {self.name} is incomplete. Try again.")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Turns the Hub client's exceptions into errors that tell the user what to do."""
        try:
            yield
        except hub_errors.GatedRepoError:
            raise InputError(
                f"{self.name} is a gated model. Accept its terms on huggingface.co, then set HF_TOKEN to your token."
            ) from None
        except Exception as error:  # The client passes on errors of its HTTP and storage layers as they are.
            status = error.response.status_code if isinstance(error, hub_errors.HfHubHTTPError) else 0
            if status == 403:
                raise InputError(
                    f"The download of {self.name} was refused (HTTP 403). A proxy, mirror or firewall may block it, or "
                    "HF_TOKEN may lack permission. Try another network, or choose a model folder on this computer."
                ) from None
            if status in (401, 404) or isinstance(error, hub_errors.HFValidationError):
                raise self._not_found_error() from None
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EROFS, errno.EACCES):
                with explain_write_errors(self.root):
                    raise
            cause = (str(error) or type(error).__name__).splitlines()[0]
            raise EngineError(
                f"Could not download {self.name} ({cause}). Check the network and try again, "
                "or choose a model folder on this computer."
            ) from error

    def _not_found_error(self) -> InputError:
        if catalogue_path(self.name, "cpu"):
            return InputError(
                f"{self.name} exists, but {_endpoint() or 'the Hub'} does not serve it. "
                "Check HF_ENDPOINT and HF_TOKEN, or choose a model folder on this computer."
            )
        return InputError(
            f"{self.name} is neither a folder on this computer nor an accessible model on the Hugging Face Hub. "
            "Check the spelling; for a private model, set HF_TOKEN."
        )


def open_repo(repo: str) -> Source:
    """Opens a Hub repo. If the Hub cannot list it, falls back to a copy in the Hugging Face cache."""
    try:
        return HubSource(repo)
    except EngineError:
        with suppress(OSError, ValueError):
            snapshot = huggingface_hub.snapshot_download(repo, local_files_only=True, allow_patterns=["config.json"])
            cached = LocalSource(Path(snapshot), name=repo)
            if find_variants(cached.files):
                return cached
        raise


def has_token() -> bool:
    return huggingface_hub.get_token() is not None


def _endpoint() -> str | None:
    """Returns HF_ENDPOINT's current value. The Hub client itself reads that variable only on import."""
    return os.environ.get("HF_ENDPOINT")
