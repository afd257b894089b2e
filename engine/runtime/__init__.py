"""Everything that touches onnxruntime. No other package imports it."""

import os

# Both are read when onnxruntime is imported, and this file runs before any module here can do that.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# With the tiled CPU kernel, single steps give other numbers once threads outnumber attention heads.
os.environ["ORT_GQA_DISABLE_FLASH_ATTENTION"] = "1"
