"""The page's own routes beside Gradio's: live views, files to save, and word that a tab has closed."""

from fastapi import APIRouter, Response

from engine import InputError
from engine.tuning import as_csv, as_json_lines
from playground.api.errors import json_response
from playground.page.live import LiveViews
from playground.saved.files import chat_json, chat_markdown, replay_file
from playground.state.backend import Backend
from playground.state.visits import Visits


def page_routes(backend: Backend, visits: Visits, live: LiveViews) -> APIRouter:
    routes = APIRouter(prefix="/page/{tab}")

    @routes.get("/live")
    def live_views(tab: str, slots: str) -> Response:
        return json_response(live.answer(visits[tab], slots.split(",")), headers={"Cache-Control": "no-store"})

    @routes.post("/leave", status_code=204)
    def leave(tab: str) -> None:
        """The page says so itself: Gradio misses a tab that closes just as a stream starts."""
        visits.leave(tab)

    @routes.get("/chat.{kind}")
    def chat(tab: str, kind: str) -> Response:
        conversation = visits[tab].chat.conversation
        title = next((chat.title for chat in backend.library.listing() if chat.key == conversation.key), "Chat")
        if kind == "md":
            return _file("chat.md", chat_markdown(conversation, title))
        return _file("chat.json", chat_json(conversation, title))

    @routes.get("/replay/{number}")
    def replay(tab: str, number: int, ids: bool = False) -> Response:
        if not (turn := visits[tab].bench.find(number)):
            raise InputError("That reply is gone. Reload the page.")
        return _file("reply.replay.json", replay_file(turn, ids_only=ids))

    @routes.get("/sweep.{kind}")
    def sweep(tab: str, kind: str) -> Response:
        if not (run := visits[tab].sweeping.run):
            raise InputError("There is no sweep to save. Run one first.")
        if kind == "csv":
            return _file("sweep.csv", as_csv(run.sweep, list(run.results)))
        return _file("sweep.jsonl", as_json_lines(run.sweep, list(run.results)))

    return routes


def _file(name: str, text: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}"', "Cache-Control": "no-store"}
    return Response(text.encode(errors="replace"), media_type="application/octet-stream", headers=headers)
