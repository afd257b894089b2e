"""Converts the TeX formulas in a reply to MathML, which browsers typeset without any script."""

import re
from functools import lru_cache
from html import unescape
from xml.etree.ElementTree import Element, tostring

from latex2mathml.converter import convert_to_element
from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_block.table import getLine
from markdown_it.rules_inline import StateInline

_MAX_TEX_LENGTH, _MAX_TEX_LINES = 2000, 60
# A formula in single dollars has no space just inside them and no word just outside them, so "$4 to $9" is not one.
_INLINE = re.compile(
    r"\$\$(?P<display>[^$]+)\$\$|\\\[(?P<bracketed>[^`]+?)\\\]|\\\((?P<round>[^`]+?)\\\)"
    r"|(?<![\w$\\])\$(?P<dollars>[^\s$`](?:[^$\n`]*[^\s$\\`])?)\$(?![\w${(])"
)
_PRICE = re.compile(r"\d[\d.,]*\s*(?:(?:[a-zA-Z]{2,}|[-–/,;])(?:\s|$)[^\\^_=]*|[-–/,;]\s*\d[\d.,]*\s*|/[a-z]{2,}.*)")
_CLOSERS = {"$$": "$$", "\\[": "\\]"}
_ALLOWED_TAGS = re.compile(
    r"m(ath|i|n|o|text|space|row|frac|sqrt|root|style|padded|phantom|sub|sup|subsup|under|over|underover|table|tr|td"
    r"|enclose|multiscripts|prescripts)"
)
_ALLOWED_ATTRIBUTES = (
    *("display", "displaystyle", "mathvariant", "stretchy", "fence", "form", "accent", "movablelimits"),
    *("linethickness", "columnalign", "scriptlevel", "lspace", "rspace"),
)


def add_maths(parser: MarkdownIt) -> None:
    """Adds rules for TeX formulas to a Markdown parser. They emit tokens of type `maths` whose content is MathML."""
    parser.inline.ruler.before("backticks", "maths", _parse_inline)
    parser.block.ruler.before("fence", "maths", _parse_block, {"alt": ["paragraph", "list", "blockquote"]})


@lru_cache(maxsize=1024)
def typeset(tex: str, *, is_block: bool) -> str | None:
    """Returns a TeX formula as MathML, or None if any part of the formula cannot be converted."""
    if len(tex) > _MAX_TEX_LENGTH or not tex.strip() or re.search(r"(?<!\\)%", tex):
        return None
    try:
        maths = convert_to_element(tex, display="block" if is_block else "inline")
    except Exception:  # latex2mathml raises many exception types that share no base class.
        return None
    return tostring(maths, "unicode", method="html") if all(map(_sanitise, maths.iter())) else None


def _sanitise(element: Element) -> bool:
    """Drops attributes that could add styles or links. Returns False for an unknown tag or unconverted TeX command."""
    element.attrib = {name: value for name, value in element.attrib.items() if name in _ALLOWED_ATTRIBUTES}
    element.text = element.text and re.sub(r"&#x[0-9A-Fa-f]+;", lambda found: unescape(found[0]), element.text)
    return bool(_ALLOWED_TAGS.fullmatch(element.tag)) and not re.match(r"\\[a-zA-Z]", element.text or "")


def _parse_inline(state: StateInline, silent: bool) -> bool:
    found = _INLINE.match(state.src, state.pos, min(state.posMax, state.pos + _MAX_TEX_LENGTH))
    if not found or not found.lastgroup or (found["dollars"] and _PRICE.fullmatch(found["dollars"])):
        return False
    if not (maths := typeset(found[found.lastgroup], is_block=found.lastgroup in ("display", "bracketed"))):
        return False
    if not silent:
        state.push("maths", "", 0).content = maths
    state.pos = found.end()
    return True


def _parse_block(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    """Parses a multi-line formula as one block, so that its lines are not mistaken for list items or headings."""
    if not (closer := _CLOSERS.get(getLine(state, first).rstrip())):
        return False
    lines = [getLine(state, number).rstrip() for number in range(first, min(end, first + _MAX_TEX_LINES))]
    last = next((at for at in range(1, len(lines)) if lines[at] == closer), None)
    if last is None or not (maths := typeset("\n".join(lines[1:last]), is_block=True)):
        return False
    if not silent:
        state.line = first + last + 1
        token = state.push("maths", "", 0)
        token.content, token.map = maths, [first, state.line]
    return True
