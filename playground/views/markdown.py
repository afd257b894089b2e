"""A reply's Markdown as HTML in which everything else stays text."""

import re
from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token

_LAYOUT_BREAK = re.compile(r"\n(?=</?(?:p|ul|ol|li|h\d|pre|blockquote|hr|table|thead|tbody|tr|th|td)\b|\Z)")


def _open_link(renderer: RendererHTML, tokens: Sequence[Token], index: int, options: Any, env: Any) -> str:
    tokens[index].attrs.update(target="_blank", rel="noopener noreferrer")
    return renderer.renderToken(tokens, index, options, env)


def render_markdown(text: str) -> str:
    parser = MarkdownIt("commonmark", {"html": False}).enable("table")
    # Images would fetch from elsewhere, and the others make characters or indentation of the reply vanish.
    parser.disable(["image", "entity", "escape", "reference", "autolink", "lheading", "newline"])
    parser.add_render_rule("link_open", _open_link)
    # Line breaks are shown as they are, so those that only lay out the HTML must go.
    return _LAYOUT_BREAK.sub("", parser.render(text))
