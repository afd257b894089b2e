"""A Hugging Face repo, of which only named files are downloaded."""

import io
import json
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import huggingface_hub
from huggingface_hub import errors as hub_errors
from tqdm import tqdm

from engine.core.errors import EngineError, InputError
from engine.core.events import Progress, Report
from engine.core.storage import exclusive, require_space, unlimited, write_whole
from engine.core.textfiles import read_json_object
from engine.sources.source import DOWNLOAD_NAME, LISTING_NAME, Source, models_folder

# tqdm's own lock is a semaphore, which a worker that is killed would leave behind.
tqdm.set_lock(threading.RLock())

_LISTING_FORMAT = 1
_TIMEOUT_SECONDS = 20


class HubSource(Source):
    """The repo is listed once. The saved listing pins its revision, and is why later starts need no network."""

    def __init__(self, repo: str) -> None:
        self.name = repo
        self.store = models_folder() / repo.lower().replace("/", "--")
        self.root = self.store / DOWNLOAD_NAME
        listing: dict[str, Any] = {}
        with suppress(InputError):
            listing = read_json_object(self.store / LISTING_NAME)
        if "files" not in listing:
            listing = self._list()
            write_whole(self.store / LISTING_NAME, json.dumps(listing))
        self._revision: str = listing["revision"]
        self.files = listing["files"]

    def revision(self, names: Iterable[str]) -> str:
        return self._revision[:8]

    def fetch(self, names: Iterable[str], report: Report, spare_bytes: int = 0) -> None:
        missing = [name for name in names if not self._is_whole(name)]
        if not missing:
            return
        total = sum(self.files[name] for name in missing)
        with exclusive(self.root):
            self._remove_leftovers()
            require_space(self.root, total + spare_bytes, f"Getting {self.name}")
            done = 0
            for name in missing:
                self._download(name, report, done, total)
                done += self.files[name]

    def _remove_leftovers(self) -> None:
        """Of a cancelled download. One that stays costs only its space."""
        with suppress(OSError):
            for leftover in unlimited(self.root).glob(".cache/**/*.incomplete"):
                with suppress(OSError):
                    leftover.unlink()

    def _is_whole(self, name: str) -> bool:
        path = unlimited(self.root) / name
        return path.is_file() and path.stat().st_size == self.files[name]

    def _list(self) -> dict[str, Any]:
        api = huggingface_hub.HfApi(endpoint=_endpoint())
        with self._explained():
            revision = api.model_info(self.name, timeout=_TIMEOUT_SECONDS).sha
            tree = list(api.list_repo_tree(self.name, recursive=True, revision=revision))
        files = {
            entry.path: entry.size
            for entry in tree
            if isinstance(entry, huggingface_hub.RepoFile) and not {"", ".."} & set(entry.path.split("/"))
        }
        return {"format": _LISTING_FORMAT, "repo": self.name, "revision": revision, "files": files}

    def _download(self, name: str, report: Report, done: int, total: int) -> None:
        size = self.files[name]

        def tell(received: float) -> None:
            report(Progress(phase="downloading", done=done + min(int(received), size), total=total, detail=name))

        class Bar(tqdm):  # type: ignore[type-arg]
            """The Hub client reports progress only through a tqdm class."""

            def __init__(self, *args: Any, **kwargs: Any) -> None:
                super().__init__(total=size, initial=kwargs.get("initial", 0), file=io.StringIO(), miniters=1)

            def display(self, msg: str | None = None, pos: int | None = None) -> None:
                tell(self.n)

        tell(0)
        if not self._is_whole(name):
            with self._explained():
                (unlimited(self.root) / name).unlink(missing_ok=True)
                huggingface_hub.hf_hub_download(
                    self.name, name, revision=self._revision, local_dir=self.root, tqdm_class=Bar, endpoint=_endpoint()
                )
        if not self._is_whole(name):
            raise EngineError(f"{name} of {self.name} did not arrive whole. Try again.")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except hub_errors.GatedRepoError:
            raise InputError(
                f"{self.name} is a gated model. Accept its terms on huggingface.co, then set HF_TOKEN to your token."
            ) from None
        except (hub_errors.RepositoryNotFoundError, hub_errors.HFValidationError):
            raise self._not_found() from None
        except Exception as error:  # The client passes on errors of its HTTP and storage layers as they are.
            if isinstance(error, hub_errors.HfHubHTTPError) and error.response.status_code in (401, 403, 404):
                raise self._not_found() from None
            cause = (str(error) or type(error).__name__).splitlines()[0]
            raise EngineError(
                f"Could not download {self.name} ({cause}). Check the network and try again, "
                "or choose a model folder on this computer."
            ) from error

    def _not_found(self) -> InputError:
        return InputError(
            f"{self.name} is neither a folder here nor a model that the Hugging Face Hub will give. "
            "Check the spelling; for a private model, set HF_TOKEN."
        )


def _endpoint() -> str | None:
    """The client reads this only on import."""
    return os.environ.get("HF_ENDPOINT")
