"""Uploaded pictures, each with a thumbnail that any browser can show."""

import base64
import io
from dataclasses import dataclass, field

from PIL import Image

from engine.core import Picture, open_picture

_THUMBNAIL_SIZE = (480, 320)


@dataclass(frozen=True)
class Attachment:
    picture: Picture
    thumbnail: str = field(repr=False)


def attach(upload: str) -> Attachment:
    picture = open_picture(upload)
    return Attachment(picture, thumbnail_url(picture.decode()))


def thumbnail_url(image: Image.Image) -> str:
    image.thumbnail(_THUMBNAIL_SIZE)
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
