"""Pictures as upright RGB arrays, to and from the encoded files that samples hold."""

from base64 import b64encode
from typing import Literal, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from vprim.errors import VprimError

Pixels = NDArray[np.uint8]
"""Height, width and three colour channels."""

# Unfiltered rows of a drawing repeat each other, and so decode four times as fast as with OpenCV's own choice.
_PNG = (cv2.IMWRITE_PNG_COMPRESSION, 2, cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE)

# Pictures here are small and the work is spread over processes; OpenCV's own threads would only contend.
cv2.setNumThreads(1)


def decode(encoded: bytes) -> Pixels:
    """Applies the EXIF orientation, and turns grey, 16-bit and transparent pictures into 8-bit RGB."""
    pixels = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR_RGB) if encoded else None
    if pixels is None:
        raise VprimError("not a picture that can be read")
    return cast(Pixels, pixels)


def encode(pixels: Pixels, kind: Literal["png", "jpg", "bmp"] = "png") -> bytes:
    return cv2.imencode(f".{kind}", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), _PNG if kind == "png" else ())[1].tobytes()


def data_url(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{b64encode(jpeg).decode()}"


def resize(pixels: Pixels, width: int, height: int) -> Pixels:
    if pixels.shape[:2] == (height, width):
        return pixels
    shrinking = width * height < pixels.shape[0] * pixels.shape[1]
    method = cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR
    return cast(Pixels, cv2.resize(pixels, (width, height), interpolation=method))


def shrink(pixels: Pixels, longest_side: int) -> Pixels:
    height, width = pixels.shape[:2]
    scale = min(1, longest_side / max(width, height))
    return resize(pixels, max(1, round(width * scale)), max(1, round(height * scale)))
