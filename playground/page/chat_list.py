"""The saved chats, beside the Chat tab's transcript."""

import gradio as gr

from engine import EngineError
from playground.conversation import Conversation
from playground.page.wiring import Action, Wiring, view
from playground.state.visits import Visit
from playground.views.chats import chat_list
from playground.views.parts import notice

LIST_ACTIONS = ("open-chat", "rename-chat", "delete-chat")


class ChatList:
    def __init__(self, wiring: Wiring) -> None:
        self._library, self._visits = wiring.backend.library, wiring.visits
        with gr.Column(elem_id="chats", scale=0, min_width=240):
            self.new = gr.Button("New chat", size="md")
            search = gr.Textbox(label="Search chats", placeholder="Search chats", max_lines=1, container=False)
            self.view = view("chat-list")
        wiring.on([search.change], self._search, [search], [self.view])

    def draw(self, visit: Visit) -> str:
        try:
            chats = self._library.listing(visit.chat_search)
        except EngineError as error:
            return notice(str(error), "error")
        return notice(visit.chat.unsaved, "error") + chat_list(
            chats, visit.chat.conversation.key, bool(visit.chat_search)
        )

    def apply(self, visit: Visit, action: Action) -> None:
        chat = visit.chat
        if action.name == "rename-chat":
            self._library.rename(chat.conversation.key, action.text)
        elif action.name == "delete-chat":
            chat.switch_to(Conversation())
            self._library.delete(action.subject)
        elif action.subject != chat.conversation.key:
            chat.switch_to(self._library.load(action.subject))

    def _search(self, tab: str, words: str) -> str:
        self._visits[tab].chat_search = words or ""
        return self.draw(self._visits[tab])
