"""Finds pictures that are copies of one another, even after resizing, recompression or a change of brightness.

A short perceptual hash (the lowest DCT terms, left as numbers) finds each picture's nearest few in a k-d tree, and
thumbnails then decide. A hash alone would merge everything that one fixed camera takes, such as chess positions.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from vprim.data.images import Pixels

_THUMBNAIL_SIDE = 32
_HASH_SIDE = 4
_NEIGHBOURS = 8
# The search may return neighbours up to 1 + _SLACK times too far, which keeps it from visiting the whole tree.
_SLACK = 2


@dataclass(frozen=True, slots=True)
class Fingerprint:
    thumbnail: NDArray[np.uint8]
    hash: NDArray[np.float32]

    @classmethod
    def of(cls, pixels: Pixels) -> "Fingerprint":
        small = cv2.resize(pixels, (_THUMBNAIL_SIDE,) * 2, interpolation=cv2.INTER_AREA)
        # JPEG smears colour more than brightness; in YCrCb that smear weighs less than in RGB.
        thumbnail = np.asarray(cv2.cvtColor(small, cv2.COLOR_RGB2YCrCb), np.uint8)
        terms = cv2.dct(thumbnail[..., 0].astype(np.float32))[:_HASH_SIDE, :_HASH_SIDE]
        # The first term is the brightness.
        return cls(thumbnail, np.asarray(terms.ravel()[1:] / _THUMBNAIL_SIDE, np.float32))

    def distance(self, other: "Fingerprint") -> float:
        """The largest difference anywhere in the thumbnails, in levels of 255, apart from overall brightness."""
        difference = self.thumbnail.astype(np.float32) - other.thumbnail
        difference[..., 0] -= difference[..., 0].mean()
        return float(np.abs(difference).max())


def _nearest(prints: Sequence[Fingerprint], among: Sequence[Fingerprint], tolerance: float) -> list[list[int]]:
    """Candidates only. Hashes are never further apart than their thumbnails, so the bound loses no match."""
    from scipy.spatial import KDTree

    if not prints or not among:
        return [[] for _ in prints]
    _, rows = KDTree([one.hash for one in among]).query(
        [one.hash for one in prints], k=_NEIGHBOURS, eps=_SLACK, distance_upper_bound=(1 + _SLACK) * tolerance + 1e-3
    )
    return [[index for index in row if index < len(among)] for row in rows.tolist()]


def find_copies(prints: Sequence[Fingerprint], originals: Sequence[Fingerprint], tolerance: float) -> dict[int, int]:
    """For each of `prints` that copies one of `originals`, which."""
    copies = {}
    for index, candidates in enumerate(_nearest(prints, originals, tolerance)):
        for other in candidates:
            if prints[index].distance(originals[other]) <= tolerance:
                copies[index] = other
                break
    return copies


def find_repeats(prints: Sequence[Fingerprint], tolerance: float) -> dict[int, int]:
    """For each picture that copies an earlier one, which."""
    repeats: dict[int, int] = {}
    # A k-d tree cannot divide equal points, so they go first.
    first: dict[bytes, int] = {}
    for index, one in enumerate(prints):
        if (earlier := first.setdefault(one.thumbnail.tobytes(), index)) != index:
            repeats[index] = earlier
    # A group larger than the search's reach shrinks with each round.
    while True:
        left = [index for index in range(len(prints)) if index not in repeats]
        remaining = [prints[index] for index in left]
        for index, candidates in zip(left, _nearest(remaining, remaining, tolerance), strict=True):
            for other in candidates:
                early, late = sorted((index, left[other]))
                undecided = early != late and early not in repeats and late not in repeats
                if undecided and prints[early].distance(prints[late]) <= tolerance:
                    repeats[late] = early
        if len(repeats) + len(left) == len(prints):
            return repeats
