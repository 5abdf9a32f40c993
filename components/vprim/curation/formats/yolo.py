"""YOLO: one text file for each picture, with class names in a YAML file or in classes.txt."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import yaml

from vprim.curation.folder import SourceFolder
from vprim.curation.formats import shapes, visdrone
from vprim.curation.formats.reading import Entry, Reading, Row, Rows, numbers
from vprim.curation.layout import Split, Wanted, base_name, find_pictures, fold, folder_of, split_of, stem
from vprim.errors import VprimError

_ROW = re.compile(rb"^[^\w\n]{0,16}\d[\d.]*(?:[ \t,;]+-?[\d.][\d.e+-]*){4}", re.MULTILINE)
_NAME_LISTS = ("classes.txt", "classes.names", "obj.names")
_SPLIT_LISTS = ("train.txt", "val.txt", "valid.txt", "test.txt")


@dataclass(frozen=True)
class _Config:
    file: str
    names: dict[float, str]
    document: dict[str, Any]


def find(folder: SourceFolder) -> list[str]:
    """Text files with rows of numbers, and any other that is named as a picture is."""

    def has_rows(file: str) -> bool:
        return bool(_ROW.search(start := folder.peek(file))) and not visdrone.ROW.search(start)

    texts = [file for file in folder.ending(".txt") if base_name(file).lower() not in _NAME_LISTS]
    if not any(map(has_rows, texts)):
        return []
    stems = {fold(stem(picture)) for picture in folder.pictures}
    return [file for file in texts if fold(stem(file)) in stems or has_rows(file)]


def _read_yaml(folder: SourceFolder, file: str) -> _Config | None:
    try:
        # This loader builds only strings, lists and dicts, so a class called `no` or `007` keeps its name.
        document = yaml.load(folder.read(file), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise VprimError(f"{folder.root / file} is not valid YAML: {' '.join(str(error).split())}. Fix it.") from None
    document = {key.lower(): value for key, value in document.items()} if isinstance(document, dict) else {}
    if "names" not in document:
        return None
    names = dict(enumerate(document["names"])) if isinstance(document["names"], list) else document["names"]
    ids = numbers(names) if isinstance(names, dict) else None
    if not ids or not all(isinstance(name, str) for name in names.values()):
        raise VprimError(f"{folder.root / file}: `names` must list the class names, or map each number to a name.")
    return _Config(file, dict(zip(ids, names.values(), strict=True)), document)


def _split_lists(folder: SourceFolder) -> dict[str, Any]:
    return {stem(file): file for file in folder.ending(".txt") if base_name(file).lower() in _SPLIT_LISTS}


def _read_config(folder: SourceFolder) -> _Config:
    yamls = [file for file in folder.ending(".yaml", ".yml") if b"names" in folder.peek(file)]
    configs = [config for file in yamls if (config := _read_yaml(folder, file))] or [
        _Config(file, {number: name for number, (_, name) in enumerate(folder.lines(file))}, _split_lists(folder))
        for file in folder.ending(".txt", ".names")
        if base_name(file).lower() in _NAME_LISTS
    ]
    if not configs:
        raise VprimError(
            f"The YOLO labels in {folder.root} give classes only as numbers. "
            "Add a classes.txt with one name on each line, the name of class 0 first."
        )
    if other := next((config for config in configs if config.names != configs[0].names), None):
        raise VprimError(f"{folder.root}: {configs[0].file} and {other.file} name different classes. Keep one of them.")
    return configs[0]


def _row(line: str, config: _Config, where: str) -> Row:
    # Commas separate the values only where nothing else does; otherwise they are decimal commas.
    fields = re.split(r",?[\s;]+", line.rstrip(",;")) if "," in line or ";" in line else line.split()
    values = numbers(fields if len(fields) > 1 else fields[0].split(","))
    if values is None:
        return Row(where, None, problem="it is not a row of numbers")
    label, values = config.names.get(values[0]), values[1:]
    if label is None:
        return Row(where, None, problem=f"its class number has no name in {config.file}")
    if len(values) == 4 or (len(values) > 4 and "kpt_shape" in config.document):
        return Row(where, label, shapes.from_centre(*values[:4]))
    if len(values) >= 6 and len(values) % 2 == 0:
        return Row(where, label, shapes.around(values))
    return Row(where, label, problem=f"{len(values)} numbers follow the class, which is neither a box nor a polygon")


def _rows(folder: SourceFolder, config: _Config, file: str) -> list[Row]:
    names = config.names
    # Nearly every file holds only plain boxes of named classes, which need none of the care that `_row` takes.
    with suppress(ValueError, KeyError):
        rows = []
        for number, line in enumerate(folder.text(file).splitlines(), 1):
            kind, x, y, width, height = map(float, line.split())
            across, down = width / 2, height / 2
            if not math.isfinite(x + y + width + height):
                raise ValueError
            rows.append(Row(f"{file}: line {number}", names[kind], (x - across, y - down, x + across, y + down)))
        return rows
    return [_row(line, config, f"{file}: line {number}") for number, line in folder.lines(file) if line[0] != "#"]


def _pictures_at(folder: SourceFolder, place: str) -> set[str]:
    """The pictures in a folder or a list. Such paths often come from another machine, so their end decides."""
    parts = [part for part in fold(place).replace("\\", "/").split("/") if part not in ("", ".", "..")]
    for start in range(len(parts)):
        tail = "/" + "/".join(parts[start:])
        texts = folder.ending(".txt") if tail.endswith(".txt") else []
        if lists := [file for file in texts if f"/{fold(file)}".endswith(tail)]:
            wanted = [Wanted.named_in(lists[0], line, None) for _, line in folder.lines(lists[0])]
            return set(find_pictures(folder, wanted).values())
        pictures = {picture for picture in folder.pictures if f"{tail}/" in f"/{fold(picture)}"}
        if pictures and (start == 0 or tail != "/images"):
            return pictures
    return set()


def _declared_splits(folder: SourceFolder, config: _Config) -> dict[str, Split]:
    listed: dict[Split, set[str]] = {"train": set(), "val": set(), "test": set()}
    for key, value in config.document.items():
        for place in value if isinstance(value, list) else [value]:
            if (split := split_of(key)) and isinstance(place, str):
                listed[split] |= _pictures_at(folder, place)
    # People name the training folder again where they have no other; that holds nothing out.
    return {
        picture: split
        for split, pictures in listed.items()
        if split == "train" or not pictures >= listed["train"] or not listed["train"]
        for picture in pictures
    }


def read(folder: SourceFolder, files: list[str]) -> Reading:
    config = _read_config(folder)
    splits = _declared_splits(folder, config)
    wanted = list(map(Wanted.at, files))
    pictures = find_pictures(folder, wanted, stem)
    reading, read_rows = Reading(), partial(_rows, folder, config)
    for own in wanted:
        rows = Rows(read_rows, own.path)
        picture = pictures.get(own)
        reading.entries.append(Entry(own.path, picture, splits.get(picture or "", own.split), rows, fractions=True))
    # No label file means no objects, but only in a folder that somebody has labelled.
    labelled = set(pictures.values())
    labelled_folders = set(map(folder_of, labelled))
    unpaired = {fold(stem(entry.where)) for entry in reading.entries if entry.picture is None}
    empty = [
        one
        for one in folder.pictures
        if one not in labelled and folder_of(one) in labelled_folders and fold(stem(one)) not in unpaired
    ]
    reading.entries += [Entry(picture, picture, splits.get(picture)) for picture in empty]
    if empty:
        reading.notes.append(f"{len(empty)} pictures have no label file and count as empty, such as {empty[0]}.")
    return reading
