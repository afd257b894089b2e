"""The panel above the message box: what the model will make of the attached pictures."""

from collections.abc import Sequence
from html import escape

from engine import GeneratorParams
from engine.sources import DEFAULT_VISION_MODEL, ModelFolder, VisionFamily
from playground.attachments import Attachment, thumbnail_url
from playground.views.parts import button, notice
from playground.wording import count


def draft_panel(
    attachments: Sequence[Attachment], folder: ModelFolder | None, params: GeneratorParams, *, offer_vision: bool
) -> str:
    if offer_vision:
        name = DEFAULT_VISION_MODEL.split("/")[1]
        problem = f"{folder.name} cannot see pictures." if folder else "Pictures need a vision model."
        return notice(
            f"{problem} {name} can; it is a 520 MB download the first time. Your message and chat are kept.",
            "offer",
            button(f"Switch to {name}", "switch-to-vision", kind="primary"),
        )
    family = folder.vision_family() if folder and attachments else None
    if family is None:
        return ""
    return f'<div class="pg-previews">{"".join(_preview(item, family, params) for item in attachments)}</div>'


def _preview(attachment: Attachment, family: VisionFamily, params: GeneratorParams) -> str:
    picture = attachment.picture
    tiling = family.tiling(picture.size, params)
    seen = thumbnail_url(family.canvas(picture.decode(), tiling))
    grid = f"--rows:{tiling.rows};--columns:{tiling.columns}"
    return (
        f'<figure><div class="pg-tiles" style="{grid}"><img src="{seen}" alt="What the model will see"></div>'
        f"<figcaption><strong>{escape(picture.name)}</strong><span>{picture.size[0]} × {picture.size[1]} pixels</span>"
        f"<span>{count(tiling.rows * tiling.columns, 'tile')}, {count(tiling.tokens, 'token')}</span>"
        "</figcaption></figure>"
    )
