"""Sampled pictures with their labels drawn, for a judge and for the report."""

from collections.abc import Sequence

import cv2
import numpy as np

from vprim.data.images import Pixels, resize
from vprim.data.sample import Labels
from vprim.judges.review import LabelledPicture

_INK, _PAPER = (200, 0, 110), (255, 255, 255)
_DOT = 2


def refit(labels: Labels, pixels: Pixels) -> LabelledPicture:
    """`labels` on a resized copy of their picture."""
    height, width = pixels.shape[:2]
    scales = (width / labels.width, height / labels.height) * 2
    objects = tuple(
        one.model_copy(update={"box": tuple(at * scale for at, scale in zip(one.box, scales, strict=True))})
        for one in labels.objects
    )
    return LabelledPicture(pixels, labels.model_copy(update={"width": width, "height": height, "objects": objects}))


def draw(picture: LabelledPicture, longest_side: int) -> Pixels:
    labels = picture.labels
    scale = longest_side / max(labels.width, labels.height)
    pixels = resize(picture.pixels, max(1, round(labels.width * scale)), max(1, round(labels.height * scale))).copy()
    for one in refit(labels, pixels).labels.objects:
        left, top, right, bottom = map(round, one.box)
        for colour, outside in ((_PAPER, 1), (_INK, 0)):
            outside += _DOT * one.is_point
            cv2.rectangle(pixels, (left - outside, top - outside), (right - 1 + outside, bottom - 1 + outside), colour)
        for colour, thickness in ((_PAPER, 2), (_INK, 1)):
            cv2.putText(pixels, one.label, (left, max(11, top - 3)), cv2.FONT_HERSHEY_SIMPLEX, 0.35, colour, thickness)
    return pixels


def side_by_side(pictures: Sequence[LabelledPicture], longest_side: int) -> Pixels:
    drawn = [draw(picture, longest_side) for picture in pictures]
    height = max(map(len, drawn))
    return np.hstack([np.pad(one, ((0, height - len(one)), (4, 4), (0, 0))) for one in drawn])
