"""Turns chats into token ids and token ids into text: the tokenizer, the chat template and streaming decoding."""
