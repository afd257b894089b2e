"""Loads the pictures of a case, which a row gives as file names or data URLs."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from engine.core.chat.pictures import Picture, open_picture, read_data_url
from engine.core.errors import InputError
from engine.experiments.cases.table import column_key

_PICTURE_COLUMNS = ("image", "images", "picture", "pictures", "photo", "imagepath", "imagefile")
FindPicture = Callable[[str], Picture]
"""Returns the picture with the file name that a row gives. Raises InputError if that picture is not available."""


def no_pictures(name: str) -> Picture:
    raise InputError(f"the picture {name} was not supplied with the cases")


def pictures_in(cells: Mapping[str, Any], find: FindPicture, warnings: list[str]) -> list[Picture]:
    """Returns the pictures in a row's picture columns. An unreadable picture is skipped, with a warning."""
    pictures = []
    for value in (value for name, value in cells.items() if column_key(name) in _PICTURE_COLUMNS and value):
        for source in value if isinstance(value, list) else re.split(r"\s*[|\n]\s*", str(value).strip()):
            try:
                pictures.append(picture_at(source, find))
            except InputError:
                warnings.append("a picture cannot be found or read, so the row is sent without it")
    return pictures


def picture_at(source: object, find: FindPicture) -> Picture:
    source = source.get("url") if isinstance(source, Mapping) else source
    if not isinstance(source, str) or re.match(r"https?:", source):
        raise InputError("a picture must be a file name or a data URL, since pictures are never downloaded")
    return open_picture(read_data_url(source)) if source.startswith("data:") else find(source)
