"""Loads the pictures of a case, which a row gives as file names or data URLs."""

import io
import re
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

from PIL import Image

from engine.core.chat.messages import MAX_MESSAGE_PICTURES
from engine.core.chat.pictures import PICTURE_SUFFIXES, Picture, open_picture, read_data_url
from engine.core.errors import InputError
from engine.core.parsing.typed_values import quote
from engine.evaluation.cases import limits
from engine.evaluation.cases.table import column_key

_PICTURE_COLUMNS = ("image", "images", "picture", "pictures", "photo", "imagepath", "imagefile")
_MAX_NAME_CHARACTERS = 4096
_PLACEHOLDER = Picture("", "", (0, 0), b"")
FindPicture = Callable[[str], Path]
"""Returns the path of the picture that a row names. Raises PictureError, with a remedy, if there is none."""
LoadPicture = Callable[[str], Picture]
"""Returns the picture for a file name or a data URL."""


class PictureError(InputError):
    """A picture that a row names is missing or cannot be read."""


def no_pictures(name: str) -> Path:
    raise PictureError(f"the picture {quote(name)} was not supplied. Give it as a data URL.")


def existing_picture(name: str, path: Path) -> Path:
    with suppress(OSError, ValueError):
        if path.is_file():
            return path
    raise PictureError(f"the picture {quote(name)} is not at {path}. Put it there, or correct its name.")


class PictureLoader:
    """Loads the pictures of one set of cases, each only once. All are measured first, to refuse too many cheaply."""

    def __init__(self, find: FindPicture) -> None:
        self._find = find
        self._count = self._bytes = self._pixels = 0
        self._sizes: dict[str, int] = {}
        self._loaded: dict[str, Picture] = {}

    def measure(self, source: str) -> Picture:
        """Adds a picture to the totals without decoding it, and returns a placeholder. Each use of it is counted."""
        if source not in self._sizes:
            file = self._file(source)
            self._sizes[source] = len(file) if isinstance(file, bytes) else file.stat().st_size
            # `load` reports a picture that cannot be opened.
            with suppress(Exception), warnings.catch_warnings(action="ignore"):
                formats = [*{Image.registered_extensions().get(suffix, "PNG") for suffix in PICTURE_SUFFIXES}]
                with Image.open(io.BytesIO(file) if isinstance(file, bytes) else file, formats=formats) as image:
                    self._pixels += image.width * image.height
        self._count, self._bytes = self._count + 1, self._bytes + self._sizes[source]
        return _PLACEHOLDER

    def require_within_limits(self, source: str) -> None:
        remedy = "Use fewer or smaller pictures."
        limits.require_at_most(self._count, limits.MAX_PICTURES, source, "pictures", "Use fewer.")
        if self._bytes > limits.MAX_PICTURES_BYTES:
            raise limits.over_limit(source, limits.MAX_PICTURES_BYTES // 10**6, "MB of pictures", remedy)
        if self._pixels > limits.MAX_PICTURES_MEGAPIXELS * 10**6:
            raise limits.over_limit(source, limits.MAX_PICTURES_MEGAPIXELS, "megapixels of pictures", remedy)

    def load(self, source: str) -> Picture:
        if source not in self._loaded:
            file = self._file(source)
            try:
                picture = open_picture(file)
            except InputError as error:
                raise PictureError(f"the picture {quote(source)} cannot be used. {error}") from None
            name = picture.name if isinstance(file, bytes) else PureWindowsPath(source).name
            self._loaded[source] = replace(picture, name=name)
        return self._loaded[source]

    def _file(self, source: str) -> bytes | Path:
        if source.startswith("data:"):
            return read_data_url(source)
        if len(source) > _MAX_NAME_CHARACTERS:
            raise PictureError(f"{quote(source)} is not a picture. Give a file's name or a data URL.")
        return self._find(source)


def picture_columns(cells: Mapping[str, Any]) -> list[str]:
    """Returns the names of a row's picture columns that are filled."""
    names = (name for name in cells if column_key(name) in _PICTURE_COLUMNS)
    return [name for name in names if cells[name] and not (isinstance(cells[name], str) and cells[name].isspace())]


def pictures_in(cells: Mapping[str, Any], load: LoadPicture) -> list[Picture]:
    """Returns the pictures in a row's picture columns. Raises PictureError if one is missing or cannot be read."""
    pictures: list[Picture] = []
    for name in picture_columns(cells):
        value = cells[name]
        if isinstance(value, str):
            value = [part for found in value.replace("\n", "|").split("|", 100) if (part := found.strip())]
        sources = value if isinstance(value, list) else [value]
        limits.require_at_most(len(pictures) + len(sources), MAX_MESSAGE_PICTURES, "the row", "pictures", "Use fewer.")
        try:
            pictures += [picture_at(source, load) for source in sources]
        except InputError as error:
            remedy = f"If the model should not get pictures from the column {quote(name)}, rename that column."
            raise PictureError(f"{error} {remedy}") from None
    return pictures


def picture_at(source: object, load: LoadPicture) -> Picture:
    source = source.get("url", source) if isinstance(source, Mapping) else source
    if not isinstance(source, str):
        raise PictureError(f"{quote(source)} is not a picture. Give a file's name or a data URL.")
    if re.match(r"https?:", source, re.IGNORECASE):
        raise PictureError(f"the picture {quote(source)} is never downloaded. Save it, and give its file's name.")
    return load(source)
