"""Safetensors to an onnxruntime-genai folder, without torch."""
