"""The Config tab's layout and button handlers. The generation options sit beside one of its panels."""

from functools import partial

from engine import InputError
from engine.bench.spread import has_strip
from engine.core.options.table import OPTIONS
from playground.chat.actions import offering_workarounds
from playground.chat.attached_files import attachments_of, enable_attachments
from playground.config import bundles, export, open_in_config, reply_views, what_if_views
from playground.config.bench import Bench
from playground.config.bench_chat import BenchChat
from playground.config.panels import BOARD, PANEL, PANELS, REPLY, STRIP, shown_panel
from playground.config.what_if import RANGED_OPTIONS
from playground.settings import saving
from playground.settings.controls import add_control
from playground.settings.sections import MAIN, NOT_IN_GENAI, sections
from playground.settings.settings import SHIP_ONLY, option_field
from playground.store.conversation import Turn
from playground.store.tabs import PINS
from playground.web.controls import checkbox, container, html, prompt_box, view
from playground.web.feature import Action, Feature
from playground.web.session import Session
from playground.web.templates import alert_in, macros, parts

PROMPT, PLACE = "bench-prompt", "bench-alert"
feature = Feature.of(part.feature for part in (bundles, export, open_in_config, reply_views, saving, what_if_views))
feature.defaults |= {PROMPT: "", PANEL: REPLY}
feature.view(PLACE, "Config")(partial(alert_in, PLACE))
enable_attachments(feature, PROMPT, "Config", PLACE)
_html = macros("config/tab.html")


def build() -> None:
    with container(name="config"):
        with container(name="options"):
            view("preset")
            html(_html.toolbar())
            checkbox(SHIP_ONLY, "Only what onnxruntime-genai can run")
            for title, names in sections().items():
                with container("pg-group", *(["pg-not-in-genai"] if title == NOT_IN_GENAI else [])):
                    html(parts.fold(title, title == MAIN))
                    for name in names:
                        add_control(name, _html.option_foot(OPTIONS[name], name in RANGED_OPTIONS, has_strip(name)))
        with container(name="bench"):
            with container("pg-bench-head"):
                view("bench-panels")
                prompt_box(PROMPT, "Prompt", "Try a prompt, or drop files", "run-or-stop")
                view("bench-prompts")
                checkbox(option_field("raw"), "raw: use no chat template. Special tokens in the text take effect")
            view(PLACE, "own-settings", "adopted", "bench-panel")


@feature.view("bench-panels", "Config")
def _panel_switch(session: Session) -> str:
    return str(_html.panel_switch(PANELS, shown_panel(session), len(session.record.files.get(PINS, ()))))


@feature.view("bench-panel", "Config")
def _panel(session: Session) -> str:
    return str(_html.panel(shown_panel(session)))


@feature.action("show-panel")
def _show_panel(session: Session, action: Action) -> None:
    session.fields[PANEL] = action.subject if action.subject in PANELS else REPLY


@feature.view("run-or-stop", "Config")
def _run_or_stop(session: Session) -> str:
    if shown_panel(session) == BOARD:
        return str(parts.button("Pin this prompt", "pin-typed", kind="round submit", icon_name="pin", takes=PROMPT))
    if shown_panel(session) == STRIP:
        return str(parts.button("Compare values on this prompt", "strip-typed", kind="round submit", icon_name="send"))
    bench = session[Bench]
    is_running = bench.is_rebuilding or bool(bench.turn and bench.turn.reply.running)
    return str(parts.send_or_stop(is_running, "Run", "bench-run", "bench-stop"))


def _prompts_key(session: Session) -> object:
    return session.backend.chats.version, session[BenchChat].chat.key


@feature.view("bench-prompts", "Config", key=_prompts_key)
def _earlier_prompts(session: Session) -> str:
    return str(_html.earlier_prompts(session.backend.chats.listing(of_bench=True), session[BenchChat].chat.key))


@feature.action("open-prompt", place=PLACE)
def _open_prompt(session: Session, action: Action) -> None:
    session[Bench].show(session[BenchChat].open(action.subject))


@feature.action("delete-prompt", place=PLACE)
def _delete_prompt(session: Session, action: Action) -> None:
    session.backend.chats.delete(action.subject)


@feature.action("bench-run", "bench-example", place=PLACE)
def _run(session: Session, action: Action) -> None:
    with offering_workarounds(session, action) as check_memory:
        if action.name == "bench-example":
            session[Bench].run(action.subject, check_memory=check_memory)
        else:
            session[Bench].run(session.text(PROMPT), attachments_of(session, PROMPT), check_memory=check_memory)


@feature.action("bench-stop", place=PLACE)
def _stop(session: Session, action: Action) -> None:
    session[Bench].stop()


@feature.action("bench-show", "tune", "use-in-chat", place=PLACE)
def _show(session: Session, action: Action) -> None:
    bench = session[Bench]
    show = bench.use_in_chat if action.name == "use-in-chat" else bench.show_version
    show(bench.find(action.numbers()[0]))
    if action.name == "tune":
        session.effects.append(("tab", "Config"))


@feature.action("pick", "pick-beside", place=PLACE)
def _pick(session: Session, action: Action) -> None:
    bench, reply = session[Bench], _shown(session).reply
    bench.pick(action.numbers()[0] + (bench.position(reply) if action.name == "pick-beside" else 0))
    session.effects.append(("reveal", f'.pg-strip [data-at="{bench.position(reply)}"]'))


@feature.action("regenerate")
def _regenerate(session: Session, action: Action) -> None:
    session[Bench].regenerate(_shown(session))


@feature.action("force")
def _force_candidate(session: Session, action: Action) -> None:
    position, token_id = action.numbers()
    session[Bench].force(_shown(session), position, [token_id])


@feature.action("force-text")
def _force_text(session: Session, action: Action) -> None:
    bench, turn, text = session[Bench], _shown(session), session.text(what_if_views.FORCED_TEXT)
    token_ids = session.backend.host.current().tokenizer.encode_mid_reply(text) if text else []
    bench.force(turn, bench.position(turn.reply), token_ids)
    del session.fields[what_if_views.FORCED_TEXT]


@feature.action("open-origin")
def _open_origin(session: Session, action: Action) -> None:
    session[Bench].open_model_of(_shown(session).reply)


def _shown(session: Session) -> Turn:
    if not (turn := session[Bench].turn):
        raise InputError("The Config tab has no reply yet. Run a prompt first.")
    return turn
