"""The web page's own routes: its WebSocket, its scripts and style sheets, and the files that a user can download."""

import re
import secrets
from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Response, WebSocket
from fastapi.responses import StreamingResponse

from engine import InputError
from engine.experiments.result_files import as_csv, as_json_lines
from engine.experiments.sweep_file import sweep_file_text
from engine.shipping.archives import zipped
from playground.chat.current_chat import CurrentChat
from playground.chat.downloads import chat_json, chat_markdown, replay_file
from playground.config.bench import Bench
from playground.experiments.viewer import ResultViewer
from playground.page.layout import ASSETS, PAGE
from playground.web.session import Sessions
from playground.web.stream import STREAM_PATH, serve_stream

_UNCACHED = {"Cache-Control": "no-store"}


def page_routes(sessions: Sessions) -> APIRouter:
    routes, ticket = APIRouter(), secrets.token_hex(16)

    @routes.post("/page/ticket")
    def give_ticket() -> Response:
        """Returns the secret needed to open the page's WebSocket. Middleware has already checked the password."""
        return Response(ticket, media_type="text/plain", headers=_UNCACHED)

    @routes.websocket(STREAM_PATH)
    async def stream(socket: WebSocket) -> None:
        is_admitted = secrets.compare_digest(socket.query_params.get("ticket", "").encode(), ticket.encode())
        await (serve_stream(socket, PAGE, sessions) if is_admitted else socket.close())

    @routes.get("/page/assets/{path:path}")
    def asset(path: str) -> Response:
        if path not in ASSETS:
            raise HTTPException(404, "There is no such file.")
        # The type is not left to `mimetypes`, since the Windows registry often has a wrong one for scripts.
        kind = "text/css" if path.endswith(".css") else "text/javascript"
        return Response(ASSETS[path].read_bytes(), media_type=kind, headers=_UNCACHED)

    @routes.get("/page/{tab}/chat.{kind}")
    def chat(tab: str, kind: str, chat: str = "") -> Response:
        with sessions.lock:
            chosen = sessions.backend.chats.open(chat) if chat else sessions[tab][CurrentChat].chat
            text = (chat_markdown if kind == "md" else chat_json)(chosen.conversation, chosen.title)
        return _file(f"{_file_name(chosen.title)}.{'md' if kind == 'md' else 'json'}", text)

    @routes.get("/page/{tab}/replay/{number}")
    def replay(tab: str, number: int, ids: bool = False) -> Response:
        with sessions.lock:
            turn = sessions[tab][Bench].find(number)
            return _file(f"{_file_name(turn.title)}.replay.json", replay_file(turn, ids_only=ids))

    @routes.get("/page/{tab}/sweep.{kind}")
    def experiment(tab: str, kind: str) -> Response:
        with sessions.lock:
            saved = sessions[tab][ResultViewer].current()
        if kind == "yaml":
            return _file("sweep.yaml", sweep_file_text(saved.run.with_overrulings(), saved.load.model))
        if not (results := saved.run.sorted_results()):
            raise InputError("The experiment has no finished reply yet, so there is nothing to save.")
        if kind == "csv":
            return _file("results.csv", as_csv(saved.run, results))
        return _file("results.jsonl", as_json_lines(saved.run, results))

    @routes.get("/page/bundles/{name}.zip")
    def bundle(name: str) -> Response:
        with sessions.lock:
            folder = sessions.backend.bundles.folder_of(name)
        return StreamingResponse(zipped(folder), media_type="application/zip", headers=_download_headers(f"{name}.zip"))

    return routes


def _file_name(title: str) -> str:
    return " ".join(re.findall(r"\w+", title))[:60].strip() or "chat"


def _file(name: str, text: str) -> Response:
    content = text.encode(errors="replace")
    return Response(content, media_type="application/octet-stream", headers=_download_headers(name))


def _download_headers(name: str) -> dict[str, str]:
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}", **_UNCACHED}
