"""One labelled folder into one data set, accounting for every box that it holds."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from vprim.curation.folder import SourceFolder
from vprim.curation.formats import recognise
from vprim.curation.formats.reading import Entry, Loss, Reading, Row
from vprim.curation.frames import Frames, fits, turned_since_labelling
from vprim.curation.headers import Header
from vprim.curation.layout import Split, fold, folder_split, most_held_out
from vprim.data.dataset import write_dataset
from vprim.data.sample import LabelledObject, Labels, Provenance, Record, Sample
from vprim.errors import VprimError
from vprim.primitives import PixelBox

_THINNEST = 0.5


class ImportReport(Record):
    """Every box that was read is in `boxes`, `ignored` or `dropped`."""

    format_version: int = 1
    format: str
    images: int
    boxes: int
    """Single objects kept."""
    per_class: dict[str, int]
    ignored: int
    """Crowd and ignore regions, kept with their flag."""
    dropped: list[Loss]
    clipped: int
    """Kept boxes that ran a little past the picture's edge."""
    skipped: list[Loss]
    """Whole pictures and label files that were not used."""
    notes: list[str]


@dataclass
class _Picture:
    header: Header
    split: Split | None = None
    objects: list[LabelledObject] = field(default_factory=list)
    lost_labels: set[str] = field(default_factory=set)
    """The classes of its dropped boxes; an empty name where the class is unknown."""


def _tidy(label: str) -> str:
    """One spelling for names that differ only in ways that nobody can see."""
    return re.sub(r"[\s\0]+", " ", unicodedata.normalize("NFC", label)).strip()


def _problem(row: Row, label: str, box: PixelBox | None, header: Header) -> str | None:
    if box is None:
        return row.problem
    if not label:
        return "its class has no name"
    if not fits(box, header.upright):
        return "it lies far outside the picture"
    if 0 < max(box) <= 1:
        return "it is in fractions of the picture, where pixels are expected"
    left, top, right, bottom = _clip(box, header)
    return "it has no area" if min(right - left, bottom - top) < _THINNEST else None


def _clip(box: PixelBox, header: Header) -> PixelBox:
    sides = header.upright * 2
    left, top, right, bottom = (round(min(max(0.0, at), side), 2) for at, side in zip(box, sides, strict=True))
    return left, top, right, bottom


class _Collector:
    """Checks a reading against the pictures, and adds what it cannot keep to that reading's losses."""

    def __init__(self, folder: SourceFolder, reading: Reading) -> None:
        self.reading = reading
        self.pictures: dict[str, _Picture] = {}
        self.clipped = 0
        usable: list[tuple[str, Entry, Header]] = []
        for entry in reading.entries:
            if entry.picture is None:
                self._skip(entry, "its picture is not in the source, or several there have its name")
            elif (header := folder.header(entry.picture)) is None:
                self._skip(entry, f"{entry.picture} is not a picture that can be read")
            elif turned_since_labelling(entry, header):
                self._skip(entry, f"{entry.picture} was turned after it was labelled, and nothing says which way")
            else:
                usable.append((entry.picture, entry, header))
        self.frames = Frames([(entry, header) for _, entry, header in usable])
        for item, entry, header in usable:
            self._add(item, entry, header)
        mentioned = {entry.picture for entry in reading.entries}
        reading.skipped += [
            Loss(where=one, reason="it has no labels") for one in folder.pictures if one not in mentioned
        ]

    def _skip(self, entry: Entry, reason: str) -> None:
        self.reading.skipped.append(Loss(where=entry.where, reason=reason))
        self.reading.dropped += [Loss(where=row.where, reason=reason) for row in entry.rows]

    def _add(self, item: str, entry: Entry, header: Header) -> None:
        picture = self.pictures.setdefault(item, _Picture(header))
        picture.split = most_held_out((picture.split, entry.split or folder_split(item)))
        if note := self.frames.note(entry, header):
            self.reading.notes.append(note)
        seen = set(picture.objects)
        for row in entry.rows:
            label = _tidy(row.label or "")
            box = row.box and self.frames.upright(row.box, entry, header)
            if (problem := _problem(row, label, box, header)) or box is None:
                self.reading.dropped.append(Loss(where=row.where, reason=problem))
                picture.lost_labels.add(label)
            elif (labelled := LabelledObject(label=label, box=_clip(box, header), ignore=row.ignore)) in seen:
                self.reading.dropped.append(Loss(where=row.where, reason="it repeats another box of its picture"))
            else:
                seen.add(labelled)
                picture.objects.append(labelled)
                self.clipped += any(abs(a - b) > 0.01 for a, b in zip(box, labelled.box, strict=True))


def _class_notes(classes: Iterable[str]) -> Iterator[str]:
    spellings = defaultdict(list)
    for label in classes:
        spellings[fold(label)].append(label)
    for labels in spellings.values():
        if len(labels) > 1:
            yield f"The classes {' and '.join(map(repr, labels))} differ only in letter case, and were kept apart."
    if all(label.isdigit() for label in spellings):
        yield "The class names are only numbers. Name the classes, so that a prompt can ask for them."


def _samples(folder: SourceFolder, name: str, pictures: dict[str, _Picture], classes: set[str]) -> Iterator[Sample]:
    for item, picture in sorted(pictures.items()):
        width, height = picture.header.upright
        objects = sorted(picture.objects, key=lambda one: (one.box, one.label, one.ignore))
        # A dropped box may leave a real object unlabelled, so its class cannot be counted in this picture.
        incomplete = classes if "" in picture.lost_labels else picture.lost_labels
        yield Sample(
            id=f"{name}/{item}",
            task="detection",
            images=(folder.read(item),),
            truth=Labels(width=width, height=height, objects=tuple(objects), incomplete=tuple(sorted(incomplete))),
            provenance=Provenance(source=name, item=item, split=picture.split),
        )


def _import(folder: SourceFolder, out: Path, name: str, format: str | None) -> ImportReport:
    reader, files = recognise(folder, format)
    if not folder.pictures:
        raise VprimError(
            f"{folder.root} holds {reader.name} labels but no pictures. Put their pictures in that folder."
        )
    reading = reader.read(folder, files)
    collected = _Collector(folder, reading)
    objects = [one for picture in collected.pictures.values() for one in picture.objects]
    per_class = dict(sorted(Counter(one.label for one in objects if not one.ignore).items()))
    if not per_class:
        cause = next(
            (f" The first loss is {loss.where}: {loss.reason}." for loss in reading.dropped + reading.skipped), ""
        )
        raise VprimError(f"{folder.root} holds no usable box.{cause} Correct its {reader.name} labels.")
    write_dataset(out, _samples(folder, name, collected.pictures, set(per_class)))
    return ImportReport(
        format=reader.name,
        images=len(collected.pictures),
        boxes=sum(per_class.values()),
        per_class=per_class,
        ignored=sum(one.ignore for one in objects),
        dropped=reading.dropped,
        clipped=collected.clipped,
        skipped=reading.skipped,
        notes=[*reading.notes, *_class_notes(per_class)],
    )


def import_source(source: Path, out: Path, name: str, format: str | None = None) -> ImportReport:
    """Writes the data set `out`. The format is recognised from the files unless it is named."""
    if out.resolve() == source.resolve():
        raise VprimError(f"The data set cannot be written over its source, {source}. Choose another folder.")
    try:
        return _import(SourceFolder(source), out, name, format)
    except PermissionError as error:
        raise VprimError(f"There is no permission to use {error.filename}. Change its permissions.") from None
