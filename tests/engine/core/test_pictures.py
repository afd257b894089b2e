"""The pixels that reach the model are those that a person sees."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

from engine import GeneratorParams, InputError
from engine.core.chat import pictures as picture_module
from engine.core.chat.pictures import open_picture
from engine.families.phi3v import Phi3Vision


def saved(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def seen(data):
    return np.asarray(open_picture(data).decode()).astype(int)


def flag():
    """Red along the top and green down the left of a blue field."""
    image = Image.new("RGB", (96, 64), "blue")
    image.paste("red", (0, 0, 96, 16))
    image.paste("lime", (0, 16, 32, 64))
    return image


def assert_is_flag(pixels):
    assert pixels.shape == (64, 96, 3)
    assert np.abs(pixels[[6, 40, 40], [48, 12, 70]] - 255 * np.eye(3)).max() < 24


def png(width, height, depth, colour_type, rows, **chunks):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0))
    extra = b"".join(chunk(kind.encode(), data) for kind, data in chunks.items())
    return b"\x89PNG\r\n\x1a\n" + header + extra + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("name", ["photo.jpg", "photo.heic", "photo.heif", "photo"])
def test_formats_are_recognised_by_content(tmp_path, kind, name):
    (tmp_path / name).write_bytes(saved(flag(), kind))
    assert_is_flag(seen(tmp_path / name))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_turned_upright_once(kind, orientation):
    # Stored as a camera would: turned by the inverse of what the tag asks for.
    upright, exif = flag(), Image.Exif()
    upright.getexif()[274] = {6: 8, 8: 6}.get(orientation, orientation)
    stored = Image.fromarray(np.asarray(ImageOps.exif_transpose(upright)))
    exif[274] = orientation
    data = saved(stored, kind, exif=exif.tobytes())
    assert open_picture(data).size == (96, 64)
    assert_is_flag(seen(data))
    assert_is_flag(seen(Image.open(io.BytesIO(data))))


def ink_on_nothing(mode):
    """Left half black ink, right half transparent black."""
    if mode == "P":
        image = Image.fromarray(np.array([[0, 1]], np.uint8), "P")
        image.putpalette([0, 0, 0, 0, 0, 0])
        return image, {"transparency": 1}
    if mode in ("RGB", "L", "I;16"):
        values = {"RGB": [[[1, 1, 1], [0, 0, 0]]]}.get(mode, [[1, 0]])
        image = Image.fromarray(np.array(values, np.uint16 if mode == "I;16" else np.uint8))
        return image, {"transparency": (0, 0, 0) if mode == "RGB" else 0}
    return Image.fromarray(np.array([[[0, 0, 0, 255], [0, 0, 0, 0]]], np.uint8)).convert(mode), {}


@pytest.mark.parametrize(
    ("mode", "kind"),
    [*((mode, "PNG") for mode in ("RGBA", "LA", "P", "RGB", "L", "I;16")), ("P", "GIF"), ("RGBA", "TIFF")],
)
def test_transparency_is_flattened_onto_white(mode, kind):
    image, options = ink_on_nothing(mode)
    assert np.abs(seen(saved(image, kind, **options))[0] - [[0], [255]]).max() <= 1


@pytest.mark.parametrize(
    ("dtype", "top", "kind"),
    [("<u2", 65535, "PNG"), ("<u2", 65535, "TIFF"), (">u2", 65535, "TIFF"), ("i4", 65535, "TIFF"), ("f4", 1, "TIFF")],
)
def test_deep_grey_becomes_a_smooth_ramp(dtype, top, kind):
    ramp = Image.fromarray(np.linspace(0, top, 256).round(6).astype(dtype)[None])
    assert np.abs(seen(saved(ramp, kind))[0, :, 0] - np.arange(256)).max() <= 1


def test_sixteen_bit_colour():
    assert seen(png(1, 1, 16, 2, b"\0" + struct.pack(">3H", 65535, 32896, 0))).tolist() == [[[255, 128, 0]]]


@pytest.mark.parametrize(("mode", "kind"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("YCbCr", "JPEG"), ("LAB", "TIFF")])
def test_other_colour_modes(mode, kind):
    assert_is_flag(
        seen(saved(flag().convert(mode), kind, quality=95) if kind == "JPEG" else saved(flag().convert(mode), kind))
    )


def test_an_embedded_profile_is_applied_and_a_broken_one_ignored():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    stored = Image.fromarray(np.asarray(flag())[..., ::-1])
    assert_is_flag(seen(saved(stored, "PNG", icc_profile=swapped)))
    assert_is_flag(seen(saved(flag(), "PNG", icc_profile=b"nonsense")))


@pytest.mark.parametrize("kind", ["GIF", "WEBP", "TIFF", "MPO"])
def test_the_first_frame_is_taken(kind):
    assert_is_flag(seen(saved(flag(), kind, save_all=True, append_images=[Image.new("RGB", (96, 64))])))


def test_broken_exif_costs_nothing():
    assert_is_flag(seen(saved(flag(), "PNG", exif=b"Exif\0\0not a header")))


def test_a_large_photo_is_scaled_down():
    picture, family = open_picture(saved(Image.new("RGB", (6000, 4000), "red"), "JPEG")), Phi3Vision(None)
    tiling = family.tiling(picture.size, GeneratorParams())
    assert (tiling.tokens, family.canvas(picture.decode(), tiling).size) == (757, (672, 672))


@pytest.mark.parametrize("side", [9500, 20000])
def test_too_many_pixels_are_refused_from_the_header_alone(side):
    with pytest.raises(InputError, match="limit of 80 megapixels"):
        open_picture(png(side, side, 8, 2, b"no pixels to decode"))


def test_too_many_bytes_are_refused(tmp_path):
    with (tmp_path / "huge.png").open("wb") as file:
        file.truncate(picture_module.MAX_PICTURE_BYTES + 1)
    with pytest.raises(InputError, match=r"huge\.png is larger than the limit of 50 MB"):
        open_picture(tmp_path / "huge.png")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not a picture"),
        (b"<svg xmlns='http://www.w3.org/2000/svg'/>", "not a picture"),
        (saved(flag(), "EPS"), "not a picture"),
        (saved(flag(), "JPEG")[:-200], "damaged or incomplete"),
    ],
    ids=["empty", "svg", "eps", "cut"],
)
def test_what_is_no_picture_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        open_picture(data)
