"""Runs generation requests and streams their output: validation, scheduling, KV cache reuse and decoding."""
