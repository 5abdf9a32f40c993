"""Boxes and points on the paper's 0..999 grid: the only place that converts, writes and reads them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

GRID = 999
THINK_OPEN, THINK_CLOSE = "<think>", "</think>"

Primitive = Literal["box", "point"]
PixelBox = tuple[float, float, float, float]


def _to_grid(pixel: float, extent: float) -> int:
    return min(GRID, max(0, round(pixel / extent * GRID)))


class Point(NamedTuple):
    x: int
    y: int

    @classmethod
    def from_pixels(cls, x: float, y: float, width: float, height: float) -> "Point":
        """`width` and `height` are those of the upright picture, before any resizing."""
        return cls(_to_grid(x, width), _to_grid(y, height))

    def to_pixels(self, width: float, height: float) -> tuple[float, float]:
        return self.x / GRID * width, self.y / GRID * height


class Box(NamedTuple):
    """Sorting boxes puts them in the paper's order, left to right."""

    x1: int
    y1: int
    x2: int
    y2: int

    @classmethod
    def from_pixels(cls, box: PixelBox, width: float, height: float) -> "Box":
        return cls(*Point.from_pixels(box[0], box[1], width, height), *Point.from_pixels(box[2], box[3], width, height))

    def to_pixels(self, width: float, height: float) -> PixelBox:
        return *Point(self.x1, self.y1).to_pixels(width, height), *Point(self.x2, self.y2).to_pixels(width, height)

    @property
    def centre(self) -> Point:
        return Point((self.x1 + self.x2) // 2, (self.y1 + self.y2) // 2)

    def contains(self, point: Point) -> bool:
        return self.x1 <= point.x <= self.x2 and self.y1 <= point.y <= self.y2


def area(box: Sequence[float]) -> float:
    return max(0, box[2] - box[0]) * max(0, box[3] - box[1])


def overlap(a: Sequence[float], b: Sequence[float]) -> float:
    return area((max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])))


def iou(a: Sequence[float], b: Sequence[float]) -> float:
    shared = overlap(a, b)
    return shared / (area(a) + area(b) - shared) if shared else 0.0


_MARKUP = str.maketrans("<>{}\\", "\u2039\u203a()/")


def plain(text: str) -> str:
    """A user's label as one line in which nothing can pass for a marker, a think tag or a boxed answer."""
    return " ".join(text.translate(_MARKUP).split())


def _format_rows(rows: Iterable[Sequence[int]]) -> str:
    return "[" + ",".join("[" + ",".join(map(str, row)) + "]" for row in rows) + "]"


def format_boxes(label: str, boxes: Iterable[Box]) -> str:
    return f"<|ref|>{plain(label)}<|/ref|><|box|>{_format_rows(boxes)}<|/box|>"


def format_points(points: Iterable[Point]) -> str:
    return f"<|point|>{_format_rows(points)}<|/point|>"


def format_objects(primitive: Primitive, label: str, boxes: Iterable[Box]) -> str:
    """Left to right, as boxes or as their centres."""
    if primitive == "box":
        return format_boxes(label, sorted(boxes))
    return format_points(sorted(box.centre for box in boxes))


def format_answer(answer: str) -> str:
    return f"\\boxed{{{plain(answer)}}}"


def format_reply(thinking: str | None, response: str) -> str:
    return response if thinking is None else f"{THINK_OPEN}{thinking}{THINK_CLOSE}{response}"


@dataclass(frozen=True)
class BoxGroup:
    label: str
    boxes: tuple[Box, ...]


@dataclass(frozen=True)
class Passage:
    """A stretch of a reply, with the primitives in it."""

    text: str
    box_groups: tuple[BoxGroup, ...]
    point_groups: tuple[tuple[Point, ...], ...]
    malformed: int
    """Markers left open, closed twice or holding anything but coordinates."""

    @property
    def prose(self) -> str:
        """The text without its coordinates and markers."""
        return _MARKER.sub(" ", _COORDINATES.sub(" ", self.text))

    @property
    def boxes(self) -> list[Box]:
        return [box for group in self.box_groups for box in group.boxes]

    @property
    def points(self) -> list[Point]:
        return [point for group in self.point_groups for point in group]


