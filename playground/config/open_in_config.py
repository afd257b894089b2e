"""Handles "Open in Config", which runs an experiment's case or a logged API call again on the Config tab."""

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
from playground.web.session import Alert, Session
from playground.web.templates import macros

# The field that stores the browser tab's own settings, until the user restores or discards them.
_OWN_SETTINGS = "own-settings"
feature = Feature()
_html = macros("config/tab.html")


def open_in_config(
    session: Session,
    params: GeneratorParams,
    messages: Sequence[Message],
    seed: int,
    *,
    is_framed: bool = False,
) -> Turn:
    """Starts a reply to `messages` on the Config tab. `params` replace the user's settings, which can be restored."""
    last = None
    for message in messages:
        thumbnails = {picture.digest: thumbnail_url(picture.decode()) for picture in message.pictures}
        last = UserMessage(0, last, message, thumbnails, is_framed)
    assert last
    lend_settings(session, params)
    turn = session[Bench].run_conversation(last, seed)
    session.effects.append(("tab", "Config"))
    return turn


def lend_settings(session: Session, params: GeneratorParams) -> None:
    """Puts exactly `params` in effect, and sets the user's own settings aside."""
    settings = session[Settings]
    if params != settings.params:
        session.fields.setdefault(_OWN_SETTINGS, json.dumps(settings.snapshot()))
        if settings.take_over(params):
            session.alert = Alert("onnxruntime-genai cannot run some of these settings, so its switch is off for now.")


def own_params(session: Session) -> GeneratorParams:
    """Returns the user's own settings, also while those of an opened case or call stand in for them."""
    settings = session[Settings]
    if has_lent_settings(session):
        return settings.params_of(*json.loads(session.text(_OWN_SETTINGS)))
    return settings.validated_params()


def has_lent_settings(session: Session) -> bool:
    return _OWN_SETTINGS in session.fields


def restore_own_settings(session: Session) -> None:
    if has_lent_settings(session):
        session[Settings].restore(*json.loads(session.text(_OWN_SETTINGS)))
        del session.fields[_OWN_SETTINGS]


@feature.view("own-settings", "Chat", "Config")
def _restore_offer(session: Session) -> str:
    return str(_html.own_settings()) if has_lent_settings(session) else ""


@feature.action("restore-own-settings", "keep-lent-settings")
def _restore_or_keep_settings(session: Session, action: Action) -> None:
    if action.name == "restore-own-settings" and has_lent_settings(session):
        restore_own_settings(session)
        session.alert = Alert("Restored your previous settings.", buttons=(UNDO_RESET,))
    session.fields.pop(_OWN_SETTINGS, None)
