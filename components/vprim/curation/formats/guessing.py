"""A field mapping from a table's field names and declared features, where no endpoint proposes one."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow.parquet as pq

from vprim.curation.cards import class_tables, declared_classes
from vprim.curation.folder import SourceFolder
from vprim.curation.formats.mapping import FieldMapping, Layout

_PICTURES = "image img filename imagepath imagename imagefile file path picture photo imageurl url imageid id"
_LABELS = "label labels classname categoryname class classes category categories name names categoryid classid type tag"
_IGNORE = "iscrowd ignore difficult isgroupof"
_COORDINATES: tuple[tuple[str, Layout], ...] = (
    *((name, "xywh") for name in ("bbox", "bboxes", "box", "boxes", "boundingbox", "boundingboxes")),
    ("xmin ymin xmax ymax", "xyxy"),
    ("x0 y0 x1 y1", "xyxy"),
    ("x1 y1 x2 y2", "xyxy"),
    ("left top right bottom", "xyxy"),
    ("xtl ytl xbr ybr", "xyxy"),
    ("bboxx bboxy bboxwidth bboxheight", "xywh"),
    *((f"{at} {size}", "xywh") for size in ("w h", "width height") for at in ("x y", "left top", "xmin ymin")),
    *(
        (f"{at} {size}", "cxcywh")
        for size in ("w h", "width height")
        for at in ("cx cy", "xcenter ycenter", "centerx centery")
    ),
    ("x y", "xy"),
    ("points", "xy"),
    ("point", "xy"),
)
_DEEPEST = 4


def field_names(value: Any, path: str = "") -> Iterator[str]:
    """The dotted names of the innermost fields. A stored picture is one field."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = value[0]
    if isinstance(value, dict) and "bytes" not in value and path.count(".") < _DEEPEST:
        for key, inner in value.items():
            yield from field_names(inner, f"{path}.{key.lower()}".removeprefix("."))
    elif path:
        yield path


def _groups(names: Sequence[str]) -> dict[str, dict[str, str]]:
    """By their parent, and then by their own name without separators."""
    groups: dict[str, dict[str, str]] = {"": {}}
    for name in names:
        parent, _, own = name.rpartition(".")
        groups.setdefault(parent, {})[re.sub(r"[\W_]", "", own)] = name
    return groups


def _first(wanted: str, *groups: dict[str, str]) -> str | None:
    return next((group[name] for group in groups for name in wanted.split() if name in group), None)


def declared_names(folder: SourceFolder, file: str, label: str) -> dict[str, str]:
    tables = declared_classes(folder)
    if file.lower().endswith(".parquet"):
        stored = (pq.read_schema(folder.path(file)).metadata or {}).get(b"huggingface", b"{}")
        tables |= class_tables(json.loads(stored))
    return {field.lower(): names for field, names in tables.items()}.get(label.rpartition(".")[2], {})


def guess_mapping(names: Sequence[str]) -> FieldMapping | None:
    """Its layout and scale are only what the names suggest; the numbers have the last word."""
    groups = _groups(names)
    top = groups[""]
    # PixMo-Points gives percentages, and each row answers one query about its picture.
    pixmo = "imagesha256" in top
    for wanted, layout in _COORDINATES:
        for parent, group in groups.items():
            near = (group, groups.get(parent.rpartition(".")[0], {}), top)
            picture, label = _first(_PICTURES, top), _first(_LABELS, *near)
            if picture and label and all(name in group for name in wanted.split()):
                return FieldMapping(
                    picture=picture,
                    label=label,
                    coordinates=[group[name] for name in wanted.split()],
                    layout=layout,
                    scale="percent" if pixmo and layout == "xy" else "pixels",
                    ignore=_first(_IGNORE, *near),
                    split=_first("split subset set", top),
                    exhaustive=not pixmo,
                )
    return None
