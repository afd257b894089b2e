"""Writes docs/options.md from the declarations."""

import json

from engine.core.options.table import MAX_TOKENS, OPTIONS
from run import ROOT

PAGE = ROOT / "docs" / "options.md"
_HEAD = """# Options

<!-- Written by `python -m tests.support.options_page`. -->

These names work in presets, in `--set`, in `GeneratorParams` and in the HTTP API. The defaults are the lowest of the
[four layers](presets.md). An option marked genai has the same name and meaning in onnxruntime-genai's `search` block.
"""


def options_page():
    """Returns the text that docs/options.md should have."""
    lines, group = [_HEAD.rstrip()], None
    for name, option in OPTIONS.items():
        if option.group != group:
            group = option.group
            lines += ["", f"## {group}", "", "| Option | Default | Range | genai | Meaning |", "|---|---|---|---|---|"]
        low, high = option.valid or (None, None)
        valid = "" if low is None else f"from {low}" if high >= MAX_TOKENS else f"{low} to {high}"
        in_genai = "yes" if option.in_genai else ""
        lines.append(f"| `{name}` | `{json.dumps(option.default)}` | {valid} | {in_genai} | {option.help} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(options_page(), encoding="utf-8")
