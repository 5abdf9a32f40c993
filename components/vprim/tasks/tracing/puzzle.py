"""One drawn tangle of lines between labelled markers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Literal, NamedTuple, Self

import cv2
import numpy as np
from pydantic import Field, model_validator

from vprim.data import images, scenes
from vprim.data.sample import Line
from vprim.primitives import Box, Point
from vprim.settings import Share
from vprim.tasks import canvas, glyphs
from vprim.tasks.tracing.tangle import Curve, Terminal, arc_lengths, as_rows, evenly, tangle, waypoints
from vprim.tasks.words import Wording

Stroke = Literal["solid", "outlined", "dashed"]
Layout = Literal["across", "down", "around"]
LabelKind = Literal["letter", "number", "icon", "colour"]


class _Level(NamedTuple):
    lines: tuple[int, int]
    bends: int
    swing: float
    least_side: int


LEVELS: dict[canvas.Level, _Level] = {
    "easy": _Level((2, 3), 1, 0.7, 384),
    "medium": _Level((4, 5), 2, 0.8, 560),
    "hard": _Level((6, 7), 3, 0.9, 756),
    "nightmare": _Level((8, 9), 4, 1.0, 1024),
}
_LABELS: dict[LabelKind, Sequence[str]] = {
    "letter": "ABCDEFGHJKLMNPQRSTUVWXYZ",
    "number": [str(number) for number in range(1, 31)],
    "icon": list(glyphs.ICONS),
    "colour": list(scenes.COLOURS),
}


class TracingOptions(canvas.CanvasOptions):
    wording: Wording = "full"
    uniform: Share = 0.4
    """The share of pictures in which every line has the same colour and width."""
    boldness: float = Field(1, ge=0.5, le=3)
    """Times the usual size of markers and width of lines."""
    strokes: tuple[Stroke, ...] = Field(("solid", "solid", "outlined", "dashed"), min_length=1)
    layouts: tuple[Layout, ...] = Field(("across", "down", "around"), min_length=1)
    labels: tuple[LabelKind, ...] = Field(("letter", "number", "icon"), min_length=1)
    """`colour` fills the markers, for a model that is too small to learn to read."""
    stride: float | None = Field(None, ge=0.02, le=0.25)
    """Waypoints are spaced evenly, by about this share of the picture. Without it, by bends and crossings."""

    @model_validator(mode="after")
    def _colours_suffice(self) -> Self:
        if "colour" in self.labels and set(self.levels) != {"easy"}:
            raise ValueError("there are too few colours to label more than three lines. Set levels=[easy].")
        return self


@dataclass(frozen=True)
class Puzzle:
    image: bytes
    line: Line
    start: str
    start_kind: LabelKind
    end: str
    end_kind: LabelKind
    level: canvas.Level
    markers: tuple[tuple[str, Box], ...]


def _terminals(rng: Random, layout: Layout, count: int, size: canvas.Size, inset: float) -> list[Terminal]:
    """`count` starts and then as many ends, each lot in random order. Pairing them in order favours no end."""
    left, top, right, bottom = inset, inset, size[0] - inset, size[1] - inset
    corners = [complex(left, top), complex(right, top), complex(right, bottom), complex(left, bottom)]
    if layout == "around":
        each = math.ceil(count / 2)
        slots = [(side, (slot + 1) / (each + 1), 1 / (each + 1)) for side in range(4) for slot in range(each)]
        slots = rng.sample(slots, 2 * count)
    else:
        sides = rng.sample((1, 3) if layout == "across" else (0, 2), 2)
        slots = [(side, (slot + 0.5) / count, 1 / count) for side in sides for slot in rng.sample(range(count), count)]
    terminals = []
    for side, share, room in slots:
        along = corners[(side + 1) % 4] - corners[side]
        place = corners[side] + along * (share + room * rng.uniform(-0.12, 0.12))
        terminals.append(Terminal(complex(round(place.real), round(place.imag)), 1j * along / abs(along)))
    return terminals


def _draw_line(pixels: images.Pixels, line: Curve, stroke: Stroke, colour: scenes.Colour, width: float) -> None:
    if stroke == "dashed":
        along, period = arc_lengths(line), 5 * width
        dashes = np.arange(0, along[-1], period)[:, None] + np.array([0, 0.3, 0.6]) * period
        canvas.stroke(pixels, as_rows(np.interp(dashes.ravel(), along, line)).reshape(-1, 3, 2), colour, width)
        return
    # Drawing costs by the point, and most points lie within a fifth of a pixel of their neighbours' chord.
    rows = [cv2.approxPolyDP(as_rows(line).astype(np.float32), 0.2, False).reshape(-1, 2).astype(float)]
    if stroke == "outlined":
        canvas.stroke(pixels, rows, (colour[0] // 2, colour[1] // 2, colour[2] // 2), width + 4)
    canvas.stroke(pixels, rows, colour, width)


def _draw_marker(
    pixels: images.Pixels, place: complex, label: str, radius: float, plate: str, theme: canvas.Theme, turn: float
) -> None:
    scale = 1.25 if plate == "square" else 1.11
    layers = [
        (plate, radius * scale, theme.ink()),
        (plate, radius * scale * 0.9, scenes.COLOURS.get(label, theme.paper())),
    ]
    if label not in scenes.COLOURS:
        layers.append((label, radius * 0.68, theme.ink(turn if label in glyphs.ICONS else 0)))
    for glyph, reach, colour in layers:
        glyphs.stamp(pixels, glyph, place.real, place.imag, reach, colour)


def make_puzzle(rng: Random, options: TracingOptions) -> Puzzle:
    name = rng.choice(options.levels)
    level, theme = LEVELS[name], canvas.Theme.pick(rng, options)
    count, size = rng.randint(*level.lines), options.pick_size(rng, level.least_side)
    side = math.sqrt(size[0] * size[1])
    radius = min(side * rng.uniform(0.028, 0.036) * options.boldness, min(size) / count / 4.5)
    terminals = _terminals(rng, rng.choice(options.layouts), count, size, 1.7 * radius)
    pairs = list(zip(terminals[:count], terminals[count:], strict=True))
    lines = tangle(rng.getrandbits(64), size, pairs, 1.6 * radius + side / 100, level.bends, level.swing)

    pixels = canvas.background(rng, rng.choice(options.backgrounds), theme, size)
    uniform, stroke = rng.random() < options.uniform, rng.choice(options.strokes)
    width, hue = max(3, side * rng.uniform(0.004, 0.007) * min(1, 5 / count)) * options.boldness, rng.random()
    for line, turn in zip(lines, rng.sample(range(count), count), strict=True):
        colour = canvas.hue_colour(hue + (0 if uniform else turn / count), 0.66 if theme.dark else 0.4, 0.75)
        _draw_line(pixels, line, stroke, colour, width * (1 if uniform else rng.uniform(0.9, 1.25)))

    start_kind, end_kind = rng.choice(options.labels), rng.choice(options.labels)
    starts = rng.sample(_LABELS[start_kind], count)
    ends = rng.sample([label for label in _LABELS[end_kind] if label not in starts], count)
    plates = rng.sample(("circle", "square"), 2)
    # No marker has its line's colour, which would name the answer.
    for number, (terminal, label) in enumerate(zip(terminals, starts + ends, strict=True)):
        _draw_marker(pixels, terminal.place, label, radius, plates[number >= count], theme, rng.random())

    def on_grid(place: complex) -> Point:
        return Point.from_pixels(place.real, place.imag, *size)

    def around(place: complex) -> Box:
        x, y = place.real, place.imag
        return Box.from_pixels((x - radius, y - radius, x + radius, y + radius), *size)

    asked = rng.randrange(count)
    line = lines.pop(asked)
    walk = evenly(line, options.stride * side) if options.stride else waypoints(line, lines, size)
    truth = Line(
        waypoints=tuple(map(on_grid, walk.tolist())),
        ends=dict(sorted((label, on_grid(end.place)) for label, (_, end) in zip(ends, pairs, strict=True))),
    )
    markers = tuple((label, around(one.place)) for label, one in zip(starts + ends, terminals, strict=True))
    return Puzzle(options.encode(pixels), truth, starts[asked], start_kind, ends[asked], end_kind, name, markers)
