"""Renders the current chat's transcript. A turn is rendered again only when it has changed."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from markupsafe import Markup

from engine.core.notices import Notice
from engine.core.requests.reply import Reply
from engine.experiments.repeats import has_loop
from playground.chat.current_chat import CurrentChat
from playground.chat.first_screen import first_screen
from playground.chat.markdown import StreamingMarkdown, render_markdown
from playground.chat.reply_stats import extra_stats, main_stats
from playground.chat.tool_results import result_field, result_fields
from playground.store.conversation import Turn
from playground.web.feature import Feature
from playground.web.session import Session, SessionState
from playground.web.templates import macros

# Old turns are grouped in elements of this many turns, which the browser does not lay out while they are off screen.
_GROUP = 25
feature = Feature()
_html = macros("chat/transcript.html")


@dataclass(frozen=True)
class TurnState:
    version: int
    version_count: int
    is_last: bool
    exclusion: str  # Why the prompt omits the turn or its pictures.
    editing_message: bool
    editing_reply: bool
    editing_results: bool
    previous_notices: tuple[Notice, ...]


class TranscriptRenderer(SessionState):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.streaming = StreamingMarkdown()
        self._cache: WeakKeyDictionary[Turn, tuple[object, str]] = WeakKeyDictionary()

    def render(self, turn: Turn, state: TurnState) -> str:
        reply = turn.reply
        is_running = reply.running  # Read only once, since another thread may finish the reply meanwhile.
        key = (state, is_running or (reply.text, reply.error, reply.notices, id(reply.finished)))
        if turn not in self._cache or self._cache[turn][0] != key:
            reply_html = "" if is_running else _finished_reply(turn, state)
            self._cache[turn] = key, str(_html.turn(turn, state, reply_html))
        return self._cache[turn][1]


def message_editor(turn: Turn) -> str:
    """Returns the name of the text box for editing a turn's user message. It is in `session.fields` while open."""
    return f"edit-message-{turn.number}"


def reply_editor(turn: Turn) -> str:
    return f"edit-reply-{turn.number}"


def _transcript_key(session: Session) -> object:
    chat = session[CurrentChat].chat
    last, open_editors = chat.conversation.last, [name for name in session.fields if name.startswith("edit-")]
    shown = (last.reply.running, id(last.reply.started)) if last else first_screen(session)
    return chat.version, chat.is_replying, open_editors, shown


@feature.view("transcript", "Chat", key=_transcript_key)
def _transcript(session: Session) -> list[str]:
    conversation = session[CurrentChat].conversation
    path, all_versions = conversation.path(), conversation.all_versions()
    if not path:
        return [first_screen(session)]
    # Until a new reply has started, the previous reply's prompt decides which turns are shown as excluded.
    newest = path[-2] if len(path) > 1 and path[-1].reply.running and not path[-1].reply.started else path[-1]
    started, rendered, notices = newest.reply.started, [], tuple[Notice, ...]()
    dropped = set(newest.history()[: started.dropped_messages // 2] if started else ())
    for turn in path:
        is_last, exclusion = turn is path[-1], ""
        if turn in dropped:
            exclusion = "dropped"
        elif not is_last and not turn.reply.text:
            exclusion = "unanswered"
        elif started and started.unseen_images and turn.parent.thumbnails:
            exclusion = "unseen"
        versions = all_versions[turn.parent.parent]
        editors = (message_editor(turn), reply_editor(turn), result_field(turn, 0))
        in_message, in_reply, in_results = (name in session.fields for name in editors)
        number = versions.index(turn) + 1 if turn in versions else 1
        state = TurnState(number, len(versions), is_last, exclusion, in_message, in_reply, in_results, notices)
        rendered.append(session[TranscriptRenderer].render(turn, state))
        notices = _request_notices(turn.reply)
    grouped = max(0, len(rendered) // _GROUP - 1) * _GROUP
    return [*(_html.older(rendered[at : at + _GROUP]) for at in range(0, grouped, _GROUP)), *rendered[grouped:]]


@feature.view("growing", "Chat", is_live=True)
def _streaming_reply(session: Session) -> list[str]:
    last = session[CurrentChat].conversation.last
    if not (last and last.reply.running):
        return []
    parsed = last.reply.parts()
    thought = [_html.thought(parsed, True)] if parsed.thought else []
    return [*thought, *session[TranscriptRenderer].streaming.render(parsed.answer), *map(_html.tool_call, parsed.calls)]


@feature.view("growing-status", "Chat", is_live=True)
def _streaming_status(session: Session) -> str:
    last = session[CurrentChat].conversation.last
    return str(_html.status(last.reply.notices, last.reply.progress)) if last and last.reply.running else ""


@feature.view("announcement", "Chat")
def _announcement(session: Session) -> str:
    """Renders a short status for screen readers, which would otherwise read out every update of a streaming reply."""
    last = session[CurrentChat].conversation.last
    return str(_html.announcement(last.reply)) if last else ""


def _finished_reply(turn: Turn, state: TurnState) -> Markup:
    reply, parsed = turn.reply, turn.reply.parts()
    fields = result_fields(turn) if state.is_last or state.editing_results else []
    body = _html.body(turn, parsed, render_markdown(parsed.answer), fields, not state.is_last)
    main, extra, is_looping = main_stats(reply), extra_stats(reply), has_loop(reply.token_ids)
    if parsed.calls and not parsed.is_cut:  # Calls of one tool look alike, and repeat only if they are the same.
        is_looping = len({(call.name, call.arguments) for call in parsed.calls}) < len(parsed.calls)
    return Markup(_html.finished(turn, state, body, parsed.outcome, main, extra, _request_notices(reply), is_looping))


def _request_notices(reply: Reply) -> tuple[Notice, ...]:
    return reply.started.notices if reply.started else ()
