"""A stand-in for the Hugging Face Hub on loopback, which the real client talks to."""

import hashlib
import json
import re
import shutil
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

REVISION = "ab" * 20


class MockHub(ThreadingHTTPServer):
    """Serves `repos`, and records all `requests` and the names of `downloads`.

    A file that is given as a number is a decoy: it is listed with that size, and cannot be downloaded. While `flowing`
    is cleared, weights stall half way. `is_down`, `refuses` and `lists` simulate failures of the Hub.
    """

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}
        self.requests = []
        self.downloads = []
        self.flowing = threading.Event()
        self.flowing.set()
        self.is_down = False
        self.refuses = False
        self.lists = True
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.flowing.set()
        self.shutdown()
        self.server_close()

    def add(self, repo, folder, under="", decoys=None):
        """Publishes the files of a folder in a repo, at the path `under`."""
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        self.repos.setdefault(repo, {}).update({f"{under}/{name}".lstrip("/"): data for name, data in files.items()})
        self.repos[repo].update(decoys or {})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requests.append(path)
        if hub.is_down:
            return
        found = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(tree|resolve)/\w+/?(.*))?", path)
        files = hub.repos.get(found[1]) if found else None
        if hub.refuses:
            self._answer(b"{}", 403)
        elif files is None:
            self._answer(b"{}", 404, {"X-Error-Code": "RepoNotFound"})
        elif found[2] == "resolve" and found[3] not in files:
            self._answer(b"{}", 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": REVISION})
        elif found[2] == "resolve":
            data = files[found[3]]
            hub.downloads += [found[3]] if self.command == "GET" else []
            self._answer(data, 200, {"X-Repo-Commit": REVISION, "ETag": hashlib.sha1(data).hexdigest()})
        elif found[2] == "tree" and not hub.lists:
            hub.flowing.wait()
        elif found[2] == "tree":
            sizes = {name: data if isinstance(data, int) else len(data) for name, data in files.items()}
            tree = [{"type": "file", "path": name, "size": size, "oid": "0"} for name, size in sizes.items()]
            self._answer(json.dumps(tree).encode())
        else:
            self._answer(json.dumps({"id": found[1], "sha": REVISION}).encode())

    do_HEAD = do_GET

    def _answer(self, body, status=200, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            with suppress(OSError):
                self.wfile.write(body[: len(body) // 2])
                if self.path.endswith((".safetensors", ".data")):
                    self.server.flowing.wait()
                self.wfile.write(body[len(body) // 2 :])

    def log_message(self, *details):
        pass


def in_hub_cache(folder, user, repo):
    """Copies a folder into the user's Hugging Face cache, as links to blobs, and returns the snapshot's folder."""
    root = user / ".cache/huggingface/hub" / f"models--{repo.replace('/', '--')}"
    blobs = shutil.copytree(folder, root / "blobs")
    for name in ("snapshots/older", "snapshots/abc", "refs"):
        (root / name).mkdir(parents=True)
    (root / "refs/main").write_text("abc")
    for number, file in enumerate(sorted(blobs.iterdir())):
        (root / "snapshots/abc" / file.name).symlink_to(file.rename(blobs / str(number)))
    return root / "snapshots/abc"
