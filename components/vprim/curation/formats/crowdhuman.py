"""CrowdHuman's .odgt: a line of JSON for each picture. Of a person's three boxes, the visible one is read."""

import posixpath
from typing import Any

from vprim.curation.folder import SourceFolder
from vprim.curation.formats.documents import fields, items, json_lines
from vprim.curation.formats.reading import Entry, Reading, Row, is_set, numbers, pair
from vprim.curation.formats.shapes import from_size
from vprim.curation.layout import Wanted, split_of


def find(folder: SourceFolder) -> list[str]:
    return folder.ending(".odgt")


def _row(entry: dict[str, Any], where: str) -> Row:
    # A mask covers a crowd, or something that only looks like a person.
    masked = str(entry.get("tag")).strip().lower() == "mask"
    label = "person" if masked else str(entry.get("tag") or "")
    values = numbers(items(entry.get("vbox")))
    if values is None or len(values) != 4:
        return Row(where, label, problem="vbox is not four numbers")
    return Row(where, label, from_size(*values), masked or is_set(fields(entry.get("extra")).get("ignore")))


def read(folder: SourceFolder, files: list[str]) -> Reading:
    named = []
    for file in files:
        split = split_of(posixpath.splitext(file)[0])
        for where, line in json_lines(folder, file):
            boxes = items(fields(line).get("gtboxes"))
            rows = [_row(fields(one), f"{where}, box {number}") for number, one in enumerate(boxes, 1)]
            named.append((Entry(where, None, split, rows), Wanted.named_in(file, str(fields(line).get("id")), split)))
    return Reading(pair(folder, named))
