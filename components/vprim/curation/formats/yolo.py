"""YOLO: one text file for each picture, with class names in a YAML file or in classes.txt."""

import posixpath
import re
from dataclasses import dataclass
from typing import Any

import yaml

from vprim.curation.folder import SourceFolder
from vprim.curation.formats.reading import Entry, Reading, Row, numbers
from vprim.curation.layout import Split, Wanted, find_pictures, fold, split_of, stem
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
    texts = [file for file in folder.ending(".txt") if posixpath.basename(file).lower() not in _NAME_LISTS]
    with_rows = {file for file in texts if _ROW.search(folder.peek(file))}
    stems = {fold(stem(picture)) for picture in folder.pictures}
    return [file for file in texts if file in with_rows or fold(stem(file)) in stems] if with_rows else []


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


def _read_config(folder: SourceFolder) -> _Config:
    yamls = [file for file in folder.ending(".yaml", ".yml") if b"names" in folder.peek(file)]
    lists = {stem(file): file for file in folder.files if posixpath.basename(file).lower() in _SPLIT_LISTS}
    configs = [config for file in yamls if (config := _read_yaml(folder, file))] or [
        _Config(file, {number: name for number, (_, name) in enumerate(folder.lines(file))}, lists)
        for file in folder.files
        if posixpath.basename(file).lower() in _NAME_LISTS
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
    fields = re.split(r",?[\s;]+", line.rstrip(",;"))
    values = numbers(fields if len(fields) > 1 else fields[0].split(","))
    if values is None:
        return Row(where, None, problem="it is not a row of numbers")
    label, values = config.names.get(values[0]), values[1:]
    if label is None:
        return Row(where, None, problem=f"its class number has no name in {config.file}")
    if len(values) == 4 or (len(values) > 4 and "kpt_shape" in config.document):
        x, y, width, height = values[:4]
        return Row(where, label, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
    if len(values) >= 6 and len(values) % 2 == 0:
        xs, ys = values[::2], values[1::2]
        return Row(where, label, (min(xs), min(ys), max(xs), max(ys)))
    return Row(where, label, problem=f"{len(values)} numbers follow the class, which is neither a box nor a polygon")


def _pictures_at(folder: SourceFolder, place: str) -> set[str]:
    """The pictures in a folder or a list. Such paths often come from another machine, so their end decides."""
    parts = [part for part in fold(place).replace("\\", "/").split("/") if part not in ("", ".", "..")]
    for start in range(len(parts)):
        tail = "/" + "/".join(parts[start:])
        if lists := [file for file in folder.ending(".txt") if f"/{fold(file)}".endswith(tail)]:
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
    pictures = find_pictures(folder, map(Wanted.at, files), stem)
    reading = Reading()
    for own in map(Wanted.at, files):
        lines = [(number, line) for number, line in folder.lines(own.path) if not line.startswith("#")]
        rows = [_row(line, config, f"{own.path}: line {number}") for number, line in lines]
        picture = pictures.get(own)
        reading.entries.append(Entry(own.path, picture, splits.get(picture or "", own.split), rows, fractions=True))
    # No label file means no objects, but only in a folder that somebody has labelled.
    labelled = set(pictures.values())
    labelled_folders = set(map(posixpath.dirname, labelled))
    unpaired = {fold(stem(entry.where)) for entry in reading.entries if entry.picture is None}
    empty = [
        one
        for one in folder.pictures
        if one not in labelled and posixpath.dirname(one) in labelled_folders and fold(stem(one)) not in unpaired
    ]
    reading.entries += [Entry(picture, picture, splits.get(picture)) for picture in empty]
    if empty:
        reading.notes.append(f"{len(empty)} pictures have no label file and count as empty, such as {empty[0]}.")
    return reading
