"""The labelled pictures of an imported source, as review and balance read them."""

from contextlib import suppress
from hashlib import sha256

from vprim.data.images import Pixels, decode
from vprim.data.sample import Labels, Sample
from vprim.errors import VprimError


def labels_of(sample: Sample) -> Labels:
    if not isinstance(sample.truth, Labels):
        raise VprimError(f"{sample.id} is not a labelled picture. Give the output of the crawl stage.")
    return sample.truth


def pixels_of(sample: Sample) -> Pixels | None:
    """None for a damaged picture: importing reads only headers, so this is where one shows."""
    labels = labels_of(sample)
    with suppress(VprimError):
        pixels = decode(sample.images[0])
        if pixels.shape[:2] == (labels.height, labels.width):
            return pixels
    return None


def digest_of(sample: Sample) -> bytes:
    return sha256(sample.images[0]).digest()


def lot(digest: bytes, seed: int, purpose: str) -> bytes:
    """A picture's place in a seeded shuffle, which neither its name nor the other pictures change."""
    return sha256(f"{seed}/{purpose}/".encode() + digest).digest()
