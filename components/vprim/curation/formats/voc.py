"""Pascal VOC: one XML file for each picture, and optional split lists in ImageSets/Main."""

import posixpath
import re
from collections import defaultdict
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from vprim.curation.folder import PICTURE_SUFFIXES, SourceFolder
from vprim.curation.formats.reading import Entry, Loss, Reading, Row, declared_size, is_set, numbers
from vprim.curation.layout import Split, Wanted, find_pictures, fold, most_held_out, split_of, stem
from vprim.errors import VprimError

_ROOT = re.compile(rb"<(\w+:)?annotation[\s>]")
_SPLIT_LIST = re.compile(r"(.*/)?imagesets/(?:main/)?(train|trainval|val|valid|validation|test)\.txt")


def find(folder: SourceFolder) -> list[str]:
    files = folder.ending(".xml")
    return files if any(_ROOT.search(folder.peek(file)) for file in files) else []


def _parse(folder: SourceFolder, file: str) -> Element:
    try:
        root: Element = ElementTree.fromstring(folder.read(file))
    except DefusedXmlException:
        raise VprimError(f"{folder.root / file} declares XML entities, which are unsafe. Remove its DOCTYPE.") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise ParseError(f"its root is <{root.tag}>")
    return root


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
    # A file's own name comes first: <filename> goes stale when people rename their pictures.
    beside = find_pictures(folder, map(Wanted.at, files), stem)
    named: list[tuple[Entry, Wanted]] = []
    for file in files:
        try:
            root = _parse(folder, file)
        except (ParseError, ValueError, LookupError) as error:
            reading.skipped.append(Loss(where=file, reason=f"it is not Pascal VOC XML: {error}"))
            continue
        own = Wanted.at(file)
        rows = [_row(element, f"{file}: object {number}") for number, element in enumerate(root.findall("object"), 1)]
        size = declared_size(root.findtext("size/width"), root.findtext("size/height"))
        reading.entries.append(entry := Entry(file, beside.get(own), own.split, rows, size))
        if entry.picture is None:
            named.append((entry, Wanted.named_in(file, root.findtext("filename", ""), own.split)))
    elsewhere = find_pictures(folder, (wanted for _, wanted in named), taken=beside.values())
    for entry, wanted in named:
        entry.picture = elsewhere.get(wanted)
    _apply_lists(folder, reading)
    return reading
