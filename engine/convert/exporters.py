"""Suggests other tools' commands for checkpoints that this app cannot convert. The tests run each command."""

import shlex
import subprocess
import sys
from pathlib import Path

# For any other model type, genai's builder loses a sliding window, a soft cap or recurrent state on DirectML.
_FOR_ANY_PROVIDER = ("llama", "mistral", "phi3", "qwen2", "qwen3")
_CPU_ONLY = (
    *("ernie4_5", "gemma", "gemma2", "granite", "hunyuan_v1_dense", "lfm2", "lfm2_moe"),
    *("nemotron", "olmo", "phi", "smollm3"),
)
_TEXT_PART_ONLY = ("gemma4_unified", "lfm2_vl", "mistral3", "qwen2_5_vl", "qwen3_5", "qwen3_5_moe", "qwen3_vl")
BY_BUILDER = (*_FOR_ANY_PROVIDER, *_CPU_ONLY, *_TEXT_PART_ONLY)
# Granite hybrids are left out, because mobius ignores their attention_multiplier.
BY_MOBIUS = ("gemma3", "gemma3_text", "gemma4", "mistral3", "qwen2_5_vl", "qwen3_5", "qwen3_vl")
# The version of transformers with which both tools can read all of these model types.
_TRANSFORMERS = '"transformers==5.12.*"'


def export_advice(model_type: str, source: str, provider: str) -> str:
    """Returns instructions for converting `source`, a folder or Hub id, with onnxruntime-genai's builder or mobius."""
    steps = ""
    if model_type in BY_BUILDER:
        part = "the text part" if model_type in _TEXT_PART_ONLY else "the model"
        title = f"onnxruntime-genai's builder converts {part}"
        steps += _instructions(title, "onnxruntime-genai onnx-ir", _builder_command(model_type, source, provider))
    if model_type in BY_MOBIUS:
        title = "Microsoft's exporter mobius converts the whole model, in float32"
        steps += _instructions(title, "mobius-onnx", _mobius_command(model_type, source))
    if not steps:
        return "Look for an ONNX release of the model."
    return f"Convert the model in a separate Python environment, with a new folder as OUT, then open OUT.{steps}"


def _builder_command(model_type: str, source: str, provider: str) -> list[str]:
    from engine.sources.hub import has_token

    flags = ["-i" if Path(source).is_dir() else "-m", source, "-o", "OUT", "-p", "int4"]
    flags += ["-e", provider if model_type in _FOR_ANY_PROVIDER else "cpu"]
    extra = ["exclude_embeds=false"] if model_type in _TEXT_PART_ONLY else []
    if not has_token():
        extra.append("hf_token=false")
    if extra:
        flags += ["--extra_options", *extra]
    return ["python", "-m", "onnxruntime_genai.models.builder", *flags]


def _mobius_command(model_type: str, source: str) -> list[str]:
    origin = "--config" if Path(source).is_dir() else "--model"
    # mobius's fused CPU attention loses Gemma 3's sliding window and the rotary embedding of the windowed layers.
    target = "default" if model_type.startswith("gemma3") else "cpu"
    flags = [origin, source, "OUT", "--dtype", "f32", "--ep", target, "--runtime", "ort-genai"]
    return ["python", "-m", "mobius", "build", *flags]


def _instructions(title: str, packages: str, command: list[str]) -> str:
    line = subprocess.list2cmdline(command) if sys.platform == "win32" else shlex.join(command)
    return f"\n{title}:\n  pip install {packages} torch {_TRANSFORMERS}\n  {line}"
