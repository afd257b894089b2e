"""The text boxes in which the user types the results of a reply's tool calls. The app never runs a tool."""

from engine.core.chat.messages import Message, ToolResult
from playground.store.conversation import Turn, UserMessage
from playground.web.session import Session


def result_field(turn: Turn, index: int) -> str:
    return f"edit-result{index}-{turn.number}"


def result_fields(turn: Turn) -> list[str]:
    """Returns the names of the text boxes for typing tool results, one for each complete tool call in `turn`."""
    return [result_field(turn, index) for index in range(len(turn.reply.parts().complete_calls))]


def results_message(session: Session, turn: Turn) -> UserMessage:
    pairs = zip(turn.message.calls, result_fields(turn), strict=True)
    results = tuple(ToolResult(call.id, session.text(field)) for call, field in pairs)
    return UserMessage(0, None, Message("tool", results))


def reopen_results(session: Session, turn: Turn) -> None:
    """Copies the tool results that `turn` answers back into the text boxes under the tool calls, for editing."""
    if turn.previous and (results := turn.parent.message.results):
        fields = result_fields(turn.previous)
        for field, result in zip(fields, results, strict=False):
            session.fields[field] = session.text(field) or result.text
        session.focus(f"#{fields[0]}" if fields else "#chat")
