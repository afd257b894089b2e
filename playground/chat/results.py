"""The results that a user types for a reply's tool calls. No tool is ever run."""

from engine.core.chat.messages import Message, ToolResult
from playground.store.conversation import Turn, UserMessage
from playground.web.session import Session


def result_field(turn: Turn, index: int) -> str:
    return f"edit-result{index}-{turn.number}"


def result_fields(turn: Turn) -> list[str]:
    """One for each of its calls."""
    return [result_field(turn, index) for index in range(len(turn.reply.parts().whole_calls))]


def typed_results(session: Session, turn: Turn) -> UserMessage:
    pairs = zip(turn.message.calls, result_fields(turn), strict=True)
    return UserMessage(
        0, None, Message("tool", tuple(ToolResult(call.id, session.text(field)) for call, field in pairs))
    )


def reopen_results(session: Session, turn: Turn) -> None:
    """Those that this turn answers go back into the boxes under their calls."""
    if turn.previous and (results := turn.parent.message.results):
        fields = result_fields(turn.previous)
        for field, result in zip(fields, results, strict=False):
            session.fields[field] = session.text(field) or result.text
        session.focus(f"#{fields[0]}" if fields else "#chat")
