"""Runs models on onnxruntime: providers, sessions, the KV cache and memory. No other package imports onnxruntime."""

import os

# onnxruntime reads both variables when it is imported, and this file runs before any module here can import it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# With the CPU's flash attention kernel, decode steps give different logits once threads outnumber attention heads.
os.environ["ORT_GQA_DISABLE_FLASH_ATTENTION"] = "1"
