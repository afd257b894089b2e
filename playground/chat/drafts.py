"""The files that are attached to a box, and what the model will make of them."""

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
from playground.store.tabs import KeptFile, keep_attachment
from playground.store.uploads import uploaded
from playground.web.feature import Action, Feature
from playground.web.session import Session
from playground.web.templates import macros

VISION_NAME = DEFAULT_VISION_MODEL.split("/")[1]
feature = Feature()
_html = macros("chat/drafts.html")


@dataclass(frozen=True)
class Preview:
    """A picture is shown as the model will see it, cut by `tiling`, if a model can."""

    file: KeptFile
    picture: str = ""
    tiling: Tiling | None = None
    facts: tuple[str, ...] = ()
    tokens: int | None = None
    problem: str = ""


def attachments_of(session: Session, field: str) -> list[Attachment]:
    return [file.attachment() for file in session.record.files.get(field, ())]


def vision_offer() -> str:
    cost = "it is on this computer already" if is_on_disk(DEFAULT_VISION_MODEL) else "it is a 520 MB download"
    return f"{VISION_NAME} can; {cost}. Your message and chat are kept."


def can_see_soon(session: Session) -> bool:
    host = session.backend.host
    is_coming = host.is_opening and host.opening is not None and host.opening.options.model == DEFAULT_VISION_MODEL
    return is_coming or bool(host.model and host.model.folder.vision)


def add_files_to(owner: Feature, field: str, tab: str, place: str, *, may_switch: bool = False) -> None:
    """Gives a box its files. With `may_switch`, a picture brings the offer of a model that can see."""
    owner.view(f"{field}-files", tab, key=partial(_files_state, field))(partial(_draw_files, field, may_switch))
    owner.action(f"attach-{field}", place=place, is_slow=True)(partial(_attach, field))


def _draw_files(field: str, may_switch: bool, session: Session) -> str:
    files, model = session.record.files.get(field, []), session.backend.host.model
    if not files:
        return ""
    previews, warnings = [_preview(session, file, model) for file in files], list[str]()
    if model:
        limit = min(session[Settings].params.max_length or model.folder.context_length, model.folder.context_length)
        if (total := sum(preview.tokens or 0 for preview in previews)) >= limit:
            subject = "These files do not fit: they have" if files[1:] else f"{files[0].name} does not fit: it has"
            is_own_limit = limit < model.folder.context_length
            holder, remedy = ("max_length is", ", or raise it") if is_own_limit else ("the context holds", "")
            warnings.append(f"{subject} {total:,} tokens, and {holder} {limit:,}. Attach less{remedy}.")
    offer = ""
    if may_switch and any(file.kind == "picture" for file in files) and not can_see_soon(session):
        offer = f"{f'{model.name} cannot see pictures.' if model else 'Pictures need a vision model.'} {vision_offer()}"
    return str(_html.files(field, previews, warnings, offer, VISION_NAME))


def _attach(field: str, session: Session, action: Action) -> None:
    """Each line of its text is the path of an upload. A bad file costs no other."""
    kept, failures = [], []
    for path in action.text.split("\n"):
        try:
            kept.append(keep_attachment(attach(uploaded(path))))
        except EngineError as error:
            failures.append(str(error))
    with session.sessions.lock:
        files = [*session.record.files.get(field, ()), *kept]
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


def _preview(session: Session, file: KeptFile, model: ModelHandle | None) -> Preview:
    try:
        attachment = file.attachment()
    except InputError as error:
        return Preview(file, problem=str(error))
    part = attachment.part
    if isinstance(part, Document):
        tokens = _token_count(part, model.tokenizer) if model else None
        return Preview(file, facts=(f"{len(part.text):,} characters",), tokens=tokens)
    size = f"{part.size[0]} × {part.size[1]} pixels"
    if not (model and (family := model.folder.vision_family())):
        return Preview(file, attachment.thumbnail, facts=(size,))
    tiling = family.tiling(part.size, session[Settings].params)
    return Preview(file, thumbnail_url(family.canvas(part.decode(), tiling)), tiling, (size,), tiling.tokens)


@lru_cache(maxsize=40)
def _token_count(document: Document, tokenizer: Tokenizer) -> int:
    return len(tokenizer.encode_text(document.in_prompt))


def _files_state(field: str, session: Session) -> object:
    """Decoding a picture is slow, so its preview is drawn again only when this changes."""
    files, host = tuple(session.record.files.get(field, ())), session.backend.host
    there = [file.path.is_file() for file in files]
    return files and (files, there, id(host.model), can_see_soon(session), prompt_values(session[Settings].params))
