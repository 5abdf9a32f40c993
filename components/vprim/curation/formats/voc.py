"""Pascal VOC: one XML file for each picture, and optional split lists in ImageSets/Main."""

import posixpath
import re
from collections import defaultdict
from xml.etree.ElementTree import Element, ParseError

from vprim.curation.folder import PICTURE_SUFFIXES, SourceFolder
from vprim.curation.formats.documents import load_xml
from vprim.curation.formats.reading import Entry, Loss, Reading, Row, declared_size, is_set, numbers, pair_beside
from vprim.curation.layout import Split, fold, folder_split, most_held_out, split_of, stem

_ROOT = re.compile(rb"<(\w+:)?annotation[\s>]")
_SPLIT_LIST = re.compile(r"(.*/)?imagesets/(?:main/)?(train|trainval|val|valid|validation|test)\.txt")


def find(folder: SourceFolder) -> list[str]:
    files = folder.ending(".xml")
    return files if any(_ROOT.search(folder.peek(file)) for file in files) else []


def _row(element: Element, where: str) -> Row:
    label = element.findtext("name", "")
    values = numbers(element.findtext(f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax"))
    if values is None:
        return Row(where, label, problem="bndbox is not four numbers")
    return Row(where, label, (values[0], values[1], values[2], values[3]), is_set(element.findtext("difficult")))


def _listed_splits(folder: SourceFolder) -> dict[tuple[str, str], Split | None]:
    """By the folder that holds ImageSets, and the picture's name without its suffix."""
    splits: dict[tuple[str, str], list[Split | None]] = defaultdict(list)
    for file in folder.ending(".txt"):
        if listed := _SPLIT_LIST.fullmatch(fold(file)):
            for _, line in folder.lines(file):
                name = posixpath.basename(fold(line).replace("\\", "/"))
                name = stem(name) if name.endswith((*PICTURE_SUFFIXES, ".xml")) else name
                splits[(listed[1] or "").rstrip("/"), name].append(split_of(listed[2]))
    return {key: most_held_out(named) for key, named in splits.items()}


def _apply_lists(folder: SourceFolder, reading: Reading) -> None:
    splits = _listed_splits(folder)
    unused = set(splits)
    for entry in reading.entries:
        parts = fold(entry.where).split("/")
        keys = [("/".join(parts[:depth]), stem(parts[-1])) for depth in reversed(range(len(parts)))]
        if key := next((key for key in keys if key in splits), None):
            entry.split = splits[key]
            unused.discard(key)
    if unused:
        reading.notes.append(f"{len(unused)} names in ImageSets have no XML file, such as {min(unused)[1]!r}.")


def read(folder: SourceFolder, files: list[str]) -> Reading:
    reading = Reading()
    named: list[tuple[Entry, str]] = []
    for file in files:
        try:
            root = load_xml(folder, file, "annotation")
        except ParseError as error:
            reading.skipped.append(Loss(where=file, reason=f"it is not Pascal VOC XML: {error}"))
            continue
        rows = [_row(element, f"{file}: object {number}") for number, element in enumerate(root.findall("object"), 1)]
        size = declared_size(root.findtext("size/width"), root.findtext("size/height"))
        named.append((Entry(file, None, folder_split(file), rows, size), root.findtext("filename", "")))
    reading.entries = pair_beside(folder, named)
    _apply_lists(folder, reading)
    return reading
