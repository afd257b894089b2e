"""Brings a case or an API call onto the bench. That works with the tab's settings, so it lends the tab its own."""

import json
from collections.abc import Sequence

from engine import GeneratorParams
from engine.core.chat.messages import Message
from playground.config.bench import Bench
from playground.settings.controls import UNDO_RESET
from playground.settings.settings import Settings
from playground.store.attachments import thumbnail_url
from playground.store.conversation import Turn, UserMessage
from playground.web.feature import Action, Feature
from playground.web.session import Remark, Session
from playground.web.templates import macros

# The tab's preset and overrides from before, until the user decides between the two.
_OWN_SETTINGS = "own-settings"
feature = Feature()
_html = macros("config/tab.html")


def open_on_bench(
    session: Session,
    params: GeneratorParams,
    messages: Sequence[Message],
    seed: int,
    *,
    is_raw: bool = False,
    is_framed: bool = False,
) -> Turn:
    given, settings = None, session[Settings]
    for message in messages:
        thumbnails = {picture.digest: thumbnail_url(picture.decode()) for picture in message.pictures}
        given = UserMessage(0, given, message, thumbnails, is_raw, is_framed)
    if params != settings.params:
        session.fields.setdefault(_OWN_SETTINGS, json.dumps([settings.preset.name, settings.overrides]))
        settings.adopt(params)
    assert given
    turn = session[Bench].run_case(given, seed)
    session.effects.append(("tab", "Config"))
    return turn


@feature.view("own-settings", "Chat", "Config")
def _own_settings(session: Session) -> str:
    return str(_html.own_settings()) if _OWN_SETTINGS in session.fields else ""


@feature.action("restore-own-settings", "keep-lent-settings")
def _end_loan(session: Session, action: Action) -> None:
    settings = session[Settings]
    if action.name == "restore-own-settings" and _OWN_SETTINGS in session.fields:
        preset, overrides = json.loads(session.text(_OWN_SETTINGS))
        settings.adopt(GeneratorParams(settings.preset_named(preset), **overrides))
        session.remark = Remark("Your own settings are back.", buttons=(UNDO_RESET,))
    session.fields.pop(_OWN_SETTINGS, None)
