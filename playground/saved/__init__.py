"""Saved chats: the store, the form of a reply in it, and the files that a chat is exported as."""
