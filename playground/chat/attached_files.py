"""Attaches files to a prompt box, and previews each with its cost in tokens before the message is sent."""

from dataclasses import dataclass
from functools import lru_cache, partial

from engine import EngineError, InputError
from engine.core.chat.messages import MAX_MESSAGE_PICTURES, Document
from engine.core.errors import require_at_most
from engine.core.options.params import prompt_values
from engine.families.vision import Tiling
from engine.handle import ModelHandle
from engine.sources.catalogue import DEFAULT_VISION_MODEL
from engine.sources.stored import is_on_disk
from engine.text.tokenizer import Tokenizer
from playground.settings.settings import Settings
from playground.store.attachments import Attachment, attach, thumbnail_url
from playground.store.tabs import TabFile, store_attachment
from playground.store.uploads import uploaded_file
from playground.web.feature import Action, Feature
from playground.web.session import Session
from playground.web.templates import macros

VISION_MODEL_NAME = DEFAULT_VISION_MODEL.split("/")[1]
feature = Feature()
_html = macros("chat/attached_files.html")


@dataclass(frozen=True)
class AttachmentPreview:
    file: TabFile
    picture: str = ""  # A data URL.
    tiling: Tiling | None = None  # How the loaded vision model resizes and cuts the picture.
    size: str = ""
    tokens: int | None = None
    problem: str = ""


def attachments_of(session: Session, field: str) -> list[Attachment]:
    return [file.attachment() for file in session.record.files.get(field, ())]


def vision_offer() -> str:
    cost = "on this computer already" if is_on_disk(DEFAULT_VISION_MODEL) else "a 520 MB download"
    return f"{VISION_MODEL_NAME} can see pictures, and it is {cost}. If you switch, it answers in this same chat."


def has_vision_model(session: Session) -> bool:
    """Returns whether a vision model is loaded, or the default vision model is being loaded."""
    host = session.backend.host
    is_loading = host.is_opening and host.opening is not None and host.opening.options.model == DEFAULT_VISION_MODEL
    return is_loading or bool(host.model and host.model.folder.vision)


def enable_attachments(owner: Feature, field: str, tab: str, place: str, *, may_switch: bool = False) -> None:
    """Lets the text box `field` take files. With `may_switch`, a picture brings an offer to load a vision model."""
    owner.view(f"{field}-files", tab, key=partial(_previews_key, field))(partial(_render_previews, field, may_switch))
    owner.action(f"attach-{field}", place=place, is_slow=True)(partial(_attach, field))


def _render_previews(field: str, may_switch: bool, session: Session) -> str:
    files, model = session.record.files.get(field, []), session.backend.host.model
    if not files:
        return ""
    previews = [_preview(session, file, model) for file in files]
    warning = offer = ""
    if model:
        context, total = model.folder.context_length, sum(preview.tokens or 0 for preview in previews)
        limit = min(session[Settings].params.max_length or context, context)
        if total >= limit:
            subject = "These files do not fit: they have" if len(files) > 1 else f"{files[0].name} does not fit: it has"
            name, remedy = ("max_length", ", or raise max_length") if limit < context else ("the context length", "")
            warning = f"{subject} {total:,} tokens, and {name} is {limit:,}. Attach less{remedy}."
    if may_switch and any(file.kind == "picture" for file in files) and not has_vision_model(session):
        problem = f"{model.name} cannot see pictures." if model else "Pictures need a vision model."
        offer = f"{problem} {vision_offer()}"
    return str(_html.attachments(field, previews, warning, offer, VISION_MODEL_NAME))


def _attach(field: str, session: Session, action: Action) -> None:
    """Attaches the uploads whose paths are the lines of `action.text`. One unreadable file does not stop the others."""
    stored, failures = [], []
    for path in action.text.split("\n"):
        try:
            stored.append(store_attachment(attach(uploaded_file(path))))
        except EngineError as error:
            failures.append(str(error))
    with session.sessions.lock:
        files = [*session.record.files.get(field, ()), *stored]
        require_at_most(len(files), MAX_MESSAGE_PICTURES, "files in one message")
        session.record.files[field] = files
    if failures:
        raise InputError("\n".join(failures))


@feature.action("detach")
def _detach(session: Session, action: Action) -> None:
    field, _, place = action.subject.partition(" ")
    files = session.record.files.get(field, [])
    if file := next((file for file in files if file.place == place), None):
        files.remove(file)
    session.focus(f"#{field} textarea")


def _preview(session: Session, file: TabFile, model: ModelHandle | None) -> AttachmentPreview:
    try:
        attachment = file.attachment()
    except InputError as error:
        return AttachmentPreview(file, problem=str(error))
    part = attachment.part
    if isinstance(part, Document):
        tokens = _token_count(part, model.tokenizer) if model else None
        return AttachmentPreview(file, size=f"{len(part.text):,} characters", tokens=tokens)
    size = f"{part.size[0]} × {part.size[1]} pixels"
    if not (model and (family := model.folder.vision_family())):
        return AttachmentPreview(file, attachment.thumbnail, size=size)
    tiling = family.tiling(part.size, session[Settings].params)
    return AttachmentPreview(file, thumbnail_url(family.canvas(part.decode(), tiling)), tiling, size, tiling.tokens)


@lru_cache(maxsize=40)
def _token_count(document: Document, tokenizer: Tokenizer) -> int:
    return len(tokenizer.encode_text(document.in_prompt))


def _previews_key(field: str, session: Session) -> object:
    """Returns a value that changes when the attachment previews must be redrawn, which is slow for pictures."""
    files, host = tuple(session.record.files.get(field, ())), session.backend.host
    exist = [file.path.is_file() for file in files]
    return files and (files, exist, id(host.model), has_vision_model(session), prompt_values(session[Settings].params))
