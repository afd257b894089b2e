"""Converts a safetensors checkpoint to an onnxruntime-genai model folder, without torch."""
