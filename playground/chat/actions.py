"""Handlers for the buttons in the transcript and the message box."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from engine import InputError, NotEnoughMemoryError
from engine.core.requests.load_options import LoadOptions
from engine.sources.catalogue import DEFAULT_VISION_MODEL
from playground.chat.attached_files import VISION_MODEL_NAME, attachments_of, has_vision_model, vision_offer
from playground.chat.controller import PicturesUnsupportedError
from playground.chat.current_chat import CurrentChat
from playground.chat.first_screen import EXAMPLE_TOOLS, can_try_tool
from playground.chat.tool_results import reopen_results, result_fields, results_message
from playground.chat.transcript import message_editor, reply_editor
from playground.settings.settings import Settings
from playground.store.conversation import Turn
from playground.store.recents import remembered
from playground.store.tabs import store_attachment
from playground.web.feature import Action, Feature, Value
from playground.web.session import ActionError, Alert, Button, Session

MESSAGE_FIELD, PLACE = "draft", "composer"
_MESSAGE_BOX = f"#{MESSAGE_FIELD} textarea"
_ANSWER_TOKENS = 512
feature = Feature({MESSAGE_FIELD: ""})


@contextmanager
def offering_workarounds(session: Session, action: Action) -> Iterator[bool]:
    """Adds buttons such as "Go ahead anyway" to picture and out-of-memory errors raised in the `with` block.

    Yields whether to check for enough memory before generating, which is False after "Go ahead anyway" was pressed.
    """
    host, model = session.backend.host, session.backend.host.model
    if action.workaround == "vision" and not has_vision_model(session):
        options = model.options if model else LoadOptions("")
        host.open(remembered(replace(options, model=DEFAULT_VISION_MODEL, precision="auto")))

    def retry_button(label: str, workaround: str) -> Button:
        return Button(label, action.name, action.subject, workaround, action.takes)

    try:
        yield action.workaround != "anyway"
    except PicturesUnsupportedError as error:
        switch = retry_button(f"Switch to {VISION_MODEL_NAME}", "vision")
        raise ActionError(f"{error} {vision_offer()}", switch) from None
    except NotEnoughMemoryError as error:
        on_cpu = [Button("Use the CPU", "use-provider", "cpu")] if error.on_gpu else []
        raise ActionError(str(error), *on_cpu, retry_button("Go ahead anyway", "anyway")) from None


@feature.edit(MESSAGE_FIELD)
def _type_message(session: Session, field: str, typed: Value) -> None:
    was_empty = not session.text(MESSAGE_FIELD)
    session.fields[MESSAGE_FIELD] = typed
    if typed and was_empty:
        session[CurrentChat].prefill_history()


@feature.action("send", place=PLACE)
def _send(session: Session, action: Action) -> None:
    attachments = attachments_of(session, MESSAGE_FIELD)
    with offering_workarounds(session, action) as check_memory:
        if not action.text.strip() and (not attachments or action.workaround == "vision"):
            return session.restore_text(MESSAGE_FIELD, action.text)
        try:
            session[CurrentChat].send(action.text, attachments, check_memory)
        except PicturesUnsupportedError:
            # The offer of a vision model is already above the message box. It gets no focus, as the user may type on.
            session.restore_text(MESSAGE_FIELD, action.text)
            return session.effects.append(("point-at", ".pg-prompt-files .offer"))
    session.record.files.pop(MESSAGE_FIELD, None)
    return _scroll_to_end(session)


@feature.action("example", "tool-example", place=PLACE)
def _send_example(session: Session, action: Action) -> None:
    """Sends an example card's message. Only the tool's card has the example's tool, which spoils the other replies."""
    settings = session[Settings]
    if action.name == "tool-example" and can_try_tool(session):
        settings.set("tools", EXAMPLE_TOOLS)
    elif settings.overrides.get("tools") == EXAMPLE_TOOLS:
        settings.reset("tools")
    with offering_workarounds(session, action) as check_memory:
        session[CurrentChat].send(action.subject, (), check_memory)
    _scroll_to_end(session)


@feature.action("stop", place=PLACE)
def _stop(session: Session, action: Action) -> None:
    session[CurrentChat].stop(wait=False)


@feature.action("retry", "continue", place=PLACE)
def _retry_or_continue(session: Session, action: Action) -> None:
    generate = session[CurrentChat].retry if action.name == "retry" else session[CurrentChat].resume
    with offering_workarounds(session, action) as check_memory:
        generate(_turn(session, action), check_memory)
    _scroll_to_end(session)


@feature.action("undo", place=PLACE)
def _undo(session: Session, action: Action) -> None:
    """Removes the chat's last reply. The message it answered returns to the message box, if no other reply is left."""
    current, turn = session[CurrentChat], _turn(session, action)
    if turn is not current.conversation.last:
        raise InputError("Only the last turn can be undone, and the chat has changed. Press Undo on its last turn.")
    # Save the attachments before the message is removed, since saving fails on a full disk.
    files = [store_attachment(item) for item in turn.attachments]
    current.undo(turn)
    typed = turn.reply.text[: turn.reply.typed_length]
    if typed not in ("", current.settings.params.reply_start):
        session.restore_text(MESSAGE_FIELD, typed)
        session.alert = Alert("The text you typed into the removed reply is now in the message box.", place=PLACE)
    if message_removed := turn.parent not in current.conversation.nodes:
        session.restore_text(MESSAGE_FIELD, turn.text)
        session.record.files[MESSAGE_FIELD] = [*files, *session.record.files.get(MESSAGE_FIELD, ())]
    rescue_edits(session, [turn])
    session.focus(_MESSAGE_BOX)
    if message_removed:
        reopen_results(session, turn)


