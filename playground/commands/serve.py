"""Open ONNX Playground in the browser."""

import argparse
import errno
import os
import re
import socket

from engine import InputError
from engine.core.options.presets import load_preset
from engine.core.requests.load_options import LoadOptions
from engine.core.storage import user_path
from engine.evaluation.example_pool import FILES_NAMED_AT_START
from engine.sources.catalogue import DEFAULT_MODEL
from engine.sources.locate import parse_source
from engine.worker.spawn import paused_gc
from playground.api.password import PASSWORD_VARIABLE
from playground.background.host import Host
from playground.background.interrupts import exit_on_ctrl_c
from playground.commands import shared
from playground.store.recents import recent_models, remember_model, remembered

DEFAULT_PORT = 7860
_PORTS_TO_TRY = 100
_HOST = r"(?P<name>[a-z0-9_.-]+|\[[0-9a-f:]+\])(?P<port>:\d{1,5})?"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_load_flags(parser)
    shared.add_preset_flag(parser)
    about = "the address to listen on; any but loopback needs a password; default: %(default)s"
    parser.add_argument("--host", metavar="H", default="127.0.0.1", help=about)
    about = f"the password for the page and the API; safer in {PASSWORD_VARIABLE}"
    parser.add_argument("--password", metavar="TEXT", help=about)
    about = "also answer to this host name, such as host.docker.internal"
    parser.add_argument("--allow-host", metavar="NAME", action="append", default=[], help=about)
    about = "let web pages of this origin use the API, such as http://localhost:5173"
    parser.add_argument("--allow-origin", metavar="URL", action="append", default=[], help=about)
    parser.add_argument("--port", metavar="N", type=int, help=f"default: the first free port from {DEFAULT_PORT}")
    parser.add_argument("--no-browser", action="store_true", help="do not open a browser window")


def run(arguments: argparse.Namespace) -> None:
    with exit_on_ctrl_c():
        from playground.server.guard import Access, is_loopback

    access = Access(
        arguments.host.strip("[]"),
        arguments.password or os.environ.get(PASSWORD_VARIABLE, ""),
        tuple(_host_name(name) for names in arguments.allow_host for name in names.split(",")),
        tuple(_origin(url) for urls in arguments.allow_origin for url in urls.split(",")),
    )
    if not is_loopback(access.host) and not access.password.strip():
        raise InputError(
            f"--host {arguments.host} would let other computers use this computer's models and folders. "
            f"Set a password with --password or in {PASSWORD_VARIABLE}."
        )
    preset = load_preset(arguments.preset)
    if pool := preset.values.get("example_pool"):
        FILES_NAMED_AT_START.add(user_path(pool).absolute())
    if arguments.model is not None:
        parse_source(arguments.model)
    last = next(iter(recent_models()), LoadOptions(DEFAULT_MODEL))
    options = shared.with_load_flags(
        arguments, last if arguments.model is None else remembered(LoadOptions(arguments.model))
    )
    with listen(access.host, arguments.port) as listener, Host(on_opened=remember_model) as host:
        host.open(options)
        # The model loads while Gradio is imported. Ctrl+C closes the runner first, or the worker prints a traceback.
        with exit_on_ctrl_c(before=host.runner.close), paused_gc():
            from playground.backend.shared import Backend
            from playground.server.app import serve

        backend = Backend(host, preset)
        with shared.saving_at_exit(backend.saver):
            serve(backend, access, listener, open_browser=not arguments.no_browser)


def _host_name(text: str) -> str:
    if not (found := re.fullmatch(rf"(?:https?://)?{_HOST}(?:/v1)?/?", text.strip().lower())):
        raise InputError(f"--allow-host {text} is not a host name. Give each in full, such as host.docker.internal.")
    return found["name"].strip("[]")


def _origin(text: str) -> str:
    """Returns an --allow-origin URL as a browser's Origin header has it: in lower case, without a default port."""
    if not (found := re.fullmatch(rf"(?P<scheme>[a-z][a-z0-9+.-]*)://{_HOST}/?", text.strip().lower())):
        raise InputError(f"--allow-origin {text} is not an origin. Give each in full, such as http://localhost:5173.")
    is_default_port = (found["scheme"], found["port"]) in (("http", ":80"), ("https", ":443"))
    return f"{found['scheme']}://{found['name']}{'' if is_default_port else found['port'] or ''}"


def listen(host: str, port: int | None) -> socket.socket:
    address = "127.0.0.1" if host.lower() == "localhost" else host
    if port is not None and not 0 <= port <= 65535:
        raise InputError(f"--port {port} is out of range. Use 1 to 65535, or 0 for any free port.")
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    for candidate in range(DEFAULT_PORT, DEFAULT_PORT + _PORTS_TO_TRY) if port is None else [port]:
        try:
            listener = socket.create_server((address, candidate), family=family)
            # Connections inherit this. Without it, the second part of a response waits 40 ms for an acknowledgement.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return listener
        except OSError as error:
            cause = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
    raise InputError(f"Cannot listen on {host}, port {candidate}: {cause}. Choose another with --port or --host.")
