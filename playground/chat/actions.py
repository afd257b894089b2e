"""What the buttons of the transcript and of the message box do."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from engine import InputError, NotEnoughMemoryError
from engine.core.requests.load_options import LoadOptions
from engine.sources.catalogue import DEFAULT_VISION_MODEL
from playground.chat.chatting import Chatting
from playground.chat.drafts import VISION_NAME, attachments_of, can_see_soon, vision_offer
from playground.chat.results import reopen_results, result_fields, typed_results
from playground.chat.transcript import message_editor, reply_editor
from playground.chat.writing import BlindModelError
from playground.settings.settings import Settings
from playground.store.conversation import Turn
from playground.store.tabs import keep_attachment
from playground.web.feature import Action, Feature, Value
from playground.web.session import Button, Refusal, Remark, Session

DRAFT, PLACE = "draft", "composer"
_BOX = f"#{DRAFT} textarea"
feature = Feature({DRAFT: ""})


@contextmanager
def offering_workarounds(session: Session, action: Action) -> Iterator[bool]:
    """A refusal offers the same action again, with what would let it through. Yields whether to check the memory."""
    host, model = session.backend.host, session.backend.host.model
    if action.way == "vision" and not can_see_soon(session):
        host.open(replace(model.options if model else LoadOptions(""), model=DEFAULT_VISION_MODEL))

    def again(label: str, way: str) -> Button:
        return Button(label, action.name, action.subject, way, action.takes)

    try:
        yield action.way != "anyway"
    except BlindModelError as error:
        raise Refusal(f"{error} {vision_offer()}", again(f"Switch to {VISION_NAME}", "vision")) from None
    except NotEnoughMemoryError as error:
        on_cpu = [Button("Use the CPU", "use-provider", "cpu")] * error.on_gpu
        raise Refusal(str(error), *on_cpu, again("Go ahead anyway", "anyway")) from None


@feature.edit(DRAFT)
def _type(session: Session, field: str, typed: Value) -> None:
    was_empty, session.fields[DRAFT] = not session.text(DRAFT), typed
    if typed and was_empty:
        session[Chatting].read_ahead()


@feature.action("send", place=PLACE)
def _send(session: Session, action: Action) -> None:
    attachments = attachments_of(session, DRAFT)
    with offering_workarounds(session, action) as check:
        if not action.text.strip() and (not attachments or action.way == "vision"):
            return session.put_back(DRAFT, action.text)
        try:
            session[Chatting].send(action.text, attachments, check)
        except BlindModelError:
            # The offer to switch stands above the box already.
            session.put_back(DRAFT, action.text)
            return session.focus("[data-way=vision]")
    session.record.files.pop(DRAFT, None)
    return _follow(session)


@feature.action("example", place=PLACE)
def _example(session: Session, action: Action) -> None:
    with offering_workarounds(session, action) as check:
        session[Chatting].send(action.subject, (), check)
    _follow(session)


@feature.action("stop", place=PLACE)
def _stop(session: Session, action: Action) -> None:
    session[Chatting].stop(wait=False)


@feature.action("retry", "continue", place=PLACE)
def _retry_or_continue(session: Session, action: Action) -> None:
    chatting = session[Chatting]
    with offering_workarounds(session, action) as check:
        (chatting.retry if action.name == "retry" else chatting.resume)(_turn(session, action), check)
    _follow(session)


@feature.action("undo", place=PLACE)
def _undo(session: Session, action: Action) -> None:
    """The message goes back to the box, unless another reply to it stays. So does the user's own part of the reply."""
    chatting, turn = session[Chatting], _turn(session, action)
    if turn is not chatting.conversation.last:
        raise InputError("That is no longer the last turn. Look at the chat again, and then undo.")
    # Before the message goes, since the disk may be full.
    files = [keep_attachment(item) for item in turn.attachments]
    chatting.undo(turn)
    reply = turn.reply
    if (written := reply.text[: reply.typed_length]) not in ("", chatting.settings.params.reply_start):
        session.put_back(DRAFT, written)
        session.remark = Remark("What you wrote of that reply is in the message box.", place=PLACE)
    if turn.parent not in chatting.conversation.nodes:
        session.put_back(DRAFT, turn.text)
        session.record.files[DRAFT] = [*files, *session.record.files.get(DRAFT, ())]
    rescue_edits(session, [turn])
    session.focus(_BOX)
    if turn.parent not in chatting.conversation.nodes:
        reopen_results(session, turn)


