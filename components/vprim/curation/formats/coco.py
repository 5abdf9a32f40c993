"""COCO JSON: detection, keypoint and panoptic files, as COCO, Roboflow and labelling tools write them."""

import posixpath
import re
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Literal

import msgspec

from vprim.curation.folder import SourceFolder
from vprim.curation.formats import label_studio, shapes
from vprim.curation.formats.documents import items, load_json
from vprim.curation.formats.reading import Entry, Loss, Reading, Row, Rows, declared_size, identifier, is_set, numbers
from vprim.curation.layout import Wanted, find_pictures, split_of
from vprim.errors import VprimError

_TABLE = re.compile(rb"""\b(images|annotations|categories)["']?\s*:\s*\[""")
_CAPITAL_IN_KEY = re.compile(rb'[A-Z]\w{0,20}+"\s*+:')
_OVERSHOOT = 1.02
_NEARLY_ALL = 0.9


class _Annotation(msgspec.Struct, gc=False):
    image_id: Any = None
    category_id: Any = None
    bbox: Any = None
    area: Any = None
    iscrowd: Any = 0
    ignore: Any = 0
    keypoints: msgspec.Raw = msgspec.Raw(b"null")
    segments_info: list["_Annotation"] | None = None


class _Plain(msgspec.Struct, gc=False):
    """An annotation as nearly all are, which the decoder alone can check."""

    category_id: int
    bbox: tuple[float, float, float, float]
    iscrowd: Literal[0] = 0
    ignore: Literal[0] = 0


class _Item(msgspec.Struct, gc=False):
    """A picture, a category or a licence."""

    id: Any = None
    name: Any = None
    file_name: Any = None
    width: Any = None
    height: Any = None
    license: Any = None
    isthing: Any = True


class _Document(msgspec.Struct):
    images: list[_Item] | None = None
    categories: list[_Item] | None = None
    licenses: msgspec.Raw = msgspec.Raw(b"null")
    annotations: list[msgspec.Raw] | None = None
    """Each stays a stretch of the file until it is needed, which takes a fraction of the memory."""


_annotation = msgspec.json.Decoder(_Annotation).decode
_plain = msgspec.json.Decoder(_Plain).decode


def find(folder: SourceFolder) -> list[str]:
    starts = ((file, folder.peek(file)) for file in folder.ending(".json"))
    # A list of records is a table, and Label Studio has annotations too.
    objects = ((file, start) for file, start in starts if not re.match(rb"[^{]*\[", start))
    return [file for file, start in objects if _TABLE.search(start) and not label_studio.is_export(start)]


def _load(folder: SourceFolder, file: str) -> _Document:
    content = folder.read(file)
    if not _CAPITAL_IN_KEY.search(content):
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(content, type=_Document)
    # Python's own parser also takes NaN and wide encodings, and names what is wrong.
    return msgspec.json.decode(msgspec.json.encode(load_json(folder, file)), type=_Document)


def _table(rows: list[_Item] | None, name: str, needs: str, where: object) -> dict[str, _Item]:
    if not rows:
        raise VprimError(f"{where} has no list of {name}. Add one that gives the id and {needs} of each.")
    table: dict[str, _Item] = {}
    for number, row in enumerate(rows, 1):
        if row.id is None or getattr(row, needs) in (None, ""):
            raise VprimError(f"{where}: item {number} of {name} lacks its id or its {needs}. Add it.")
        if getattr(table.setdefault(identifier(row.id), row), needs) != getattr(row, needs):
            raise VprimError(f"{where}: two {name} have the id {row.id}. Give each its own.")
    return table


def _around_keypoints(annotation: _Annotation) -> list[float] | None:
    values = numbers(items(msgspec.json.decode(annotation.keypoints))) or []
    seen = [at for x, y, flag in zip(values[::3], values[1::3], values[2::3], strict=False) if flag for at in (x, y)]
    return seen or None


