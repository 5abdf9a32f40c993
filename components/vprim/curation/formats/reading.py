"""What every reader returns: the labels as the files give them, before they are checked against the pictures."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from vprim.curation.folder import SourceFolder
from vprim.curation.headers import Size
from vprim.curation.layout import Split
from vprim.data.sample import Record
from vprim.primitives import PixelBox


class Loss(Record):
    """Something that was read and not kept."""

    where: str
    reason: str


@dataclass(frozen=True, slots=True)
class Row:
    """One labelled object. It has either a box or a problem."""

    where: str
    label: str | None
    box: PixelBox | None = None
    ignore: bool = False
    problem: str = ""


@dataclass(slots=True)
class Entry:
    """What one label file says about one picture."""

    where: str
    picture: str | None
    """None if the source does not hold it."""
    split: Split | None = None
    rows: list[Row] = field(default_factory=list)
    declared: Size | None = None
    fractions: bool = False
    """Boxes are in shares of the upright picture's sides, not in pixels."""


@dataclass
class Reading:
    entries: list[Entry] = field(default_factory=list)
    dropped: list[Loss] = field(default_factory=list)
    """Objects that belong to no entry."""
    skipped: list[Loss] = field(default_factory=list)
    """Label files that could not be used."""
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Format:
    name: str
    find: Callable[[SourceFolder], list[str]]
    """The label files in this format; none if the source is in another."""
    read: Callable[[SourceFolder, list[str]], Reading]


def numbers(values: Iterable[object]) -> list[float] | None:
    """None unless all are finite numbers. A comma is a decimal comma."""
    try:
        parsed = [float(value.replace(",", ".") if isinstance(value, str) else str(value)) for value in values]
    except ValueError:
        return None
    return parsed if all(map(math.isfinite, parsed)) else None


def declared_size(width: object, height: object) -> Size | None:
    size = numbers((width, height))
    return (size[0], size[1]) if size and min(size) > 0 else None


def is_set(flag: object) -> bool:
    return str(flag).strip().lower() in ("1", "1.0", "true", "yes")
