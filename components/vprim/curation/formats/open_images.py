"""Open Images: CSV files of boxes, and one that names the classes."""

import re

from vprim.curation.folder import SourceFolder
from vprim.curation.formats.documents import csv_rows
from vprim.curation.formats.mapping import FieldMapping
from vprim.curation.formats.reading import Reading
from vprim.curation.formats.records import finish, read_numbers
from vprim.errors import VprimError

_CLASS_ID = re.compile(r"/[mg]/\w+")
# Each picture was checked for only some of the classes.
_COLUMNS = FieldMapping(
    picture="imageid",
    label="labelname",
    coordinates=["xmin", "ymin", "xmax", "ymax"],
    layout="xyxy",
    scale="fractions",
    ignore="isgroupof",
    exhaustive=False,
)


def find(folder: SourceFolder) -> list[str]:
    starts = {file: folder.peek(file) for file in folder.ending(".csv")}
    return [file for file, start in starts.items() if all(x in start for x in (b"imageid", b"labelname", b"xmin"))]


def read(folder: SourceFolder, files: list[str]) -> Reading:
    lists = [file for file in folder.ending(".csv") if "class" in file.lower().rpartition("/")[2] and file not in files]
    names = {row[0]: row[1] for file in lists for _, row in csv_rows(folder, file) if len(row) > 1}
    reading = read_numbers(folder, files, _COLUMNS.model_copy(update={"names": names}))
    labels = (row.label or "" for entry in reading.entries for row in entry.rows)
    if unnamed := next(filter(_CLASS_ID.fullmatch, labels), None):
        raise VprimError(
            f"The Open Images class {unnamed} has no name in {folder.root}. Put the class descriptions CSV there."
        )
    return finish(reading, _COLUMNS)
