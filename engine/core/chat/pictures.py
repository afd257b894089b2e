"""Opens picture files, and decodes them to the pixels that an image viewer would show."""

import base64
import hashlib
import io
import os
import re
import struct
import warnings
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from engine.core.errors import InputError
from engine.core.parsing.typed_values import byte_size, quote
from engine.core.storage import user_path

MAX_PICTURE_BYTES = 50_000_000
MAX_PICTURE_PIXELS = 80_000_000
_SUFFIXES_BY_FORMAT = {
    "JPEG": (".jpg", ".jpeg", ".jfif"),
    "PNG": (".png",),
    "WEBP": (".webp",),
    "GIF": (".gif",),
    "BMP": (".bmp",),
    "TIFF": (".tif", ".tiff"),
    "AVIF": (".avif",),
    "HEIF": (".heic", ".heif"),
}
_FORMATS = tuple(_SUFFIXES_BY_FORMAT)
PICTURE_SUFFIXES = tuple(suffix for suffixes in _SUFFIXES_BY_FORMAT.values() for suffix in suffixes)

pillow_heif.register_heif_opener()


@dataclass(frozen=True)
class Picture:
    """A picture file's original bytes. `digest` is their SHA-256, and `size` is (width, height) after EXIF rotation."""

    name: str = field(compare=False)
    digest: str
    size: tuple[int, int]
    data: bytes = field(repr=False)

    def decode(self) -> Image.Image:
        return _decode(self.data, self.name)


PictureSource = str | os.PathLike[str] | bytes | Image.Image | Picture


def open_picture(source: PictureSource) -> Picture:
    """Returns `source` as a Picture. It is decoded once now, so a bad file raises InputError here, not mid-chat."""
    if isinstance(source, Picture):
        return source
    name, data = _name_and_bytes(source)
    if len(data) > MAX_PICTURE_BYTES:
        raise InputError(f"{name} is larger than the limit of {byte_size(MAX_PICTURE_BYTES)}. Save a smaller copy.")
    return Picture(name, hashlib.sha256(data).hexdigest(), _decode(data, name).size, data)


def read_data_url(url: str) -> bytes:
    header = re.match(r"data:[^,]{0,200};base64,", url, re.IGNORECASE)
    with suppress(ValueError):
        if header:
            return base64.b64decode(url[header.end() :] + "==")
    raise InputError("A picture's data URL is not valid base64. Encode the file again.")


def _name_and_bytes(source: str | os.PathLike[str] | bytes | Image.Image) -> tuple[str, bytes]:
    if isinstance(source, bytes):
        return "The picture", source
    if isinstance(source, Image.Image):
        buffer = io.BytesIO()
        _normalise(source).save(buffer, "PNG", compress_level=1, icc_profile=None)
        return "The picture", buffer.getvalue()
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"{quote(source)} is not a picture. Give a file's path, its bytes or a Pillow image.")
    path = user_path(source)
    try:
        with path.open("rb") as file:
            return path.name, file.read(MAX_PICTURE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the picture {path}: {error.strerror}. Check the path.") from None


def _decode(data: bytes, name: str) -> Image.Image:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PICTURE_PIXELS:
                raise Image.DecompressionBombError
            return _normalise(image)
    except UnidentifiedImageError:
        formats = "JPEG, PNG, WebP, GIF, BMP, TIFF, AVIF or HEIC"
        raise InputError(f"{name} is not a picture that can be read. Use a {formats} file.") from None
    except Image.DecompressionBombError:
        limit = f"{MAX_PICTURE_PIXELS // 10**6} megapixels"
        raise InputError(f"{name} has more than the limit of {limit}. Save a smaller copy.") from None
    except Exception as error:  # Each decoder raises different errors for a damaged file.
        raise InputError(f"{name} is damaged or incomplete ({error}). Save or copy it again.") from None


def _normalise(image: Image.Image) -> Image.Image:
    """Returns the image in 8-bit sRGB, rotated as its EXIF data says, with transparent areas made white."""
    image.load()
    orientation = 1
    with suppress(SyntaxError, ValueError, TypeError, struct.error):  # Ignore broken EXIF data, as viewers do.
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    profile = image.info.get("icc_profile")
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        image = _to_eight_bits(image)
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode in ("L", "LA", "La") else "RGBA")
        alpha = image.getchannel("A")
    rgb = _to_srgb(image, profile)
    if alpha is not None:
        rgb = Image.composite(rgb, Image.new("RGB", rgb.size, "white"), alpha)
    rgb.info.clear()
    # Pillow rewrites the EXIF data when it rotates, which can fail on the original's, so it gets the orientation alone.
    rgb.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(rgb, in_place=True)
    return rgb


def _to_eight_bits(image: Image.Image) -> Image.Image:
    values = np.nan_to_num(np.asarray(image).astype(np.float32), posinf=0, neginf=0)
    low, high = min(float(values.min()), 0), float(values.max())
    # 32-bit integer and float images declare no range, so use the smallest common range that covers their values.
    white = 65535 if image.mode.startswith("I;16") else next(top for top in (1, 255, 65535, high) if high <= top)
    grey = np.rint((values - low) * (255 / (white - low))).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if image.mode == "LAB":
        return image.convert("RGB")
    opaque = image.convert({"CMYK": "CMYK", "L": "L", "LA": "L"}.get(image.mode, "RGB"))
    if profile:
        with suppress(ImageCms.PyCMSError):  # Ignore a broken colour profile, as viewers do.
            srgb = ImageCms.createProfile("sRGB")
            opaque = ImageCms.profileToProfile(opaque, io.BytesIO(profile), srgb, outputMode="RGB") or opaque
    return opaque if opaque.mode == "RGB" else opaque.convert("RGB")
