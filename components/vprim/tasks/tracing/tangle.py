"""Smooth lines between markers that cross each other plainly and touch no other marker.

Places are complex numbers, x + iy in pixels.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from vprim.errors import VprimError
from vprim.tasks.canvas import Size

Curve = NDArray[np.complex128]

_CANDIDATES = 20
_BATCHES_FOR_A_SEGMENT = 6
_TRIES_FOR_A_LINE = 25
_TRIES_FOR_A_TANGLE = 200
_HEADINGS = 16
"""Directions within half a turn. Lines that meet differ by more than one of them, about 11 degrees."""
_BLOCKED = 2**_HEADINGS - 1
_CELLS_ACROSS = 128
_SAMPLES = 56
_T = np.linspace(0, 1, _SAMPLES)
_BERNSTEIN = np.array([(1 - _T) ** 3, 3 * (1 - _T) ** 2 * _T, 3 * (1 - _T) * _T**2, _T**3], complex)
_ALIKE = np.array([sum(1 << (heading + turn) % _HEADINGS for turn in (-1, 0, 1)) for heading in range(_HEADINGS)])
_LENGTH_TOLERANCE = 0.08
_DETOUR = 1.1
_TIGHTEST_RADIUS = 2.5
_JOINT = 4.5
"""Both in cells. Near its joint, a segment is bound to lie along the one before it."""


class Terminal(NamedTuple):
    place: complex
    inward: complex
    """The unit direction in which a line leaves it."""


class _Router:
    """Lays lines one cubic Bézier segment at a time, on a coarse map of the headings that each cell still allows."""

    def __init__(self, rng: np.random.Generator, size: Size, markers: Sequence[complex], clearance: float) -> None:
        self.rng, self.size = rng, size
        self.cell = math.sqrt(size[0] * size[1]) / _CELLS_ACROSS
        self.reach = clearance + 2.5 * self.cell
        rows, self.columns = (int(extent / self.cell) + 1 for extent in size[::-1])
        blocked = np.full((rows, self.columns), _BLOCKED, np.uint16)
        blocked[3:-3, 3:-3] = 0
        for marker in markers:
            centre = int(marker.real / self.cell), int(marker.imag / self.cell)
            cv2.circle(blocked, centre, math.ceil(clearance / self.cell), (_BLOCKED,), cv2.FILLED)
        self.empty = blocked.ravel().astype(np.int64)
        self.around = np.array([[y * self.columns + x] for x, y in product(range(-2, 3), repeat=2) if abs(x * y) < 4])

    def line(
        self, taken: NDArray[np.int64], start: Terminal, end: Terminal, bends: int, swing: float, length: float
    ) -> Curve | None:
        """As near to `length` as the candidates allow. Marks its way in `taken`."""
        here, heading, segments = start.place, start.inward, []
        for left in range(bends, -1, -1):
            target = here + (end.place - here) / (left + 1)
            for _ in range(_BATCHES_FOR_A_SEGMENT):
                controls = self._propose(here, heading, target, swing, None if left else end)
                curves = controls @ _BERNSTEIN
                lengths, cells, headings, faults = self._inspect(taken, curves, left == bends, not left)
                if not faults.all():
                    break
            else:
                return None
            still_to_go = _DETOUR * abs(end.place - curves[:, -1]) + max(0, left - 1) * length / (left + 2)
            best = np.where(faults, np.inf, abs(lengths + still_to_go - length)).argmin()
            nearby = (cells[best] + self.around) % len(taken)
            np.bitwise_or.at(taken, nearby, np.broadcast_to(_ALIKE[headings[best]], nearby.shape))
            segments.append(curves[best, left < bends :])
            here, handle, length = controls[best, 3], controls[best, 3] - controls[best, 2], length - lengths[best]
            heading = handle / abs(handle)
        return np.concatenate(segments)

    def _propose(self, here: complex, heading: complex, target: complex, swing: float, end: Terminal | None) -> Curve:
        """Rows of four control points. Each goes on in `heading`, so the line has no corner."""
        x, y, turn, first, second = self.rng.random((5, _CANDIDATES))
        if end:
            there = np.full(_CANDIDATES, end.place)
            arrival = -end.inward * np.exp(2j * (turn - 0.5))
        else:
            anywhere = (0.14 + 0.72 * x) * self.size[0] + 1j * (0.14 + 0.72 * y) * self.size[1]
            there = target + swing * (anywhere - target)
            arrival = np.exp(1j * (np.angle(there - here) + 3.6 * swing * (turn - 0.5)))
        handle = abs(there - here)
        controls = np.empty((_CANDIDATES, 4), complex)
        controls[:, 0], controls[:, 1] = here, here + heading * handle * (0.3 + 0.35 * first)
        controls[:, 2], controls[:, 3] = there - arrival * handle * (0.3 + 0.35 * second), there
        return controls

    def _inspect(self, taken: NDArray[np.int64], curves: Curve, first: bool, last: bool) -> tuple[np.ndarray, ...]:
        """Each curve's length, its cells, its headings, and whether it is blocked, too tight or too short."""
        steps, places = curves[:, 1:] - curves[:, :-1], curves[:, 1:]
        lengths, angles = abs(steps), np.angle(steps)
        headings = ((angles + math.pi) * (_HEADINGS / math.pi)).astype(int) % _HEADINGS
        columns = np.minimum(np.maximum(places.real / self.cell, 0), self.columns - 1).astype(int)
        cells = (places.imag / self.cell).astype(int) * self.columns + columns
        clashes = (taken.take(cells, mode="clip") >> headings) & 1
        travelled = lengths.cumsum(1)
        clashes &= travelled > (self.reach if first else _JOINT * self.cell)
        if last:
            clashes &= travelled < travelled[:, -1:] - self.reach
        turns = abs((angles[:, 1:] - angles[:, :-1] + math.pi) % math.tau - math.pi)
        tight = turns * (_TIGHTEST_RADIUS * self.cell) > lengths[:, 1:]
        faults = clashes.any(1) | tight.any(1) | (travelled[:, -1] < 2 * self.reach)
        return travelled[:, -1], cells, headings, faults


