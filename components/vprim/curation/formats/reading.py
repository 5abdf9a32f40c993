"""What every reader returns: the labels as the files give them, before they are checked against the pictures."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from vprim.curation.folder import PICTURE_SUFFIXES, SourceFolder
from vprim.curation.formats.mapping import FieldMapping
from vprim.curation.headers import Size
from vprim.curation.layout import Split, Wanted, find_pictures, stem
from vprim.data.sample import Record
from vprim.primitives import PixelBox


class Loss(Record):
    """Something that was read and not kept."""

    where: str
    reason: str


class Row(msgspec.Struct, gc=False):
    """One labelled object. It has either a box or a problem."""

    where: str
    label: str | None
    box: PixelBox | None = None
    ignore: bool = False
    point: bool = False
    """Its box has no extent, and is meant so."""
    problem: str = ""


class Rows(msgspec.Struct):
    """Rows that are read each time they are needed, so that a large source's are never all in memory."""

    read: Callable[[Any], list[Row]]
    what: Any

    def __iter__(self) -> Iterator[Row]:
        return iter(self.read(self.what))


@dataclass(slots=True)
class Entry:
    """What one label file says about one picture."""

    where: str
    picture: str | None
    """None if the source does not hold it."""
    split: Split | None = None
    rows: Iterable[Row] = ()
    declared: Size | None = None
    fractions: bool = False
    """Boxes are in shares of the upright picture's sides, not in pixels."""
    license: str | None = None
    """The picture's own."""


@dataclass
class Reading:
    entries: list[Entry] = field(default_factory=list)
    dropped: list[Loss] = field(default_factory=list)
    """Objects that belong to no entry."""
    skipped: list[Loss] = field(default_factory=list)
    """Label files that could not be used."""
    notes: list[str] = field(default_factory=list)
    exhaustive: bool = True
    """Every class was looked for in every picture."""
    mapping: FieldMapping | None = None


@dataclass(frozen=True)
class Format:
    name: str
    find: Callable[[SourceFolder], list[str]]
    """The label files in this format; none if the source is in another."""
    read: Callable[[SourceFolder, list[str]], Reading]


def pair(folder: SourceFolder, named: Sequence[tuple[Entry, Wanted]]) -> list[Entry]:
    """Gives each entry the picture that it names, with or without a suffix."""
    for with_suffix in (True, False):
        asking = [one for one in named if one[1].path.lower().endswith(PICTURE_SUFFIXES) == with_suffix]
        wanted = (wanted for _, wanted in asking)
        found = find_pictures(folder, wanted) if with_suffix else find_pictures(folder, wanted, _bare_name)
        for entry, one in asking:
            entry.picture = found.get(one)
    return [entry for entry, _ in named]


def _bare_name(path: str) -> str:
    return stem(path) if path.lower().endswith(PICTURE_SUFFIXES) else path.rpartition("/")[2]


def pair_beside(folder: SourceFolder, named: Sequence[tuple[Entry, str]]) -> list[Entry]:
    """For entries that are each a file. Its own name comes first: the one inside goes stale when people rename."""
    beside = find_pictures(folder, (Wanted.at(entry.where) for entry, _ in named), stem)
    for entry, _ in named:
        entry.picture = beside.get(Wanted.at(entry.where))
    rest = [(one, Wanted.named_in(one.where, name, one.split)) for one, name in named if name and not one.picture]
    elsewhere = find_pictures(folder, (wanted for _, wanted in rest), taken=beside.values())
    for entry, wanted in rest:
        entry.picture = elsewhere.get(wanted)
    return [entry for entry, _ in named]


def numbers(values: Iterable[Any]) -> list[float] | None:
    """None unless all are finite numbers. A comma is a decimal comma."""
    try:
        parsed = [float(value.replace(",", ".") if isinstance(value, str) else value) for value in values]
    except (ValueError, TypeError, OverflowError):
        return None
    return parsed if math.isfinite(sum(parsed)) else None


def identifier(value: object) -> str:
    """Equal for 7, 7.0 and "7"."""
    return str(value).strip().removesuffix(".0")


def declared_size(width: object, height: object) -> Size | None:
    size = numbers((width, height))
    return (size[0], size[1]) if size and min(size) > 0 else None


def is_set(flag: object) -> bool:
    return flag == 1 if isinstance(flag, int) else str(flag).strip().lower() in ("1", "1.0", "true", "yes")
