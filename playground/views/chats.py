"""The list of saved chats."""

from collections.abc import Sequence
from datetime import date

from playground.saved.library import Listed
from playground.views.parts import button


def chat_list(chats: Sequence[Listed], current: str, is_search: bool) -> str:
    rows, heading = [], ""
    for chat in chats:
        day = date.fromtimestamp(chat.changed)
        if (label := "Today" if day == date.today() else f"{day:%B %Y}") != heading:
            rows.append(f"<h2>{(heading := label)}</h2>")
        rows.append(button(chat.title, "open-chat", chat.key, kind=f"chat{' current' * (chat.key == current)}"))
        if chat.key == current:
            actions = [
                button("Rename", "rename-chat", chat.title),
                button("Delete", "delete-chat", chat.key, title="Delete this chat"),
                button("Markdown", "download", "chat.md"),
                button("JSON", "download", "chat.json"),
            ]
            rows.append(f'<div class="pg-actions">{"".join(actions)}</div>')
    empty = "No chat holds these words." if is_search else "Chats are saved here as you go."
    return f'<nav class="pg-chats" aria-label="Saved chats">{"".join(rows) or f"<p>{empty}</p>"}</nav>'
