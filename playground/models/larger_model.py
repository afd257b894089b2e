"""Tells the user of an empty chat that the loaded model is tiny, and offers a larger one that fits this computer."""

from dataclasses import dataclass, replace

from engine import InputError
from engine.core.requests.load_options import LoadOptions, build_provider
from engine.discovery import discovered_models
from engine.handle import ModelHandle
from engine.preview import Preview, catalogue_preview
from engine.sources.catalogue import LARGER_MODELS
from playground.chat.current_chat import CurrentChat
from playground.models.costs import Cost, Room, cost_of
from playground.models.header import model_list_key
from playground.models.load_form import LoadForm
from playground.models.model_list import list_models
from playground.store.recents import remembered
from playground.web.feature import Action, Feature
from playground.web.session import Session
from playground.web.templates import macros

_TINY_PARAMETERS = 1_000_000_000
feature = Feature()
_html = macros("models/larger_model.html")


@dataclass(frozen=True)
class Offer:
    repo: str
    options: LoadOptions
    preview: Preview
    cost: Cost


def _offers(session: Session, model: ModelHandle) -> list[Offer]:
    """Returns the larger models that fit the free memory and disk with the loaded model's provider, best first."""
    provider = model.options.provider
    room = Room.beside(model, {} if provider in ("auto", "cpu") else session[LoadForm].gpus)
    entries = {entry.catalogue.repo: entry for entry in list_models(model, discovered_models()) if entry.catalogue}
    offers = []
    for repo in LARGER_MODELS:
        entry = entries[repo]
        if entry.catalogue and not entry.is_loaded:
            options = remembered(replace(model.options, model=entry.source, precision="auto", check_memory=True))
            preview = catalogue_preview(entry.catalogue, build_provider(provider), list(room.gpus))
            cost = cost_of(entry, preview, replace(options, provider=provider), room)
            offers.append(Offer(repo, replace(options, provider=provider, precision=cost.precision), preview, cost))
    return [offer for offer in offers if offer.cost.fits]


def _offer_key(session: Session) -> object:
    return None if session[CurrentChat].conversation.last else model_list_key(session)


@feature.view("larger-model", "Chat", key=_offer_key)
def _larger_model(session: Session) -> str:
    host, model = session.backend.host, session.backend.host.model
    if session[CurrentChat].conversation.last or model is None or host.is_opening:
        return ""
    if sum(graph.max_parameters for graph in model.plan.graphs.values()) >= _TINY_PARAMETERS:
        return ""
    return str(_html.larger_model(model.name, next(iter(_offers(session, model)), None)))


@feature.action("open-larger")
def _open_larger(session: Session, action: Action) -> None:
    host = session.backend.host
    if host.is_opening:
        return
    offer = next((offer for offer in _offers(session, host.current()) if offer.repo == action.subject), None)
    if offer is None:
        raise InputError(f"{action.subject} no longer fits the free memory or disk. Choose a model on the Models tab.")
    host.open(offer.options)
