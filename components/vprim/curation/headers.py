"""A picture's size and EXIF orientation, read without decoding its pixels."""

import warnings
from dataclasses import dataclass
from pathlib import Path

from PIL import ExifTags, Image

from vprim.errors import VprimError
from vprim.primitives import PixelBox

MAX_PICTURE_BYTES = 100 * 2**20
MAX_PICTURE_PIXELS = 100_000_000

Size = tuple[float, float]


@dataclass(frozen=True)
class Header:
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


def _header_of(image: Image.Image) -> Header:
    # Not `image.getexif()`: it decodes PNG files, and it obeys XMP tags, which `data.images.decode` does not.
    exif = Image.Exif()
    try:
        exif.load(image.info.get("exif", b""))
    except SyntaxError:
        return Header(image.size)
    orientation = exif.get(ExifTags.Base.Orientation)
    return Header(image.size, int(orientation) if orientation and orientation in range(1, 9) else 1)


def read_header(path: Path) -> Header | None:
    """None if the file is not a picture. A picture past the limits is an error."""
    too_large = VprimError(
        f"{path} is larger than the limit for a picture ({MAX_PICTURE_PIXELS // 10**6} megapixels, "
        f"{MAX_PICTURE_BYTES // 2**20} MiB). Shrink it with its labels, or move it out of the source."
    )
    if path.stat().st_size > MAX_PICTURE_BYTES:
        raise too_large
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(path, formats=("JPEG", "PNG", "WEBP", "BMP", "TIFF")) as image,
        ):
            if image.width * image.height > MAX_PICTURE_PIXELS:
                raise too_large
            return _header_of(image)
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError):
        return None
