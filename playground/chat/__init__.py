"""The Chat tab: the list of saved chats, the transcript and the message box."""
