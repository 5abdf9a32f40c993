"""One reader for each label format. A new format is a module with `find` and `read`, and a row in `_TOOLS`."""

from functools import partial

from vprim.curation.folder import SourceFolder
from vprim.curation.formats import (
    coco,
    crowdhuman,
    cvat,
    label_studio,
    labelme,
    open_images,
    tables,
    visdrone,
    voc,
    yolo,
)
from vprim.curation.formats.mapping import FieldMapping
from vprim.curation.formats.reading import Format
from vprim.errors import VprimError
from vprim.judges.endpoint import EndpointSettings

_TOOLS = [
    Format("coco", coco.find, coco.read),
    Format("yolo", yolo.find, yolo.read),
    Format("voc", voc.find, voc.read),
    Format("open-images", open_images.find, open_images.read),
    Format("cvat", cvat.find, cvat.read),
    Format("labelme", labelme.find, labelme.read),
    Format("label-studio", label_studio.find, label_studio.read),
    Format("crowdhuman", crowdhuman.find, crowdhuman.read),
    Format("visdrone", visdrone.find, visdrone.read),
]
_VARIANTS = {
    "coco-xywh": Format("coco", coco.find, partial(coco.read, corners=False)),
    "coco-xyxy": Format("coco", coco.find, partial(coco.read, corners=True)),
}


def _found(folder: SourceFolder, formats: list[Format]) -> list[tuple[Format, list[str]]]:
    found = ((format, [x for x in format.find(folder) if folder.label_file in (None, x)]) for format in formats)
    return [(format, files) for format, files in found if files]


def recognise(
    folder: SourceFolder, name: str | None, mapping: FieldMapping | None, endpoint: EndpointSettings | None
) -> tuple[Format, list[str]]:
    """The source's format, or the named one, and its label files. A tool's own format goes before a plain table."""
    read_table = partial(tables.read, mapping=mapping, endpoint=endpoint)
    plain = [Format(kind, partial(tables.find, kind=kind), read_table) for kind in tables.KINDS]
    formats = {format.name: format for format in _TOOLS + plain} | _VARIANTS
    if name is None:
        found = [] if mapping else _found(folder, _TOOLS)
        found = found or _found(folder, plain)[:1]
    elif name in formats:
        found = _found(folder, [formats[name]])
    else:
        raise VprimError(f"There is no format {name!r}. The formats are {', '.join(formats)}.")
    if not found:
        raise VprimError(
            f"{folder.root / (folder.label_file or '')} holds no labels in "
            f"{f'the format {name}' if name else 'any format that vprim reads'}. "
            "Give the folder that holds both the pictures and their label files."
        )
    if len(found) > 1:
        examples = " and ".join(f"{format.name} ({files[0]})" for format, files in found)
        raise VprimError(
            f"{folder.root} holds labels in several formats: {examples}. Choose one with --format or crawl.formats."
        )
    return found[0]