def tangle(
    seed: int, size: Size, pairs: Sequence[tuple[Terminal, Terminal]], clearance: float, bends: int, swing: float
) -> list[Curve]:
    """A line for each pair. Only lines are ever drawn again, so no pairing is likelier than another.

    `swing` is from 0, nearly straight, to 1, where the line bends at places anywhere in the picture.
    """
    rng = np.random.default_rng(seed)
    router = _Router(rng, size, [one.place for pair in pairs for one in pair], clearance)
    # Lines to near ends are as long as lines to far ones, or the amount of ink would hint at the pairing.
    farthest = max(abs(start.place - end.place) for start, _ in pairs for _, end in pairs)
    usual = max(1.08 * farthest, math.sqrt(size[0] * size[1]) * (0.5 + 0.5 * bends * swing))
    lengths = usual * rng.uniform(1, 1.25, len(pairs))
    for _ in range(_TRIES_FOR_A_TANGLE):
        taken, lines = router.empty, []
        for (start, end), length in zip(pairs, lengths, strict=True):
            for attempt in range(_TRIES_FOR_A_LINE):
                trial = taken.copy()
                # A line that finds no room may stray further from its straight course, and from its length.
                slack = attempt / _TRIES_FOR_A_LINE
                line = router.line(trial, start, end, bends, swing + (1 - swing) * slack, length)
                if line is not None and abs(arc_lengths(line)[-1] / length - 1) < _LENGTH_TOLERANCE + slack**2:
                    taken = trial
                    lines.append(line)
                    break
            else:
                break
        if len(lines) == len(pairs):
            return lines
    raise VprimError(f"{len(pairs)} lines find no room in a picture of {size[0]} by {size[1]}. Use a lower level.")


def as_rows(curve: Curve) -> NDArray[np.float64]:
    return np.column_stack((curve.real, curve.imag))


def arc_lengths(curve: Curve) -> NDArray[np.float64]:
    return np.concatenate(([0], abs(np.diff(curve)).cumsum()))


def evenly(line: Curve, step: float) -> Curve:
    along = arc_lengths(line)
    return np.interp(np.linspace(0, along[-1], max(2, round(along[-1] / step)) + 1), along, line)


def waypoints(line: Curve, others: Sequence[Curve], size: Size) -> Curve:
    """Far apart where the line is straight and alone, close together at bends and near other lines."""
    side = math.sqrt(size[0] * size[1])
    cell = side / _CELLS_ACROSS
    near_others = np.zeros((int(size[1] / cell) + 1, int(size[0] / cell) + 1), np.uint8)
    cv2.polylines(near_others, [(as_rows(other) / cell).astype(np.int32) for other in others], False, (1,))
    crowded = cv2.dilate(near_others, np.ones((5, 5), np.uint8))[tuple((as_rows(line[1:]) / cell).astype(int).T[::-1])]
    steps = np.diff(line)
    turns = np.concatenate(([0], abs(np.angle(steps[1:] / steps[:-1]))))
    # A waypoint for each eighth of the picture, or thirtieth near another line, and one more for each 25 degrees.
    effort = np.concatenate(([0], (abs(steps) / side * np.where(crowded, 30, 8) + turns / math.radians(25)).cumsum()))
    return np.interp(np.linspace(0, effort[-1], math.ceil(effort[-1]) + 1), effort, line)
