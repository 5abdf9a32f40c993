"""Scenes like CLEVR's, made here, so that nothing has to be downloaded."""

import math
from random import Random
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from vprim.data import images
from vprim.data.sample import Provenance
from vprim.primitives import PixelBox, area, overlap
from vprim.settings import Settings
from vprim.tasks.canvas import hue_colour
from vprim.tasks.scenes.scene import FAMILIES, Scene
from vprim.tasks.scenes.shading import PAINTS, render
from vprim.tasks.scenes.solids import Camera, Solid, axes_for

VOCABULARY = {
    "size": FAMILIES["size"],
    "color": tuple(PAINTS),
    "material": ("rubber", "metal"),
    "shape": ("cube", "sphere", "cylinder"),
}
_RADII = {"small": 0.35, "large": 0.7}
_GAP = 0.2
_PLAINLY = 0.3
"""How far one centre must be beyond another to be left of it, or behind it."""
_MOST_HIDDEN = 0.3
_PLACEMENT_TRIES = 200


class SolidSettings(Settings):
    width: int = Field(640, ge=128, le=2048)
    objects: tuple[int, int] = (4, 10)
    """The fewest and the most in a scene."""

    @model_validator(mode="after")
    def _range_ascends(self) -> Self:
        if not 3 <= self.objects[0] <= self.objects[1] <= 12:
            raise ValueError("objects runs from low to high, between 3 and 12")
        return self


def _camera(rng: Random, width: int) -> Camera:
    axes = axes_for(0, rng.uniform(28, 38))
    return Camera(-axes[2] * rng.uniform(10.5, 12), axes, width, round(width * rng.uniform(0.62, 0.75)))


def _stands_clear(solid: Solid, other: Solid) -> bool:
    (x, y, _), (other_x, other_y, _) = solid.centre, other.centre
    apart = math.hypot(x - other_x, y - other_y) - _RADII[solid.size] - _RADII[other.size]
    return apart >= _GAP and min(abs(x - other_x), abs(y - other_y)) >= _PLAINLY


def _looks_as_it_is(solid: Solid, box: PixelBox, other: Solid, other_box: PixelBox) -> bool:
    """Perspective can put a solid that is further left on the floor further right in the picture."""
    rightward = (box[0] + box[2] - other_box[0] - other_box[2]) * (solid.centre[0] - other.centre[0]) > 0
    return rightward and overlap(box, other_box) <= _MOST_HIDDEN * min(area(box), area(other_box))


def _in_view(box: PixelBox, camera: Camera) -> bool:
    return min(box[:2]) >= 2 and box[2] <= camera.width - 2 and box[3] <= camera.height - 2


def _arrange(rng: Random, camera: Camera, count: int) -> list[Solid]:
    """Fewer than `count`, if some find no room. Few colours to a scene make for look-alikes."""
    choices = VOCABULARY | {"color": tuple(rng.sample(VOCABULARY["color"], rng.randint(3, 6)))}
    solids: list[Solid] = []
    boxes: list[PixelBox] = []
    for _ in range(count):
        size, color, material, shape = map(rng.choice, choices.values())
        height = _RADII[size] / (math.sqrt(2) if shape == "cube" else 1)
        for _ in range(_PLACEMENT_TRIES):
            centre = rng.uniform(-4.2, 4.2), rng.uniform(-3.6, 4), height
            solid = Solid(shape, size, color, material, centre, rng.uniform(0, math.tau))
            if not all(_stands_clear(solid, other) for other in solids):
                continue
            box = camera.box(solid)
            if _in_view(box, camera) and all(
                _looks_as_it_is(solid, box, *pair) for pair in zip(solids, boxes, strict=True)
            ):
                solids.append(solid)
                boxes.append(box)
                break
    return solids


def generate_scene(rng: Random, settings: SolidSettings) -> Scene:
    camera = _camera(rng, settings.width)
    solids = _arrange(rng, camera, rng.randint(*settings.objects))
    light = np.array([rng.choice((-1, 1)) * rng.uniform(0.4, 0.9), rng.uniform(-0.8, -0.3), 1])
    pixels = render(camera, solids, light / np.linalg.norm(light), hue_colour(rng.random(), 0.84, rng.uniform(0, 0.18)))
    things = camera.things(solids)

    def beyond(axis: int, sign: int) -> list[list[int]]:
        return [[n for n, one in enumerate(solids) if sign * (one.centre[axis] - at.centre[axis]) > 0] for at in solids]

    sides = {"left": beyond(0, -1), "right": beyond(0, 1), "front": beyond(1, -1), "behind": beyond(1, 1)}
    return Scene(images.encode(pixels, "jpg"), things, sides, Provenance())