@dataclass(frozen=True)
class Reply:
    thinking: Passage
    response: Passage
    thought: bool
    """It began with exactly one closed think block."""
    answers: tuple[str, ...]
    """Every boxed answer in the response."""

    @property
    def answer(self) -> str | None:
        """The boxed answer, unless there is none or the reply hedges between several."""
        return self.answers[0] if len(set(self.answers)) == 1 else None


# DeepSeek's tokenizer spells the bars in markers as U+FF5C.
_MARKER = re.compile(r"<[|\uff5c](/?)(ref|box|point)[|\uff5c]>")
_COORDINATES = re.compile(r"<[|\uff5c](?:box|point)[|\uff5c]>[^<]*+")
_ANSWER = re.compile(r"\\boxed\{(?:\\text\{([^{}]*+)\}|([^{}]*+))\}")
_NUMBER = re.compile(r"[0-9]+")


def _rows_pattern(width: int) -> re.Pattern[str]:
    """`[[1,2],[3,4]]`, `[]`, `[1,2]`, and the bare `1,2` that the paper's figures show. Nothing in it backtracks."""
    bare = ",".join([r"\s*+[0-9]{1,3}+\s*+"] * width)
    row = rf"\s*+\[{bare}\]\s*+"
    return re.compile(rf"\s*+\[(?:{row}(?:,{row})*+|\s*+)\]\s*+|{row}|{bare}")


_ROWS = {width: _rows_pattern(width) for width in (2, 4)}


def _parse_rows(payload: str, width: int) -> list[tuple[int, ...]] | None:
    if not _ROWS[width].fullmatch(payload):
        return None
    return list(zip(*[map(int, _NUMBER.findall(payload))] * width, strict=True))


def parse_passage(text: str) -> Passage:
    box_groups: list[BoxGroup] = []
    point_groups: list[tuple[Point, ...]] = []
    malformed = 0
    opened: re.Match[str] | None = None
    label: str | None = None
    for marker in _MARKER.finditer(text):
        closing, kind = marker.groups()
        if not closing:
            malformed += opened is not None
            opened = marker
            continue
        if opened is None or opened[2] != kind:
            malformed += 1
        elif kind == "ref":
            malformed += label is not None
            label = text[opened.end() : marker.start()].strip()
        elif kind == "point":
            rows = _parse_rows(text[opened.end() : marker.start()], 2)
            if rows is None:
                malformed += 1
            else:
                point_groups.append(tuple(map(Point._make, rows)))
        else:
            rows = _parse_rows(text[opened.end() : marker.start()], 4)
            if rows is None or label is None or any(x1 > x2 or y1 > y2 for x1, y1, x2, y2 in rows):
                malformed += 1
            else:
                box_groups.append(BoxGroup(label, tuple(Box(*row) for row in rows)))
            label = None
        opened = None
    malformed += (opened is not None) + (label is not None)
    return Passage(text, tuple(box_groups), tuple(point_groups), malformed)


def parse_reply(text: str) -> Reply:
    """Never raises. A think block that is left open has no response, so a cut-off reply gives no answer."""
    text = text.strip()
    thinking, closed, response = "", "", text
    if text.startswith(THINK_OPEN):
        thinking, closed, response = text.removeprefix(THINK_OPEN).partition(THINK_CLOSE)
    thought = bool(closed) and text.count(THINK_OPEN) == text.count(THINK_CLOSE) == 1
    answers = tuple((wrapped or bare).strip() for wrapped, bare in _ANSWER.findall(response))
    return Reply(parse_passage(thinking), parse_passage(response), thought, answers)