@feature.action("previous", "next", place=PLACE)
def _show_version(session: Session, action: Action) -> None:
    current, turn = session[CurrentChat], _turn(session, action)
    versions, offset = current.conversation.versions(turn), 1 if action.name == "next" else -1
    shown = versions[(versions.index(turn) + offset) % len(versions)]
    current.chat.choose(shown)
    session.focus(f"#{action.name}-{shown.number}")


@feature.action("show-turn", place=PLACE)
def _show_turn(session: Session, action: Action) -> None:
    session[CurrentChat].chat.choose(_turn(session, action))
    _scroll_to_end(session)


@feature.action("edit-message", "edit-reply", place=PLACE)
def _open_editor(session: Session, action: Action) -> None:
    turn = _turn(session, action)
    is_message = action.name == "edit-message"
    field = message_editor(turn) if is_message else reply_editor(turn)
    session.fields.setdefault(field, turn.text if is_message else turn.reply.text)
    session.focus(f"#{field}")


@feature.action("cancel-edit", place=PLACE)
def _close_editor(session: Session, action: Action) -> None:
    field, turn = action.subject, session[CurrentChat].conversation.find(int(action.subject.rpartition("-")[2]))
    typed = session.fields.pop(field, "")
    if turn and typed and typed != (turn.text if field == message_editor(turn) else turn.reply.text):
        restore = Button("Restore the edit", "reopen-edit", f"{field} {typed}")
        session.alert = Alert("Your edit was discarded.", buttons=(restore,), place=PLACE)
    session.focus(f"#open-{field}")


@feature.action("reopen-edit", place=PLACE)
def _reopen_editor(session: Session, action: Action) -> None:
    field, _, typed = action.subject.partition(" ")
    if session[CurrentChat].conversation.find(int(field.rpartition("-")[2])):
        session.fields[field] = typed
        session.focus(f"#{field}")
    else:
        session.restore_text(MESSAGE_FIELD, typed)


@feature.action("send-edit", "save-reply", "continue-reply", place=PLACE)
def _finish_edit(session: Session, action: Action) -> None:
    current, turn = session[CurrentChat], _turn(session, action)
    field = message_editor(turn) if action.name == "send-edit" else reply_editor(turn)
    if field not in session.fields:
        return
    with offering_workarounds(session, action) as check_memory:
        if action.name == "send-edit":
            current.edit_message(turn, session.text(field), check_memory)
        else:
            continue_it = action.name == "continue-reply"
            current.edit_reply(turn, session.text(field), continue_it=continue_it, check_memory=check_memory)
    del session.fields[field]
    _scroll_to_end(session)


@feature.action("send-results", place=PLACE)
def _send_results(session: Session, action: Action) -> None:
    turn = _turn(session, action)
    fields = result_fields(turn)
    if empty := [field for field in fields if not session.text(field).strip()]:
        session.focus(f"#{empty[0]}")
        raise InputError("A tool call has no result yet. Type what the tool would return, such as ok or a JSON object.")
    with offering_workarounds(session, action) as check_memory:
        session[CurrentChat].start_reply(turn, results_message(session, turn), check_memory=check_memory)
    for field in fields:
        del session.fields[field]
    _scroll_to_end(session)


@feature.action("edit-results", place=PLACE)
def _edit_results(session: Session, action: Action) -> None:
    reopen_results(session, _turn(session, action))


@feature.action("cancel-results", place=PLACE)
def _cancel_results(session: Session, action: Action) -> None:
    """Closes the boxes that "Edit results" opened under the tool calls of an earlier turn."""
    for field in result_fields(_turn(session, action)):
        session.fields.pop(field, None)
    session.focus(_MESSAGE_BOX)


@feature.action("set-thinking", place=PLACE)
def _set_thinking(session: Session, action: Action) -> None:
    """Sets the option thinking. If a budget would leave the answer little room, raises max_new_tokens too."""
    settings = session[Settings]
    settings.set("thinking", action.subject)
    params = settings.params
    if params.thinking.isdecimal() and params.max_new_tokens - int(params.thinking) < _ANSWER_TOKENS / 2:
        settings.set("max_new_tokens", int(params.thinking) + _ANSWER_TOKENS)


def rescue_edits(session: Session, removed: list[Turn]) -> None:
    """Moves any unsent edits of the `removed` chat turns into the message box, in every browser tab."""
    for other in session.sessions.all():
        for turn in removed:
            originals = {message_editor(turn): turn.text, reply_editor(turn): turn.reply.text}
            for field, original in (originals | dict.fromkeys(result_fields(turn), "")).items():
                if (typed := str(other.fields.pop(field, original))) != original:
                    other.restore_text(MESSAGE_FIELD, typed)


def _turn(session: Session, action: Action) -> Turn:
    if not (turn := session[CurrentChat].conversation.find(action.numbers()[0])):
        raise InputError("That message is no longer in this chat. It may have been removed in another browser tab.")
    return turn


def _scroll_to_end(session: Session) -> None:
    session.effects.append(("follow", ""))
    session.focus(_MESSAGE_BOX)
