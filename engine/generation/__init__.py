"""Turns a request into events: validation, the scheduler, the KV cache slots and the decoding strategies."""
