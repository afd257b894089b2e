"""The open chat as the page shows it. A turn is drawn again only when it has changed."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from engine.core.requests.reply import Reply
from engine.experiments.repeats import loops
from playground.chat.chatting import Chatting
from playground.chat.figures import details, headline
from playground.chat.markdown import GrowingMarkdown, render_markdown
from playground.chat.results import result_field, result_fields
from playground.store.conversation import Turn
from playground.web.feature import Feature
from playground.web.session import Session, SessionState
from playground.web.templates import macros, parts

EXAMPLES = (
    "Why is the sky blue?",
    "Write a four-line poem about a lighthouse.",
    "Write a Python function that reverses a string.",
    "Suggest five names for a bakery.",
)
# Old turns go in bundles of so many, which the browser skips while they are out of view.
_BUNDLE = 25
feature = Feature()
_html = macros("chat/transcript.html")


@dataclass(frozen=True)
class TurnState:
    """All that a turn's look depends on, beside the turn. `known_notes` are those that the reply before it had too."""

    version: int
    versions: int
    is_last: bool
    mark: str
    edits_message: bool
    edits_reply: bool
    edits_results: bool
    known_notes: tuple[str, ...]


class Transcript(SessionState):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.growing = GrowingMarkdown()
        self._drawn: WeakKeyDictionary[Turn, tuple[object, str]] = WeakKeyDictionary()

    def draw(self, turn: Turn, standing: TurnState) -> str:
        reply = turn.reply
        # Read once: another thread may be filling the reply in.
        is_running = reply.running
        state = (standing, is_running or (reply.text, reply.error, reply.notices, id(reply.finished)))
        if self._drawn.get(turn, (None,))[0] != state:
            body = "" if is_running else _finished(turn, standing)
            self._drawn[turn] = state, str(_html.turn(turn, standing, body))
        return self._drawn[turn][1]


def message_editor(turn: Turn) -> str:
    """The name of the field, which exists while the editor is open."""
    return f"edit-message-{turn.number}"


def reply_editor(turn: Turn) -> str:
    return f"edit-reply-{turn.number}"


def _state(session: Session) -> object:
    chat = session[Chatting].chat
    return chat.version, chat.is_replying, [name for name in session.fields if name.startswith("edit-")], _sent(session)


def _sent(session: Session) -> object:
    last = session[Chatting].conversation.last
    return last and (last.reply.running, id(last.reply.started))


@feature.view("transcript", "Chat", key=_state)
def _transcript(session: Session) -> list[str]:
    conversation = session[Chatting].conversation
    path, all_versions = conversation.path(), conversation.all_versions()
    if not path:
        words = "Type a message, or add a picture or a document. Config shows what each setting does to the reply."
        return [parts.welcome("Ask the model anything", words, "example", EXAMPLES)]
    # The marks of the turn before stay until the new reply has begun.
    newest = path[-2] if path[1:] and path[-1].reply.running and not path[-1].reply.started else path[-1]
    started, drawn, notes = newest.reply.started, [], tuple[str, ...]()
    dropped = set(newest.history()[: started.dropped_messages // 2] if started else ())
    for turn in path:
        is_last, mark = turn is path[-1], ""
        if turn in dropped:
            mark = "dropped"
        elif not is_last and not turn.reply.text:
            mark = "unanswered"
        elif started and started.unseen_images and turn.parent.thumbnails:
            mark = "unseen"
        versions = all_versions[turn.parent.parent]
        names = (message_editor(turn), reply_editor(turn), result_field(turn, 0))
        edits_message, edits_reply, edits_results = (name in session.fields for name in names)
        number = versions.index(turn) + 1 if turn in versions else 1
        standing = TurnState(number, len(versions), is_last, mark, edits_message, edits_reply, edits_results, notes)
        drawn.append(session[Transcript].draw(turn, standing))
        notes = _notes(turn.reply)
    older = max(0, len(drawn) // _BUNDLE - 1) * _BUNDLE
    return [*(_html.older(drawn[at : at + _BUNDLE]) for at in range(0, older, _BUNDLE)), *drawn[older:]]


@feature.view("growing", "Chat", is_live=True)
def _growing(session: Session) -> list[str]:
    last = session[Chatting].conversation.last
    if not (last and last.reply.running):
        return []
    own = last.reply.parts()
    thought = [_html.thought(own, True)] if own.thought else []
    return [*thought, *session[Transcript].growing.render(own.answer), *map(_html.tool_call, own.calls)]


@feature.view("growing-status", "Chat", is_live=True)
def _growing_status(session: Session) -> str:
    last = session[Chatting].conversation.last
    return str(_html.status(last.reply.notices, last.reply.progress)) if last and last.reply.running else ""


@feature.view("announcement", "Chat")
def _announcement(session: Session) -> str:
    """For screen readers, which would otherwise read each piece of a growing reply."""
    last = session[Chatting].conversation.last
    return str(_html.announcement(last.reply)) if last else ""


def _finished(turn: Turn, standing: TurnState) -> str:
    reply = turn.reply
    own = reply.parts()
    asks = result_fields(turn) if standing.is_last or standing.edits_results else []
    body = _html.body(turn, own, render_markdown(own.answer), asks)
    html: str = _html.finished(
        turn, standing, body, own.outcome, headline(reply), details(reply), _notes(reply), loops(reply.token_ids)
    )
    return html


def _notes(reply: Reply) -> tuple[str, ...]:
    return reply.started.notes if reply.started else ()
