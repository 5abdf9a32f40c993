"""Step II by rules. Objects can be found without a model only where they lie apart on a plain background."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from vprim.data.images import Pixels
from vprim.judges.review import Check, Evidence, LabelledPicture
from vprim.primitives import PixelBox, area, iou

MEGA_BOX = 0.9
MAX_MISSING = 0.5
MAX_MISPLACED = 0.3
_ENCLOSED = 0.75
"""A box must hold this share of its object's extent; it may be looser."""
_FLAT, _DISTINCT = 6, 40
"""Colour distances from the background: up to the first is background, and past the second is an object."""
_MIN_BACKGROUND, _MAX_IN_BETWEEN = 0.5, 0.08
_SPECK = 16


@dataclass(frozen=True)
class _Blob:
    box: PixelBox
    colour: tuple[float, ...]
    fill: float

    def resembles(self, other: "_Blob") -> bool:
        return (
            max(abs(a - b) for a, b in zip(self.colour, other.colour, strict=True)) < _DISTINCT
            and abs(self.fill - other.fill) < 0.12
            and 1 / 4 < area(self.box) / area(other.box) < 4
        )


def _find_blobs(pixels: Pixels) -> list[_Blob] | None:
    """None unless the background is plain."""
    background = np.median(pixels[::4, ::4], axis=(0, 1)).astype(np.int16)
    distance = np.abs(pixels - background).max(axis=2)
    flat, distinct = distance <= _FLAT, distance > _DISTINCT
    if flat.mean() < _MIN_BACKGROUND or (~flat & ~distinct).mean() > _MAX_IN_BETWEEN:
        return None
    _, numbered, stats, _ = cv2.connectedComponentsWithStats(distinct.astype(np.uint8), connectivity=4)
    blobs = []
    for number, (x, y, width, height, filled) in enumerate(stats.tolist()):
        if number and filled >= _SPECK:
            window = np.s_[y : y + height, x : x + width]
            colour = pixels[window][numbered[window] == number].mean(axis=0)
            blobs.append(_Blob((x, y, x + width, y + height), tuple(colour), filled / (width * height)))
    return blobs


def _share_inside(inner: PixelBox, outer: PixelBox) -> float:
    shared = (max(inner[0], outer[0]), max(inner[1], outer[1]), min(inner[2], outer[2]), min(inner[3], outer[3]))
    return area(shared) / area(inner)


def _missing(plain: Sequence[tuple[LabelledPicture, list[_Blob]]]) -> Check:
    """An object without a box is missing only if it looks like one that has a box."""
    labelled: list[_Blob] = []
    bare: list[_Blob] = []
    for picture, blobs in plain:
        for blob in blobs:
            touched = any(_share_inside(blob.box, one.box) > 0.25 for one in picture.labels.objects)
            (labelled if touched else bare).append(blob)
    if not labelled:
        return Check(
            status="not checked", detail="No box lies on an object, so rules cannot tell what should have one."
        )
    missing = sum(any(map(blob.resembles, labelled)) for blob in bare)
    total = missing + len(labelled)
    return Check(
        status="failed" if missing / total > MAX_MISSING else "passed",
        detail=f"{missing} of {total} objects that look like labelled ones have no box.",
        share=missing / total,
    )


def _misplaced(plain: Sequence[tuple[LabelledPicture, list[_Blob]]]) -> Check:
    misplaced = total = 0
    for picture, blobs in plain:
        boxes = [one.box for one in picture.labels.objects if not one.ignore]
        for box in boxes:
            blob = max(blobs, key=lambda blob: iou(blob.box, box))
            # Objects that touch make one blob, and a box on a part of something lies inside one: neither can be judged.
            shared = sum(_share_inside(other, blob.box) > _ENCLOSED for other in boxes) > 1
            if not shared and not (area(box) < area(blob.box) / 5 and _share_inside(box, blob.box) == 1):
                total += 1
                misplaced += _share_inside(blob.box, box) < _ENCLOSED
    if not total:
        return Check(status="not checked", detail="The objects touch, so rules cannot tell where each one ends.")
    return Check(
        status="failed" if misplaced / total > MAX_MISPLACED else "passed",
        detail=f"{misplaced} of {total} boxes cut off more than {1 - _ENCLOSED:.0%} of their object.",
        share=misplaced / total,
    )


def check_mega_boxes(sampled: Sequence[LabelledPicture]) -> Check:
    count = sum(
        any(area(one.box) > MEGA_BOX * labels.width * labels.height for one in labels.objects if not one.ignore)
        for labels in (picture.labels for picture in sampled)
    )
    return Check(
        status="failed" if count == len(sampled) else "passed",
        detail=f"{count} of {len(sampled)} sampled pictures have a box over {MEGA_BOX:.0%} of their area.",
        share=count / len(sampled),
    )


def check_boxes(evidence: Evidence) -> dict[str, Check]:
    plain = [(picture, blobs) for picture in evidence.pictures if (blobs := _find_blobs(picture.pixels))]
    points = any(one.is_point for picture in evidence.pictures for one in picture.labels.objects)
    checkable = len(plain) > len(evidence.pictures) / 2 and not points
    unchecked = Check(
        status="not checked",
        detail="Missing and misplaced boxes were not checked: rules need boxes on a plain background.",
    )
    return {
        "missing_annotations": _missing(plain) if checkable else unchecked,
        "truncation_and_offset": _misplaced(plain) if checkable else unchecked,
        "mega_boxes": check_mega_boxes(evidence.sampled),
    }
