"""A picture's size and EXIF orientation, read without decoding its pixels."""

import io
import struct
import warnings
from typing import NamedTuple

from PIL import ExifTags, Image

from vprim.errors import VprimError
from vprim.primitives import PixelBox

MAX_PICTURE_BYTES = 100 * 2**20
MAX_PICTURE_PIXELS = 100_000_000
_SEGMENT = struct.Struct(">HHxHH")
"""A JPEG segment's mark and length, and if it is a frame, its height and width."""
_JPEG_FRAMES = (0xFFC0, 0xFFC1, 0xFFC2)
_JPEG_TABLES = (0xFFC4, 0xFFDB, 0xFFDD, 0xFFFE)

Size = tuple[float, float]


class Header(NamedTuple):
    stored: tuple[int, int]
    """Width and height before the orientation is applied."""
    orientation: int = 1

    @property
    def upright(self) -> tuple[int, int]:
        width, height = self.stored
        return (height, width) if self.orientation >= 5 else (width, height)

    def turn_upright(self, box: PixelBox) -> PixelBox:
        """Where a box on the stored pixels lies in the upright picture."""
        left, top, right, bottom = (box[1], box[0], box[3], box[2]) if self.orientation >= 5 else box
        width, height = self.upright
        if self.orientation in (2, 3, 6, 7):
            left, right = width - right, width - left
        if self.orientation in (3, 4, 7, 8):
            top, bottom = height - bottom, height - top
        return left, top, right, bottom


def too_large(name: str) -> VprimError:
    return VprimError(
        f"{name} is larger than the limit for a picture ({MAX_PICTURE_PIXELS // 10**6} megapixels, "
        f"{MAX_PICTURE_BYTES // 2**20} MiB). Shrink it with its labels, or move it out of the source."
    )


def _orientation(block: bytes) -> int:
    # Not `image.getexif()`: it decodes PNG files, and it obeys XMP tags, which `data.images.decode` does not.
    exif = Image.Exif()
    try:
        with warnings.catch_warnings(action="ignore"):
            exif.load(block)
            orientation = exif.get(ExifTags.Base.Orientation)
    except (SyntaxError, struct.error):
        return 1
    return int(orientation) if orientation and orientation in range(1, 9) else 1


def _plain_jpeg_header(encoded: bytes) -> Header | None:
    """Steps over a JPEG's segments to its frame. For the commonest files, that saves Pillow's much slower opening."""
    at, orientation = 2, None
    last = len(encoded) - _SEGMENT.size if encoded.startswith(b"\xff\xd8") else 0
    while at <= last:
        mark, length, height, width = _SEGMENT.unpack_from(encoded, at)
        if mark in _JPEG_FRAMES and width and height:
            return Header((width, height), orientation or 1)
        if mark not in _JPEG_TABLES and not 0xFFE0 <= mark <= 0xFFEF:
            break
        if mark == 0xFFE1 and encoded.startswith(b"Exif\0\0", at + 4):
            orientation = orientation or _orientation(encoded[at + 4 : at + 2 + length])
        at += 2 + length
    return None


def _any_header(encoded: bytes, name: str) -> Header | None:
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(io.BytesIO(encoded), formats=("JPEG", "PNG", "WEBP", "BMP", "TIFF")) as image,
        ):
            return Header(image.size, _orientation(image.info.get("exif", b"")))
    except Image.DecompressionBombError:
        raise too_large(name) from None
    except (OSError, ValueError):
        return None


def read_header(encoded: bytes, name: str) -> Header | None:
    """None if it is not a picture. A picture past the limit is an error."""
    header = _plain_jpeg_header(encoded) or _any_header(encoded, name)
    if header and header.stored[0] * header.stored[1] > MAX_PICTURE_PIXELS:
        raise too_large(name)
    return header
