"""COCO JSON: one or several annotation files, as COCO, Roboflow and labelling tools write them."""

import json
import posixpath
import re
from dataclasses import dataclass, replace
from typing import Any

from vprim.curation.folder import SourceFolder
from vprim.curation.formats.reading import Entry, Loss, Reading, Row, declared_size, is_set, numbers
from vprim.curation.layout import Wanted, find_pictures, split_of
from vprim.errors import VprimError
from vprim.primitives import PixelBox

_TABLE = re.compile(rb"""\b(images|annotations|categories)["']?\s*:\s*\[""")
_OVERSHOOT = 1.02
_NEARLY_ALL = 0.9


@dataclass
class _File:
    """Its rows hold the four numbers of `bbox` until it is known what they mean."""

    name: str
    entries: list[tuple[Entry, Wanted]]
    areas_say_size: int = 0
    areas_say_corners: int = 0


def find(folder: SourceFolder) -> list[str]:
    return [file for file in folder.ending(".json") if _TABLE.search(folder.peek(file))]


def _load(folder: SourceFolder, file: str) -> Any:
    try:
        return json.loads(
            folder.read(file), object_pairs_hook=lambda pairs: {key.lower(): value for key, value in pairs}
        )
    except (ValueError, RecursionError) as error:
        raise VprimError(f"{folder.root / file} is not valid UTF-8 JSON: {error}. Export it again.") from None


def _id(value: object) -> str:
    return str(value).strip().removesuffix(".0")


def _table(document: dict[str, Any], name: str, needs: str, where: str) -> dict[str, dict[str, Any]]:
    rows = document.get(name)
    if not isinstance(rows, list) or not rows:
        raise VprimError(f"{where} has no list of {name}. Add one that gives the id and {needs} of each.")
    table: dict[str, dict[str, Any]] = {}
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict) or row.get("id") is None or row.get(needs) in (None, ""):
            raise VprimError(f"{where}: item {number} of {name} lacks its id or its {needs}. Add it.")
        if table.setdefault(_id(row["id"]), row)[needs] != row[needs]:
            raise VprimError(f"{where}: two {name} have the id {row['id']}. Give each its own.")
    return table


def _row(annotation: dict[str, Any], categories: dict[str, dict[str, Any]], where: str) -> Row:
    category = categories.get(_id(annotation.get("category_id")))
    if category is None:
        return Row(where, None, problem=f"category {annotation.get('category_id')} is not among the categories")
    label, bbox = str(category["name"]), annotation.get("bbox")
    values = numbers(bbox) if isinstance(bbox, list) and len(bbox) == 4 else None
    if values is None:
        return Row(where, label, problem="bbox is not four numbers")
    ignore = is_set(annotation.get("iscrowd")) or is_set(annotation.get("ignore"))
    return Row(where, label, (values[0], values[1], values[2], values[3]), ignore)


def _read_file(folder: SourceFolder, name: str, reading: Reading) -> _File | None:
    document = _load(folder, name)
    annotations = document.get("annotations") if isinstance(document, dict) else None
    if not isinstance(annotations, list) or not any(isinstance(one, dict) and "bbox" in one for one in annotations):
        reading.skipped.append(Loss(where=name, reason="it has no annotation with a bbox"))
        return None
    categories = _table(document, "categories", "name", str(folder.root / name))
    images = _table(document, "images", "file_name", str(folder.root / name))
    split = split_of(posixpath.splitext(name)[0])
    entries = {
        key: Entry(
            f"{name}: {image['file_name']}", None, split, [], declared_size(image.get("width"), image.get("height"))
        )
        for key, image in images.items()
    }
    file = _File(name, [(entries[key], Wanted.named_in(name, str(images[key]["file_name"]), split)) for key in images])
    for number, annotation in enumerate(annotations, 1):
        where = f"{name}: annotation {number}"
        entry = entries.get(_id(annotation.get("image_id"))) if isinstance(annotation, dict) else None
        if entry is None:
            reading.dropped.append(Loss(where=where, reason="its image_id is not among the images"))
            continue
        entry.rows.append(row := _row(annotation, categories, where))
        if row.box and (area := numbers([annotation.get("area")])):
            a, b, c, d = row.box
            file.areas_say_size += abs(area[0] - c * d) <= 1
            file.areas_say_corners += abs(area[0] - (c - a) * (d - b)) <= 1
    return file


def _from_size(bbox: PixelBox) -> PixelBox:
    return bbox[0], bbox[1], bbox[0] + bbox[2], bbox[1] + bbox[3]


def _holds_corners(folder: SourceFolder, file: _File, notes: list[str]) -> bool:
    """Some files called COCO give the far corner in place of width and height."""
    total = fit_as_size = fit_as_corners = 0
    for entry, _ in file.entries:
        if entry.picture and (header := folder.header(entry.picture)):
            width, height = map(max, header.upright, entry.declared or header.upright)
            width, height = width * _OVERSHOOT, height * _OVERSHOOT
            for a, b, c, d in (row.box for row in entry.rows if row.box):
                total += 1
                fit_as_size += a + c <= width and b + d <= height
                fit_as_corners += a < c <= width and b < d <= height
    if not total or fit_as_corners < _NEARLY_ALL * total or fit_as_corners < fit_as_size:
        return False
    if fit_as_corners > fit_as_size or file.areas_say_corners > file.areas_say_size:
        notes.append(
            f"{file.name}: its boxes were read as two corners, which fits them better than COCO's width and height. "
            "If that is wrong, set the source's format to coco-xywh in crawl.formats."
        )
        return True
    if not file.areas_say_size:
        notes.append(
            f"{file.name}: its boxes fit both as width and height and as two corners, and were read as width and "
            "height. Set the source's format to coco-xywh or coco-xyxy in crawl.formats to say which."
        )
    return False


def read(folder: SourceFolder, names: list[str], corners: bool | None = None) -> Reading:
    reading = Reading()
    files = [file for name in names if (file := _read_file(folder, name, reading))]
    pictures = find_pictures(folder, (wanted for file in files for _, wanted in file.entries))
    for file in files:
        for entry, wanted in file.entries:
            entry.picture = pictures.get(wanted)
            reading.entries.append(entry)
        if not (_holds_corners(folder, file, reading.notes) if corners is None else corners):
            for entry, _ in file.entries:
                entry.rows = [replace(row, box=row.box and _from_size(row.box)) for row in entry.rows]
    return reading
