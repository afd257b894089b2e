"""The Chat tab: the list of chats, the transcript over the message box, and a side panel of settings."""

from engine.core.options.params import callable_tools, thought_budget
from engine.core.options.table import OPTIONS
from playground.chat import actions, attached_files, chat_list, transcript
from playground.chat.actions import MESSAGE_FIELD, PLACE
from playground.chat.current_chat import CurrentChat
from playground.settings.controls import add_control
from playground.web.controls import container, html, prompt_box, textbox, view
from playground.web.feature import Feature
from playground.web.session import Session
from playground.web.templates import alert_in, macros, parts

feature = Feature.of([actions.feature, chat_list.feature, attached_files.feature, transcript.feature])
attached_files.enable_attachments(feature, MESSAGE_FIELD, "Chat", PLACE, may_switch=True)
_html = macros("chat/tab.html")
_THOUGHT_BUDGETS = (64, 512, 2048)


def build() -> None:
    with container(name="chat-tab"):
        with container("pg-drawer", name="chats"):
            html(_html.list_head())
            textbox(chat_list.SEARCH, "Search chats", "Search chats", show_label=False)
            html(_html.chat_list(), "pg-fills")
        with container(name="chat-column"):
            html(_html.transcript(), "pg-fills")
            with container(name="composer"):
                view("own-settings", "adopted", PLACE)
                prompt_box(MESSAGE_FIELD, "Message", "Type a message, or drop files", "send-or-stop")
        with container("pg-drawer", name="side-panel"):
            html(_html.panel_head())
            view("preset")
            for option in sorted(OPTIONS.values(), key=lambda option: option.group != "Prompt"):
                if option.in_side_panel:
                    add_control(option.name, in_side_panel=True)


@feature.view("send-or-stop", "Chat")
def _send_or_stop(session: Session) -> str:
    return str(parts.send_or_stop(session[CurrentChat].is_replying, "Send", "send", "stop", MESSAGE_FIELD))


@feature.view(PLACE, "Chat")
def _above_the_box(session: Session) -> str:
    """Renders the area above the message box: alerts, the settings that change the prompt, and the thinking switch."""
    current = session[CurrentChat]
    streaming = [turn for turn in current.conversation.turns if turn.reply.running] if current.is_replying else []
    hidden_turn = streaming[0] if streaming and current.conversation.last not in streaming else None
    params, model = current.settings.params, session.backend.host.model
    chat_format = current.settings.chat_format(model) if model and not params.raw else None
    tools = [tool.name for tool in callable_tools(params) if chat_format]
    can_think = chat_format is not None and (chat_format.can_think or bool(params.thinking))
    share_budget = thought_budget(params.replace(thinking="on"), params.max_new_tokens)
    budgets = sorted({*_THOUGHT_BUDGETS, *([int(params.thinking)] if params.thinking.isdecimal() else [])})
    controls = _html.above_the_box(hidden_turn, params, tools, can_think, share_budget, budgets)
    return alert_in(PLACE, session) + str(controls)