@feature.action("previous", "next", place=PLACE)
def _show_version(session: Session, action: Action) -> None:
    chatting, turn = session[Chatting], _turn(session, action)
    chatting.show_version(turn, 1 if action.name == "next" else -1)
    shown = next(other for other in chatting.conversation.path() if other.parent.parent is turn.parent.parent)
    session.focus(f"#{action.name}-{shown.number}")


@feature.action("show-turn", place=PLACE)
def _show_turn(session: Session, action: Action) -> None:
    session[Chatting].chat.show(_turn(session, action))
    _follow(session)


@feature.action("edit-message", "edit-reply", place=PLACE)
def _open_editor(session: Session, action: Action) -> None:
    turn = _turn(session, action)
    is_message = action.name == "edit-message"
    field = message_editor(turn) if is_message else reply_editor(turn)
    session.fields.setdefault(field, turn.text if is_message else turn.reply.text)
    session.focus(f"#{field}")


@feature.action("cancel-edit", place=PLACE)
def _close_editor(session: Session, action: Action) -> None:
    field, turn = action.subject, session[Chatting].conversation.find(int(action.subject.rpartition("-")[2]))
    typed = session.fields.pop(field, "")
    if turn and typed and typed != (turn.text if field == message_editor(turn) else turn.reply.text):
        again = Button("Bring it back", "reopen-edit", f"{field} {typed}")
        session.remark = Remark("Your edit was dropped.", buttons=(again,), place=PLACE)
    session.focus(f"#open-{field}")


@feature.action("reopen-edit", place=PLACE)
def _reopen_editor(session: Session, action: Action) -> None:
    field, _, typed = action.subject.partition(" ")
    if session[Chatting].conversation.find(int(field.rpartition("-")[2])):
        session.fields[field] = typed
        session.focus(f"#{field}")
    else:
        session.put_back(DRAFT, typed)


@feature.action("send-edit", "save-reply", "continue-reply", place=PLACE)
def _finish_edit(session: Session, action: Action) -> None:
    chatting, turn = session[Chatting], _turn(session, action)
    field = message_editor(turn) if action.name == "send-edit" else reply_editor(turn)
    if field not in session.fields:
        return
    with offering_workarounds(session, action) as check:
        if action.name == "send-edit":
            chatting.edit(turn, session.text(field), check)
        else:
            chatting.rewrite(turn, session.text(field), goes_on=action.name == "continue-reply", check=check)
    del session.fields[field]
    _follow(session)


@feature.action("send-results", place=PLACE)
def _send_results(session: Session, action: Action) -> None:
    turn = _turn(session, action)
    fields = result_fields(turn)
    if empty := [field for field in fields if not session.text(field).strip()]:
        session.focus(f"#{empty[0]}")
        raise InputError("A call has no result yet. Type what the tool would give, such as ok or a JSON object.")
    with offering_workarounds(session, action) as check:
        session[Chatting].begin(turn, typed_results(session, turn), check=check)
    for field in fields:
        del session.fields[field]
    _follow(session)


@feature.action("edit-results", place=PLACE)
def _edit_results(session: Session, action: Action) -> None:
    reopen_results(session, _turn(session, action))


@feature.action("set-thinking", place=PLACE)
def _set_thinking(session: Session, action: Action) -> None:
    session[Settings].set("thinking", action.subject)


def rescue_edits(session: Session, gone: list[Turn]) -> None:
    """What any tab was typing in the editors of these turns goes to its message box."""
    for other in session.sessions.all():
        for turn in gone:
            originals = {message_editor(turn): turn.text, reply_editor(turn): turn.reply.text}
            for field, original in (originals | dict.fromkeys(result_fields(turn), "")).items():
                if (typed := str(other.fields.pop(field, original))) != original:
                    other.put_back(DRAFT, typed)


def _turn(session: Session, action: Action) -> Turn:
    if not (turn := session[Chatting].conversation.find(action.numbers()[0])):
        raise InputError("That turn is no longer in this chat. Look at the chat again.")
    return turn


def _follow(session: Session) -> None:
    session.effects.append(("follow", ""))
    session.focus(_BOX)
