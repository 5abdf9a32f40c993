"""VisDrone-DET: a text file for each picture, with rows of left, top, width, height, score, class and two flags."""

import re

from vprim.curation.folder import SourceFolder
from vprim.curation.formats.documents import csv_rows
from vprim.curation.formats.reading import Entry, Reading, Row, numbers, pair_beside
from vprim.curation.formats.shapes import from_size
from vprim.curation.layout import folder_split, stem

ROW = re.compile(rb'(?:^|\r)[^\w\n]{0,16}(?:\d+(?:\.0+)?"? *[,;\t] *"?){7}\d+[",;\t ]*(?:\r|$)', re.MULTILINE)
_NAMES = ("pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor")
_CLASSES: dict[float, str | None] = {0: None, **dict(enumerate(_NAMES, 1)), 11: "others"}
_FILES_TRIED = 20


def find(folder: SourceFolder) -> list[str]:
    texts = folder.ending(".txt")
    if not any(ROW.search(folder.peek(file)) for file in texts[:_FILES_TRIED]):
        return []
    stems = set(map(stem, folder.pictures))
    return [file for file in texts if stem(file) in stems or ROW.search(folder.peek(file))]


def _row(where: str, cells: list[str]) -> Row:
    values = numbers(cells[:6])
    if values is None or len(values) < 6 or values[5] not in _CLASSES:
        return Row(where, None, problem="it is not a box, a score and a class from 0 to 11")
    return Row(where, _CLASSES[values[5]], from_size(*values[:4]), ignore=values[4] == 0 or values[5] == 0)


def read(folder: SourceFolder, files: list[str]) -> Reading:
    entries = [Entry(file, None, folder_split(file), [_row(*row) for row in csv_rows(folder, file)]) for file in files]
    return Reading(pair_beside(folder, [(entry, "") for entry in entries]))
