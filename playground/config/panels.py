"""The Config tab shows one panel beside the options: a reply's tokens, the board, or a slider's strip."""

from playground.web.feature import panel_field
from playground.web.session import Session

PANEL = panel_field("Config")
REPLY, BOARD, STRIP = PANELS = ("Reply", "Board", "Strip")
# What the views of each panel name as their tab.
IN_REPLY, IN_BOARD, IN_STRIP = (f"Config/{panel}" for panel in PANELS)


def shown_panel(session: Session) -> str:
    return session.text(PANEL) or REPLY
