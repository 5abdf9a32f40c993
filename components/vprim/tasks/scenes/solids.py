"""Cubes, spheres and cylinders on a floor, in CLEVR's units, and their boxes as a camera sees them."""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from vprim.primitives import Box, PixelBox
from vprim.tasks.scenes.scene import Thing

Vector = NDArray[np.float64]
FOCAL_LENGTH = 35 / 32
"""In picture widths: CLEVR's camera has a 35 mm lens on a 32 mm sensor."""
_CIRCLE = np.exp(1j * np.linspace(0, math.tau, 48, endpoint=False))


def axes_for(yaw: float, pitch: float) -> Vector:
    """Right, down and forward, for a camera that is turned left by `yaw` degrees and looks down by `pitch`."""
    right, tilt = cmath.rect(1, math.radians(yaw)), cmath.rect(1, math.radians(pitch))
    across, forward = (right.real, right.imag, 0), (-right.imag * tilt.real, right.real * tilt.real, -tilt.imag)
    return np.array([across, np.cross(forward, across), forward])


_USUAL_AXES, _USUAL_WEIGHT = axes_for(49, 27), 0.1


@dataclass(frozen=True)
class Solid:
    shape: str
    size: str
    color: str
    material: str
    centre: tuple[float, float, float]
    """It rests on the floor, so the centre's height is also its radius, or half its side."""
    rotation: float
    """Radians about the vertical."""

    def hull(self) -> Vector:
        """Points whose outline, seen from anywhere, is the solid's."""
        if self.shape == "sphere":
            latitudes = np.linspace(-math.pi / 2, math.pi / 2, 25)[:, None]
            around, heights = _CIRCLE * np.cos(latitudes), np.sin(latitudes)
        else:
            corners = math.sqrt(2) * cmath.rect(1, self.rotation) * _CIRCLE[6::12]
            around, heights = corners if self.shape == "cube" else _CIRCLE, np.array([[-1], [1]])
        offsets = np.stack(np.broadcast_arrays(around.real, around.imag, heights), -1).reshape(-1, 3)
        return offsets * self.centre[2] + self.centre


@dataclass(frozen=True)
class Camera:
    position: Vector
    axes: Vector
    """Rows: right, down and forward."""
    width: int
    height: int

    @classmethod
    def recover(cls, centres: Vector, seen: Vector, width: int, height: int) -> Self:
        """CLEVR moves its camera for each picture and does not say where. `seen` is each centre's x, y and depth."""
        from scipy.spatial.transform import Rotation  # slow to import

        depths = seen[:, 2:]
        local = np.hstack(((seen[:, :2] - (width / 2, height / 2)) * depths / (FOCAL_LENGTH * width), depths))
        # The usual pose, weighted lightly, settles what centres in a straight line would leave open.
        viewed = np.vstack((local - local.mean(0), _USUAL_WEIGHT * np.eye(3)))
        true = np.vstack((centres - centres.mean(0), _USUAL_WEIGHT * _USUAL_AXES))
        axes = Rotation.align_vectors(viewed, true)[0].as_matrix()
        return cls((centres - local @ axes).mean(0), axes, width, height)

    def project(self, points: Vector) -> Vector:
        local = (points - self.position) @ self.axes.T
        return local[:, :2] / local[:, 2:] * (FOCAL_LENGTH * self.width) + (self.width / 2, self.height / 2)

    def box(self, solid: Solid) -> PixelBox:
        outline = self.project(solid.hull())
        (left, top), (right, bottom) = outline.min(0).tolist(), outline.max(0).tolist()
        return left, top, right, bottom

    def things(self, solids: Sequence[Solid]) -> tuple[Thing, ...]:
        return tuple(
            Thing(
                one.shape, (one.size, one.color, one.material), Box.from_pixels(self.box(one), self.width, self.height)
            )
            for one in solids
        )
