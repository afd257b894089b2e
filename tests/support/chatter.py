"""A program for a test to kill. It chats for ever, and prints each reply once the page would show it as finished."""

import json
import sys
import time

from engine.core.options.presets import load_preset
from playground.backend.shared import Backend
from playground.background.host import Host
from playground.chat.current_chat import CurrentChat
from playground.store.conversation import UserMessage
from playground.web.session import Sessions
from tests.support.running import load

if __name__ == "__main__":
    with Host() as host:
        load(host, sys.argv[1])
        chat = Sessions(Backend(host, load_preset("creative")))["tab"][CurrentChat]
        chat.settings.set("max_new_tokens", 8)
        while True:
            turn = chat.start_reply(None, UserMessage.from_text("Hello"))
            while turn.reply.running:
                time.sleep(0.001)
            print(json.dumps([chat.conversation.key, turn.number, turn.reply.token_ids]), flush=True)
