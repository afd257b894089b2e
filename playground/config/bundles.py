"""The Export dialog's list of bundles, in which each can be verified, downloaded and deleted."""

import time
from dataclasses import replace
from functools import partial
from urllib.parse import quote

from engine import InputError
from engine.shipping.verify import environment_for
from playground.backend.bundle_shelf import ShelvedBundle
from playground.backend.bundles import BundleOrder
from playground.config.export import BUNDLE, BUNDLE_NAME, ExportDialog
from playground.web.feature import Action, Feature
from playground.web.session import Session
from playground.web.templates import alert_in, macros
from playground.wording import bundles

_PLACE, _VERSION = "bundle-alert", "genai-version"
feature = Feature({_VERSION: ""})
feature.view(_PLACE)(partial(alert_in, _PLACE))
_html = macros("config/bundles.html")


@feature.action("make-bundle", place=_PLACE)
def _make(session: Session, action: Action) -> None:
    dialog = session[ExportDialog]
    if isinstance(order := dialog.pages.get(BUNDLE), BundleOrder):
        if dialog.model is not (model := session.backend.host.current()):
            raise InputError("Another model has been opened since this dialog. Close it, and press Export again.")
        title = " ".join(session.text(BUNDLE_NAME).split()) or order.title
        session.backend.bundles.make(replace(order, title=title), model, session.owner)


@feature.action("verify-bundle", place=_PLACE)
def _verify(session: Session, action: Action) -> None:
    session.backend.bundles.verify(action.subject, session.text(_VERSION).strip(), session.owner)


@feature.action("delete-bundle", place=_PLACE)
def _delete(session: Session, action: Action) -> None:
    session.backend.bundles.delete(action.subject)


@feature.view("bundles", is_live=True)
def _list(session: Session) -> str:
    dialog = session[ExportDialog]
    listing = session.backend.bundles.listing() if dialog.pages and dialog.shown == BUNDLE else []
    cards = [_card(bundle, session.text(_VERSION).strip()) for bundle in listing]
    return str(_html.shelf(cards, _VERSION)) if cards else ""


def _card(bundle: ShelvedBundle, version: str) -> object:
    about_check, can_verify, result = "", False, ""
    if bundle.manifest and bundle.has_cases:
        try:
            environment, can_verify = environment_for(bundle.manifest, version), True
            about_check = "" if environment.is_installed else bundles.describe_download(environment)
        except InputError as error:
            about_check = str(error)
    if record := bundle.verified:
        result = _html.result(record, _moment(record.time))
    link = f"/page/bundles/{quote(bundle.folder.name)}.zip"
    return _html.card(bundle, _moment(bundle.made_at), link, can_verify, about_check, result)


def _moment(unix_time: float) -> str:
    return time.strftime("%d %b, %H:%M", time.localtime(unix_time))
