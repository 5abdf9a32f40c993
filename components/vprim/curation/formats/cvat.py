"""CVAT's own XML, for pictures and for video frames."""

import posixpath
import re
from xml.etree.ElementTree import Element, ParseError

from vprim.curation.folder import SourceFolder
from vprim.curation.formats import shapes
from vprim.curation.formats.documents import load_xml
from vprim.curation.formats.reading import Entry, Reading, Row, declared_size, is_set, numbers, pair
from vprim.curation.layout import Wanted, split_of
from vprim.errors import VprimError

_ROOT = re.compile(rb"<(\w+:)?annotations[\s/>]")
_SIDES = {
    "box": ("xtl", "ytl", "xbr", "ybr"),
    "ellipse": ("cx", "cy", "rx", "ry"),
    "mask": ("left", "top", "width", "height"),
}


def find(folder: SourceFolder) -> list[str]:
    return [file for file in folder.ending(".xml") if _ROOT.search(folder.peek(file))]


def _row(shape: Element, label: str | None, where: str) -> Row:
    if shape.tag in _SIDES:
        values = numbers([*map(shape.get, _SIDES[shape.tag]), shape.get("rotation", 0)])
    elif shape.tag in ("polygon", "points"):
        values = numbers(re.split("[;,]", shape.get("points", "")))
    else:
        return Row(where, label, problem=f"a {shape.tag} encloses no object")
    if values is None or (shape.tag not in _SIDES and len(values) % 2):
        return Row(where, label, problem="its coordinates are not numbers")
    if shape.tag == "points" and len(values) > 2:
        return Row(where, label, problem="several points in one shape may be one object or many")
    if shape.tag == "box":
        left, top, right, bottom, degrees = values
        box = shapes.around_turned((left, top, right, bottom), degrees, ((left + right) / 2, (top + bottom) / 2))
    elif shape.tag == "ellipse":
        box = shapes.around_ellipse(*values)
    else:
        box = shapes.from_size(*values[:4]) if shape.tag == "mask" else shapes.around(values)
    flags = {one.get("name", "").lower() for one in shape.findall("attribute") if is_set(one.text)}
    return Row(where, label, box, bool(flags & {"iscrowd", "is_crowd", "ignore", "difficult"}), shape.tag == "points")


def _pictures(root: Element, file: str) -> list[tuple[Entry, Wanted]]:
    own_split = split_of(posixpath.splitext(file)[0])
    named = []
    for image in root.findall("image"):
        name, split = image.get("name", ""), split_of(image.get("subset", "")) or own_split
        drawn = [shape for shape in image if shape.tag != "tag"]
        rows = [_row(one, one.get("label"), f"{file}: {name}, shape {number}") for number, one in enumerate(drawn, 1)]
        entry = Entry(f"{file}: {name}", None, split, rows, declared_size(image.get("width"), image.get("height")))
        named.append((entry, Wanted.named_in(file, name, split)))
    frames: dict[str, list[Row]] = {}
    for track in root.findall("track"):
        for shape in (one for one in track if one.get("frame") and not is_set(one.get("outside"))):
            name = f"frame_{shape.get('frame', ''):0>6}"
            frames.setdefault(name, []).append(_row(shape, track.get("label"), f"{file}: {name}, {track.get('id')}"))
    for name, rows in frames.items():
        named.append((Entry(f"{file}: {name}", None, own_split, rows), Wanted.named_in(file, name, own_split)))
    return named


def read(folder: SourceFolder, files: list[str]) -> Reading:
    named = []
    for file in files:
        try:
            named += _pictures(load_xml(folder, file, "annotations"), file)
        except ParseError as error:
            raise VprimError(f"{folder.root / file} is not CVAT's XML: {error}. Export it again.") from None
    return Reading(pair(folder, named))
