"""Photographs as upright RGB pixels, whatever their mode and orientation."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import msgspec
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ctxdask import files
from ctxdask.arrays import Bools, Pixels
from ctxdask.errors import InputError
from ctxdask.formats import limits

# HEIC is listed so that it is reported as unreadable, rather than passed over.
SUFFIXES = tuple(f".{name}" for name in "jpg jpeg jfif png bmp tif tiff webp gif avif ppm pgm heic".split())  # noqa: SIM905

# Naming the decoders keeps out those that start other programs, as EPS does.
_DECODERS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "AVIF", "PPM")
_QUARTER_TURNS = (5, 6, 7, 8)


class _Embedded(msgspec.Struct, rename="camel"):
    image_data: str


def without_suffix(file_name: str) -> str:
    stem, dot, suffix = file_name.rpartition(".")
    return stem if dot + suffix.lower() in SUFFIXES and stem.rstrip(".")[-1:] not in "/" else file_name


def photograph_bytes(location: str) -> bytes:
    """The encoded picture. A labelme JSON file stands for the picture inside it."""
    if files.suffix(location) != ".json":
        return files.read(location)
    return base64.b64decode(files.parse_json(files.read(location), _Embedded).image_data)


@contextmanager
def _opened(source: str | bytes, decode: bool = True) -> Iterator[Image.Image]:
    with files.naming(source if isinstance(source, str) else "embedded picture"):
        if isinstance(source, str) and files.suffix(source) == ".json":
            source = photograph_bytes(source)
        with io.BytesIO(source) if isinstance(source, bytes) else files.open_file(source) as stream:
            try:
                image: Image.Image = Image.open(stream, formats=_DECODERS)
            except Image.DecompressionBombError as error:
                if decode:
                    raise InputError(
                        f"over the limit of {limits.PIXELS_AN_IMAGE:,} pixels an image"
                    ) from error
                image = _header(stream)
            except UnidentifiedImageError as error:
                raise InputError(f"damaged, or not a picture in one of {', '.join(_DECODERS)}") from error
            (limits.check_size if decode else limits.check_frame)(*image.size)
            yield image


def _header(stream: IO[bytes]) -> Image.Image:
    """`Image.open` refuses a large picture even for its size, and its limit is the whole program's."""
    stream.seek(0)
    start = stream.read(16)
    stream.seek(0)
    plugins = (Image.OPEN[name] for name in _DECODERS if name in Image.OPEN)
    return next(factory(stream, "") for factory, accepts in plugins if accepts and accepts(start) is True)


def photograph_size(location: str) -> tuple[int, int]:
    """The upright (width, height), from the header alone."""
    with _opened(location, decode=False) as image:
        # Pillow turns a TIFF's size by itself, and decodes a whole PNG to look for late EXIF data.
        tagged = image.format != "TIFF" and not image.info.keys().isdisjoint(("exif", "xmp"))
        turned = tagged and image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
        return (image.height, image.width) if turned else image.size


def load_photograph(location: files.Location, size: tuple[int, int] | None = None) -> Pixels:
    """A photograph as upright RGB pixels, of shape (height, width, 3).

    Args:
        location: A path or an fsspec URL.
        size: The (width, height) that its annotations assume. A scaled copy is resized to it.
    """
    location = files.absolute(location)
    with _opened(location) as image:
        upright = _as_rgb(ImageOps.exif_transpose(image))
        if size is not None and upright.size != tuple(size):
            width, height = size
            if abs(upright.width * height / (upright.height * width) - 1) > 0.02:
                raise InputError(
                    f"the upright picture is {upright.width} x {upright.height}, "
                    f"but its annotations are for {width} x {height}; is its EXIF rotation right?"
                )
            upright = upright.resize((width, height), Image.Resampling.BILINEAR)
        return np.array(upright)


def thumbnail(location: str, side: int) -> Pixels:
    """An upright grey square. A JPEG is decoded at a fraction of its size, which is far quicker."""
    with _opened(location) as image:
        image.draft("L", (side, side))
        ImageOps.exif_transpose(image, in_place=True)
        grey = image if image.mode == "L" else _as_rgb(image).convert("L")
        return np.asarray(grey.resize((side, side), Image.Resampling.BOX))


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion clips deep pixels to white.
        values = np.nan_to_num(np.asarray(image, np.float32))
        white = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        image = Image.fromarray(np.clip(np.rint(values * (255 / white)), 0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def load_mask(source: str | bytes) -> Bools:
    """A mask saved as a picture: what is neither black nor transparent."""
    with _opened(source) as image:
        pixels = np.asarray(image.convert("RGBA"))
    marked: Bools = pixels[..., :3].any(axis=-1) & (pixels[..., 3] > 0)
    return marked
