"""The pictures that a row names or holds."""

import base64
import re
from collections.abc import Callable, Mapping
from typing import Any

from engine.core.chat.pictures import Picture, open_picture, read_data_url
from engine.core.errors import InputError
from engine.experiments.cases.table import heading

_COLUMNS = ("image", "images", "picture", "pictures", "photo", "imagepath", "imagefile")
FindPicture = Callable[[str], Picture]
"""By the name that a row gives it. Raises InputError."""


def no_pictures(name: str) -> Picture:
    raise InputError(f"the picture {name} was not given")


def pictures_in(cells: Mapping[str, Any], find: FindPicture, remarks: list[str]) -> list[Picture]:
    pictures = []
    for value in (value for name, value in cells.items() if heading(name) in _COLUMNS and value):
        for source in value if isinstance(value, list) else re.split(r"\s*[|\n]\s*", str(value).strip()):
            try:
                pictures.append(picture_at(source, find))
            except InputError:
                remarks.append("a picture that it names cannot be found or read, so the row is sent without that")
    return pictures


def picture_at(source: object, find: FindPicture) -> Picture:
    source = source.get("url") if isinstance(source, Mapping) else source
    if not isinstance(source, str) or re.match(r"https?:", source):
        raise InputError("a picture is neither a file's name nor a data URL, and nothing is fetched")
    return open_picture(read_data_url(source)) if source.startswith("data:") else find(source)


def as_data_url(picture: Picture) -> str:
    return f"data:application/octet-stream;base64,{base64.b64encode(picture.data).decode()}"
