"""One reader for each label format. A new format is a module with `find` and `read`, and a row in `FORMATS`."""

from functools import partial

from vprim.curation.folder import SourceFolder
from vprim.curation.formats import coco, voc, yolo
from vprim.curation.formats.reading import Format
from vprim.errors import VprimError

_RECOGNISED = (
    Format("coco", coco.find, coco.read),
    Format("yolo", yolo.find, yolo.read),
    Format("voc", voc.find, voc.read),
)
FORMATS = {format.name: format for format in _RECOGNISED} | {
    "coco-xywh": Format("coco", coco.find, partial(coco.read, corners=False)),
    "coco-xyxy": Format("coco", coco.find, partial(coco.read, corners=True)),
}


def recognise(folder: SourceFolder, name: str | None) -> tuple[Format, list[str]]:
    """The source's format, or the named one, and its label files."""
    if name is not None and name not in FORMATS:
        raise VprimError(f"There is no format {name!r}. The formats are {', '.join(FORMATS)}.")
    candidates = _RECOGNISED if name is None else (FORMATS[name],)
    found = [(format, files) for format in candidates if (files := format.find(folder))]
    if not found:
        raise VprimError(
            f"{folder.root} holds no labels in the format {' or '.join(format.name for format in candidates)}. "
            "Give the folder that holds both the pictures and their label files."
        )
    if len(found) > 1:
        examples = " and ".join(f"{format.name} ({files[0]})" for format, files in found)
        raise VprimError(f"{folder.root} holds labels in several formats: {examples}. Choose one in crawl.formats.")
    return found[0]
