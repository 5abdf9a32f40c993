"""A small ray caster: matte and mirror-like solids with soft shadows."""

import math
from collections.abc import Sequence
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from vprim.data.images import Pixels
from vprim.data.scenes import Colour
from vprim.tasks import canvas
from vprim.tasks.scenes.solids import FOCAL_LENGTH, Camera, Solid, Vector

PAINTS: dict[str, Colour] = {
    "gray": (135, 135, 138),
    "red": (205, 42, 40),
    "blue": (45, 85, 220),
    "green": (42, 150, 55),
    "brown": (140, 88, 42),
    "purple": (142, 52, 200),
    "cyan": (45, 200, 205),
    "yellow": (240, 212, 48),
}
_Field = NDArray[np.float32]
"""Vectors have their three components on the first axis."""
_SUPERSAMPLING = 2
_SHADOW_COARSENESS = 4


def _dot(a: _Field, b: _Field) -> _Field:
    return cast(_Field, a[0] * b[0] + a[1] * b[1] + a[2] * b[2])


def _slab(origin: float, rays: _Field) -> tuple[_Field, _Field]:
    """Where rays enter and leave the space between -1 and 1."""
    one, other = (-1 - origin) / rays, (1 - origin) / rays
    return np.minimum(one, other), np.maximum(one, other)


def _round(origin: _Field, rays: _Field) -> tuple[_Field, _Field]:
    """The same for the unit sphere, or with two components the unit cylinder. NaN where they miss."""
    square, half = (rays * rays).sum(0), np.tensordot(origin, rays, 1)
    root = np.sqrt(half * half - square * (origin @ origin - 1))
    return (-half - root) / square, (-half + root) / square


def _hit(shape: str, origin: _Field, rays: _Field) -> tuple[NDArray[np.bool_], _Field]:
    """Which rays meet the unit solid, and where."""
    if shape == "sphere":
        spans = [_round(origin, rays)]
    elif shape == "cylinder":
        spans = [_round(origin[:2], rays[:2]), _slab(origin[2], rays[2])]
    else:
        spans = [_slab(origin[axis], rays[axis]) for axis in range(3)]
    enter, leave = np.max([span[0] for span in spans], 0), np.min([span[1] for span in spans], 0)
    hits = enter < leave
    return hits, origin[:, None] + rays[:, hits] * enter[hits]


def _normals(shape: str, places: _Field) -> _Field:
    """Edges are shaded as if bevelled."""
    if shape == "sphere":
        return places
    core = places.clip(-0.92, 0.92)
    if shape == "cylinder":
        core[:2] = places[:2] * np.minimum(1, 0.92 / (np.hypot(places[0], places[1]) + 1e-6))
    normals = places - core
    return normals / np.sqrt(_dot(normals, normals))


def _shade(solid: Solid, places: _Field, rays: _Field, light: _Field) -> _Field:
    normals, paint = _normals(solid.shape, places), np.array(PAINTS[solid.color], np.float32)
    lit = _dot(normals, light).clip(0)
    if solid.material == "rubber":
        return ((0.36 + 0.58 * lit + 0.1 * normals[2]) * (0.94 + 0.06 * places[2]))[:, None] * paint
    mirrored = rays - 2 * _dot(rays, normals) * normals
    # A studio to reflect: a dark horizon, bands of light above and below it, and the lamp.
    sweep = 4.5 * mirrored[0] + 2 * mirrored[1] + 0.9 * (places[0] + places[1]) + 0.6 * places[2]
    sweep *= 0.45 if solid.shape == "sphere" else 1
    studio = 0.2 + 0.42 * np.minimum(1, 3.5 * abs(mirrored[2])) * (0.75 + 0.5 * np.sin(sweep)) + 0.42 * lit
    glint = 230 * _dot(mirrored, light).clip(0) ** 40 + 70 * np.sin(sweep).clip(0) ** 8
    return studio[:, None] * paint + glint[:, None]


def _draw_solid(pixels: Pixels, camera: Camera, solid: Solid, light: Vector) -> None:
    left, top, right, bottom = (int(edge) for edge in camera.box(solid))
    patch = pixels[max(0, top - 1) : bottom + 2, max(0, left - 1) : right + 2]
    y, x = (np.indices([side * _SUPERSAMPLING for side in patch.shape[:2]], np.float32) + 0.5) / _SUPERSAMPLING
    x, y = x + max(0, left - 1) - camera.width / 2, y + max(0, top - 1) - camera.height / 2
    cos, sin = math.cos(solid.rotation), math.sin(solid.rotation)
    to_solid = np.array([(cos, sin, 0), (-sin, cos, 0), (0, 0, 1)])
    view = np.stack((x, y, np.full_like(x, FOCAL_LENGTH * camera.width)))
    rays = np.tensordot((to_solid @ camera.axes.T).astype(np.float32), view / np.sqrt(_dot(view, view)), 1)
    origin = to_solid @ (camera.position - solid.centre) / solid.centre[2]
    with np.errstate(divide="ignore", invalid="ignore"):
        hits, places = _hit(solid.shape, origin.astype(np.float32), rays)
    fine = cv2.resize(patch, hits.shape[::-1], interpolation=cv2.INTER_NEAREST)
    fine[hits] = _shade(solid, places, rays[:, hits], (to_solid @ light).astype(np.float32)).clip(0, 255)
    patch[:] = cv2.resize(fine, patch.shape[1::-1], interpolation=cv2.INTER_AREA)


def _shadows(camera: Camera, solids: Sequence[Solid], light: Vector, blur: float) -> _Field:
    shadows = np.zeros((camera.height // _SHADOW_COARSENESS, camera.width // _SHADOW_COARSENESS), np.float32)
    for solid in solids:
        hull = solid.hull()
        on_floor = camera.project(hull - hull[:, 2:] / light[2] * light) / _SHADOW_COARSENESS - 0.5
        cv2.fillConvexPoly(shadows, cv2.convexHull((on_floor * 16).astype(np.int32)), (1,), shift=4)
    return cast(_Field, cv2.GaussianBlur(shadows, (0, 0), blur * shadows.shape[1]))


def render(camera: Camera, solids: Sequence[Solid], light: Vector, floor: Colour) -> Pixels:
    """`light` is the unit direction to the lamp."""
    size = camera.width, camera.height
    far = (floor[0] * 3 // 4, floor[1] * 3 // 4, floor[2] * 3 // 4)
    pixels = canvas.blend((far, far, floor, floor), 2, size)
    darkness = 85 * _shadows(camera, solids, light, 0.008) + 60 * _shadows(camera, solids, np.eye(3)[2], 0.008)
    canvas.paint_through(pixels, np.zeros_like(pixels), cv2.resize(darkness, size).astype(np.uint8))
    # Solids stand apart on one floor, so the nearer one is never hidden by the farther.
    for solid in sorted(solids, key=lambda one: -math.dist(one.centre[:2], camera.position[:2])):
        _draw_solid(pixels, camera, solid, light)
    return pixels