class _File:
    def __init__(self, folder: SourceFolder, name: str, document: _Document, reading: Reading) -> None:
        self.name, self.annotations, self.corners = name, document.annotations or [], False
        self.categories = _table(document.categories, "categories", "name", folder.root / name)
        images = _table(document.images, "images", "file_name", folder.root / name)
        self.things = {
            int(key): str(x.name) for key, x in self.categories.items() if key.isdecimal() and is_set(x.isthing)
        }
        self.members = {key: array("I") for key in images}
        last, members = object(), None
        for number, annotation in enumerate(map(_annotation, self.annotations)):
            if annotation.image_id != last:
                last, members = annotation.image_id, self.members.get(identifier(annotation.image_id))
            if members is not None:
                members.append(number)
            else:
                loss = Loss(where=f"{name}: annotation {number + 1}", reason="its image_id is not among the images")
                reading.dropped += [loss] * len(annotation.segments_info or [annotation])
        listed = [one for one in items(msgspec.json.decode(document.licenses)) if isinstance(one, dict)]
        licenses = {identifier(one.get("id")): str(one.get("name") or "") for one in listed}
        split = split_of(posixpath.splitext(name)[0])
        self.entries = [
            Entry(
                f"{name}: {image.file_name}",
                None,
                split,
                Rows(self._rows, self.members[key]),
                declared_size(image.width, image.height),
                license=licenses.get(identifier(image.license)) if licenses else None,
            )
            for key, image in images.items()
        ]
        self.wanted = [Wanted.named_in(name, str(image.file_name), split) for image in images.values()]

    def _objects(self, members: Sequence[int]) -> Iterator[tuple[str, _Annotation]]:
        for number in members:
            annotation, where = _annotation(self.annotations[number]), f"{self.name}: annotation {number + 1}"
            if annotation.segments_info is None:
                yield where, annotation
            else:
                yield from ((f"{where}, segment {n}", one) for n, one in enumerate(annotation.segments_info, 1))

    def _rows(self, members: Sequence[int]) -> list[Row]:
        with suppress(msgspec.ValidationError, KeyError):
            rows = []
            for number in members:
                one = _plain(self.annotations[number])
                box = one.bbox if self.corners else shapes.from_size(*one.bbox)
                rows.append(Row(f"{self.name}: annotation {number + 1}", self.things[one.category_id], box))
            return rows
        return [self._row(where, annotation) for where, annotation in self._objects(members)]

    def _row(self, where: str, annotation: _Annotation) -> Row:
        category = self.categories.get(identifier(annotation.category_id))
        if category is None:
            return Row(where, None, problem=f"category {annotation.category_id} is not among the categories")
        label, bbox = str(category.name), annotation.bbox
        if not is_set(category.isthing):
            return Row(where, label, problem="it is panoptic stuff, such as sky, and no object")
        ignore = is_set(annotation.iscrowd) or is_set(annotation.ignore)
        if not bbox and (seen := _around_keypoints(annotation)):
            return Row(where, label, shapes.around(seen), ignore, point=len(seen) == 2)
        values = numbers(bbox) if isinstance(bbox, list) and len(bbox) == 4 else None
        if values is None:
            return Row(where, label, problem="bbox is not four numbers")
        a, b, c, d = values
        return Row(where, label, (a, b, c, d) if self.corners else (a, b, a + c, b + d), ignore)

    def holds_corners(self, folder: SourceFolder, notes: list[str]) -> bool:
        """Some files called COCO give the far corner in place of width and height."""
        total = fit_as_size = fit_as_corners = areas_say_size = areas_say_corners = 0
        for entry, members in zip(self.entries, self.members.values(), strict=True):
            if entry.picture and (header := folder.header(entry.picture)):
                width, height = (_OVERSHOOT * side for side in map(max, header.upright, entry.declared or (0, 0)))
                for _, annotation in self._objects(members):
                    if len(values := numbers(items(annotation.bbox)) or []) == 4:
                        (a, b, c, d), (area, *_) = values, numbers([annotation.area]) or [-2]
                        total += 1
                        fit_as_size += a + c <= width and b + d <= height
                        fit_as_corners += a < c <= width and b < d <= height
                        areas_say_size += abs(area - c * d) <= 1
                        areas_say_corners += abs(area - (c - a) * (d - b)) <= 1
            # Past this many misfits, the remaining boxes cannot change the answer.
            if total - fit_as_corners > (1 - _NEARLY_ALL) * max(total, len(self.annotations)):
                return False
        if not total or fit_as_corners < _NEARLY_ALL * total or fit_as_corners < fit_as_size:
            return False
        if fit_as_corners > fit_as_size or areas_say_corners > areas_say_size:
            notes.append(
                f"{self.name}: its boxes were read as two corners, which fits them better than COCO's width and "
                "height. If that is wrong, set the source's format to coco-xywh in crawl.formats."
            )
            return True
        if not areas_say_size:
            notes.append(
                f"{self.name}: its boxes fit both as width and height and as two corners, and were read as width and "
                "height. Set the source's format to coco-xywh or coco-xyxy in crawl.formats to say which."
            )
        return False


def _read_file(folder: SourceFolder, name: str, reading: Reading) -> _File | None:
    try:
        document = _load(folder, name)
        if any(re.search(rb'"(bbox|keypoints)"', one) for one in map(bytes, document.annotations or ())):
            return _File(folder, name, document, reading)
    except msgspec.ValidationError as error:
        raise VprimError(f"{folder.root / name} is not laid out as COCO is: {error}. Export it again.") from None
    reading.skipped.append(Loss(where=name, reason="it has no annotation with a bbox"))
    return None


def read(folder: SourceFolder, names: list[str], corners: bool | None = None) -> Reading:
    reading = Reading()
    files = list(filter(None, map(partial(_read_file, folder, reading=reading), names)))
    pictures = find_pictures(folder, (wanted for file in files for wanted in file.wanted))
    for file in files:
        for entry, wanted in zip(file.entries, file.wanted, strict=True):
            entry.picture = pictures.get(wanted)
        file.corners = file.holds_corners(folder, reading.notes) if corners is None else corners
        reading.entries += file.entries
    return reading
