"""Brings boxes from the frame that their file uses into pixels of the upright picture."""

from collections.abc import Sequence
from functools import cached_property

from vprim.curation.folder import SourceFolder
from vprim.curation.formats.reading import Entry, Row
from vprim.curation.headers import Header, Size
from vprim.primitives import PixelBox

_OVERSHOOT_SHARE = 0.05
_OVERSHOOT_PIXELS = 2


def fits(box: PixelBox, size: Size) -> bool:
    """Inside the picture, but for a small overshoot."""
    return all(
        max(-low, high - side) <= max(_OVERSHOOT_PIXELS, _OVERSHOOT_SHARE * side)
        for low, high, side in ((box[0], box[2], size[0]), (box[1], box[3], size[1]))
    )


def _scaled(entry: Entry, x: float, y: float) -> list[tuple[Row, PixelBox | None]]:
    return [(row, (box := row.box) and (box[0] * x, box[1] * y, box[2] * x, box[3] * y)) for row in entry.rows]


def _declares_stored(entry: Entry, header: Header) -> bool:
    return entry.declared == header.stored != header.upright


def _declares_other(entry: Entry, header: Header) -> bool:
    return entry.declared not in (None, header.stored, header.upright)


def _gain(pictures: Sequence[tuple[Entry, Header]]) -> int:
    """How many more boxes fit the declared sizes than the real ones."""
    return sum(
        fits(row.box, entry.declared) - fits(row.box, header.upright)
        for entry, header in pictures
        for row in entry.rows
        if row.box and entry.declared
    )


def turned_since_labelling(entry: Entry, header: Header) -> bool:
    """Its declared sides are swapped, its boxes bear that out, and no EXIF tag explains it."""
    return _declares_other(entry, header) and entry.declared == header.upright[::-1] and _gain([(entry, header)]) > 0


class Frames:
    """Decides once for a source, since one tool labelled all of it and most pictures alone give no evidence."""

    def __init__(self, folder: SourceFolder, entries: Sequence[Entry]) -> None:
        self._folder, self._entries = folder, entries

    @cached_property
    def _mismatched(self) -> list[tuple[Entry, Header]]:
        """Takes a pass over the pictures, which a source whose sizes are right never needs."""
        sized = ((one, self._folder.header(one.picture)) for one in self._entries if one.picture and one.declared)
        return [
            (entry, header)
            for entry, header in sized
            if header and entry.declared != header.upright and not turned_since_labelling(entry, header)
        ]

    @cached_property
    def _labelled_as_stored(self) -> bool:
        sideways = [picture for picture in self._mismatched if _declares_stored(*picture)]
        return bool(sideways) and _gain(sideways) >= 0

    @cached_property
    def _resized(self) -> bool:
        return _gain([picture for picture in self._mismatched if _declares_other(*picture)]) > 0

    def _turns(self, entry: Entry, header: Header) -> bool:
        return header.orientation != 1 and entry.declared == header.stored and self._labelled_as_stored

    def upright(self, entry: Entry, header: Header) -> list[tuple[Row, PixelBox | None]]:
        width, height = header.upright
        if entry.fractions:
            return _scaled(entry, float(width), float(height))
        if self._turns(entry, header):
            return [(row, row.box and header.turn_upright(row.box)) for row in entry.rows]
        if entry.declared and _declares_other(entry, header) and self._resized:
            x, y = width / entry.declared[0], height / entry.declared[1]
            return _scaled(entry, x, y)
        return [(row, row.box) for row in entry.rows]

    def note(self, entry: Entry, header: Header) -> str | None:
        """What the user should know about a picture that is not as its labels declare."""
        if self._turns(entry, header):
            return f"{entry.picture} was labelled without its EXIF rotation; its boxes were turned upright with it."
        if entry.declared is None or entry.declared == header.upright:
            return None
        action = "scaled to it" if self._resized and _declares_other(entry, header) else "taken as they are"
        return (
            f"{entry.picture} is declared as {entry.declared[0]:g}x{entry.declared[1]:g}, and its real size is "
            f"{header.upright[0]}x{header.upright[1]}; its boxes were {action}."
        )
