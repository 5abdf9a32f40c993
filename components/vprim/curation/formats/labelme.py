"""LabelMe: one JSON file for each picture, which may hold the picture too."""

import base64
import math
import re
from contextlib import suppress
from typing import Any

from vprim.curation.folder import SourceFolder
from vprim.curation.formats import shapes
from vprim.curation.formats.documents import fields, items, load_json
from vprim.curation.formats.reading import Entry, Reading, Row, declared_size, numbers, pair_beside
from vprim.curation.layout import folder_split

_SHAPES = re.compile(rb"""\bshapes["']?\s*:\s*\[|\bimagedata["']?\s*:""")


def find(folder: SourceFolder) -> list[str]:
    return [file for file in folder.ending(".json") if _SHAPES.search(folder.peek(file))]


def _row(shape: dict[str, Any], where: str) -> Row:
    label, kind = str(shape.get("label") or ""), str(shape.get("shape_type") or "polygon").lower()
    points = [items(point) for point in items(shape.get("points"))]
    values = numbers([at for point in points for at in point])
    if kind not in ("rectangle", "polygon", "mask", "circle", "point", "oriented_rectangle", "rotation"):
        return Row(where, label, problem=f"a {kind} encloses no object")
    if not values or any(len(point) != 2 for point in points):
        return Row(where, label, problem="its points are not pairs of numbers")
    box = shapes.around(values)
    if kind == "circle" and len(points) == 2:
        radius = math.dist(values[:2], values[2:])
        box = shapes.around_ellipse(values[0], values[1], radius, radius)
    return (
        Row(where, None, box, ignore=True) if label == "__ignore__" else Row(where, label, box, False, kind == "point")
    )


def _objects(drawn: list[dict[str, Any]], file: str) -> list[Row]:
    """Shapes that share a label and a group are the parts of one object."""
    objects: dict[object, Row] = {}
    for number, shape in enumerate(drawn, 1):
        row, group = _row(shape, f"{file}: shape {number}"), shape.get("group_id")
        grouped = group not in (None, "") and row.box and not row.point
        first = objects.setdefault((row.label, str(group)) if grouped else number, row)
        first.box = first.box and row.box and (first.box if first is row else shapes.around(first.box + row.box))
    return list(objects.values())


def read(folder: SourceFolder, files: list[str]) -> Reading:
    named, parts = [], 0
    for file in files:
        document = fields(load_json(folder, file))
        drawn = list(map(fields, items(document.get("shapes"))))
        rows = _objects(drawn, file)
        parts += len(drawn) - len(rows)
        size = declared_size(document.get("imagewidth"), document.get("imageheight"))
        entry = Entry(file, None, folder_split(file), rows, size)
        # The picture inside is the one that was labelled, wherever its file has gone.
        name = str(document.get("imagepath") or "")
        named.append((entry, "" if document.get("imagedata") else name, bool(document.get("imagedata"))))
    reading = Reading(pair_beside(folder, [(entry, name) for entry, name, _ in named]))
    for entry, _, embedded in named:
        if embedded and entry.picture is None:
            with suppress(ValueError, TypeError):
                encoded = base64.b64decode(load_json(folder, entry.where)["imagedata"])
                entry.picture = folder.include_picture(f"{entry.where}#picture", encoded)
    if parts:
        reading.notes.append(f"{parts} shapes were joined to others with the same label and group, as one object.")
    return reading
