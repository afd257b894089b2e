"""Between text and token ids: tokenizer, chat template and streaming decode."""
