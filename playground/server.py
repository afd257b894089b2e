"""One FastAPI server, with the Gradio page mounted on it."""

import os
import socket
import tempfile
import webbrowser
from pathlib import Path

# Gradio and the Hub client read these when they are imported.
os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import gradio as gr
import uvicorn
from fastapi import FastAPI

from engine.presets import Preset
from engine.worker.client import WorkerClient
from playground.backend import Backend
from playground.guard import LocalOnly
from playground.page import build_page, page_style
from playground.visits import Visits

# Well above the limit for a picture, so that the refusal is ours and says what to do.
_MAX_UPLOAD = "200mb"


def serve(client: WorkerClient, preset: Preset, listener: socket.socket, *, open_browser: bool) -> None:
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    with tempfile.TemporaryDirectory(prefix="onnx-playground-", ignore_cleanup_errors=True) as uploads:
        os.environ["GRADIO_TEMP_DIR"] = uploads
        app = create_app(client, preset)
        print(f"ONNX Playground is at {url}  (Ctrl+C ends it)", flush=True)
        if open_browser:
            webbrowser.open(url)
        uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1)).run([listener])


def create_app(client: WorkerClient, preset: Preset) -> FastAPI:
    app = FastAPI(docs_url=None, redoc_url=None, openapi_url=None)
    app.add_middleware(LocalOnly)
    backend = Backend(client, preset)
    visits = Visits(backend)

    @app.post("/page/leave/{tab}", status_code=204)
    def leave(tab: str) -> None:
        """The page says so itself: Gradio misses a tab that closes just as a stream starts."""
        visits[tab].bench.stop(wait=False)

    gr.mount_gradio_app(
        app,
        build_page(backend, visits),
        "/",
        footer_links=[],
        run_history=False,
        max_file_size=_MAX_UPLOAD,
        ssr_mode=False,
        enable_monitoring=False,
        mcp_server=False,
        favicon_path=str(Path(__file__).parent / "static" / "icon.svg"),
        **page_style(),
    )
    return app
