"""Models that are known by name."""

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
# Their repos hold ONNX files too, but our own conversion is smaller and faster.
CONVERTED = (DEFAULT_MODEL, DEFAULT_VISION_MODEL, "HuggingFaceTB/SmolLM2-135M-Instruct")


def listed_variant(repo: str, provider: str) -> str:
    """The path inside a known repo that suits the provider, or nothing."""
    return "model.safetensors" if repo.lower() in map(str.lower, CONVERTED) else ""
