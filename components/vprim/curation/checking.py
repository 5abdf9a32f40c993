"""Checks what a reader found against the pictures, one picture at a time, and accounts for every box."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby

from vprim.curation.folder import SourceFolder
from vprim.curation.formats.reading import Entry, Loss, Reading, Row
from vprim.curation.frames import Frames, fits, turned_since_labelling
from vprim.curation.headers import Header
from vprim.curation.layout import Split, folder_split, most_held_out
from vprim.primitives import PixelBox

IGNORED_REGION = "ignored region"
"""The label of an ignore region that may hide objects of any class."""
_THINNEST = 0.5


class ClassNames(dict[str | None, str]):
    """From a class as a file spells it to its name: one spelling where nobody sees a difference, then renamed."""

    def __init__(self, rename: Mapping[str, str]) -> None:
        self._rename = {self.tidy(old): self.tidy(new) for old, new in rename.items()}

    @staticmethod
    def tidy(label: str) -> str:
        return re.sub(r"[\s\0-\x1f\x7f]+", " ", unicodedata.normalize("NFC", label)).strip()

    def __missing__(self, label: str | None) -> str:
        tidy = self.tidy(label or "")
        return self.setdefault(label, self._rename.get(tidy, tidy))


@dataclass(slots=True)
class Picture:
    item: str
    encoded: bytes
    header: Header
    split: Split | None = None
    license: str | None = None
    objects: set[tuple[PixelBox, str, bool]] = field(default_factory=set)
    """Box, label and ignore flag."""
    unsure: set[str] = field(default_factory=set)
    """The classes that may have objects without a box here; an empty name for any class."""


def _rounded(left: float, top: float, right: float, bottom: float) -> PixelBox:
    """To hundredths. Arithmetic is several times as quick as `round`."""
    return (
        (left * 100 + 0.5) // 1 / 100,
        (top * 100 + 0.5) // 1 / 100,
        (right * 100 + 0.5) // 1 / 100,
        (bottom * 100 + 0.5) // 1 / 100,
    )


def _clip(box: PixelBox, header: Header) -> PixelBox:
    return _rounded(*(min(max(0.0, at), side) for at, side in zip(box, header.upright * 2, strict=True)))


def _problem(row: Row, label: str, box: PixelBox, header: Header) -> str | None:
    if not label and not row.ignore:
        return "its class has no name"
    if not fits(box, header.upright):
        return "it lies far outside the picture"
    if row.point:
        return None
    if 0 < max(box) <= 1:
        return "it is in fractions of the picture, where pixels are expected"
    left, top, right, bottom = _clip(box, header)
    return "it has no area" if min(right - left, bottom - top) < _THINNEST else None


class Checker:
    def __init__(self, folder: SourceFolder, reading: Reading, names: ClassNames, train_only: bool) -> None:
        self.folder, self.reading, self.names, self.train_only = folder, reading, names, train_only
        self.frames = Frames(folder, reading.entries)
        self.dropped, self.skipped, self.notes = list(reading.dropped), list(reading.skipped), list(reading.notes)
        self.per_class: Counter[str] = Counter()
        self.images = self.ignored = self.clipped = 0

    def pictures(self) -> Iterator[Picture]:
        """In the order of their paths. The counts and losses are whole when this ends."""
        for entry in self.reading.entries:
            if entry.picture is None:
                self._skip(entry, "its picture is not in the source, or several there have its name")
        found = sorted((one for one in self.reading.entries if one.picture), key=lambda one: one.picture or "")
        for item, entries in groupby(found, lambda one: one.picture or ""):
            if picture := self._check(item, list(entries)):
                self.images += 1
                yield picture
        mentioned = {entry.picture for entry in found}
        self.skipped += [Loss(where=x, reason="it has no labels") for x in self.folder.pictures if x not in mentioned]

    def _skip(self, entry: Entry, reason: str) -> None:
        self.skipped.append(Loss(where=entry.where, reason=reason))
        self.dropped += [Loss(where=row.where, reason=reason) for row in entry.rows]

    def _check(self, item: str, entries: list[Entry]) -> Picture | None:
        encoded, header = self.folder.picture(item)
        splits = [entry.split or folder_split(item) for entry in entries]
        split = most_held_out(splits) if splits[1:] else splits[0]
        picture = None
        for entry in entries:
            if header is None:
                self._skip(entry, f"{item} is not a picture that can be read")
            elif self.train_only and split in ("val", "test"):
                self._skip(entry, f"it is in the {split} split of a crawled source")
            elif turned_since_labelling(entry, header):
                self._skip(entry, f"{item} was turned after it was labelled, and nothing says which way")
            else:
                picture = picture or Picture(item, encoded, header, split, entry.license)
                self._add(picture, entry)
        return picture

    def _add(self, picture: Picture, entry: Entry) -> None:
        if note := self.frames.note(entry, picture.header):
            self.notes.append(note)
        width, height = map(float, picture.header.upright)
        names, objects, counted = self.names, picture.objects, []
        for row, box in self.frames.upright(entry, picture.header):
            label = names[row.label]
            if box is None:
                self._drop(picture, row, label, row.problem)
                continue
            left, top, right, bottom = box
            # Nearly every box passes this one test, which spares it the others.
            if label and 0.0 < left < right - 1.0 and 0.0 < top < bottom - 1.0 and right <= width and bottom <= height:
                kept = _rounded(left, top, right, bottom)
            elif problem := _problem(row, label, box, picture.header):
                self._drop(picture, row, label, problem)
                continue
            else:
                kept = _clip(box, picture.header)
                self.clipped += any(abs(a - b) > 0.01 for a, b in zip(box, kept, strict=True))
                picture.unsure.update(() if label else ("", IGNORED_REGION))
            before = len(objects)
            objects.add((kept, label or IGNORED_REGION, row.ignore))
            if len(objects) == before:
                self.dropped.append(Loss(where=row.where, reason="it repeats another box of its picture"))
            elif row.ignore:
                self.ignored += 1
            else:
                counted.append(label)
        self.per_class.update(counted)

    def _drop(self, picture: Picture, row: Row, label: str, reason: str) -> None:
        self.dropped.append(Loss(where=row.where, reason=reason))
        picture.unsure.add(label)

    def count_without_pictures(self) -> None:
        """Nothing is checked against a frame."""
        for row in (row for entry in self.reading.entries for row in entry.rows):
            if row.box is None:
                self.dropped.append(Loss(where=row.where, reason=row.problem))
            elif not row.point and (row.box[0] >= row.box[2] or row.box[1] >= row.box[3]):
                self.dropped.append(Loss(where=row.where, reason="it has no area"))
            elif row.ignore:
                self.ignored += 1
            elif label := self.names[row.label]:
                self.per_class[label] += 1
            else:
                self.dropped.append(Loss(where=row.where, reason="its class has no name"))
