"""The rows of CSV, JSON and Parquet tables, read through a field mapping."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq

from vprim.curation.folder import SourceFolder
from vprim.curation.formats.documents import csv_records, fields, items, json_lines, load_json
from vprim.curation.formats.mapping import FieldMapping
from vprim.curation.formats.reading import Entry, Reading, Row, identifier, is_set, numbers, pair
from vprim.curation.layout import Split, Wanted, most_held_out, split_in_name, split_of
from vprim.errors import VprimError

_BATCH_ROWS = 32


def _parquet_records(folder: SourceFolder, file: str) -> Iterator[tuple[str, dict[str, Any]]]:
    try:
        with pq.ParquetFile(folder.path(file)) as table:
            rows = (row for batch in table.iter_batches(_BATCH_ROWS) for row in batch.to_pylist())
            yield from ((f"{file}: row {number}", row) for number, row in enumerate(rows, 1))
    except (pa.ArrowException, OSError) as error:
        raise VprimError(f"{folder.root / file} is not valid Parquet: {error}. Export it again.") from None


def records(folder: SourceFolder, file: str) -> Iterator[tuple[str, dict[str, Any]]]:
    suffix = file.lower().rpartition(".")[2]
    if suffix == "parquet":
        return _parquet_records(folder, file)
    if suffix == "jsonl":
        return ((where, fields(line)) for where, line in json_lines(folder, file))
    if suffix == "json":
        return ((f"{file}: item {n}", fields(one)) for n, one in enumerate(items(load_json(folder, file)), 1))
    return csv_records(folder, file)


def pluck(value: Any, path: str) -> Any:
    """A list of objects gives the list of their fields, so it reads as an object of lists does."""
    if isinstance(value, list):
        return [pluck(one, path) for one in value]
    members = {key.lower(): inner for key, inner in fields(value).items()}
    first, dot, rest = path.lower().partition(".")
    return pluck(members.get(first), rest) if dot and path.lower() not in members else members.get(path.lower())


def _coordinates(record: dict[str, Any], mapping: FieldMapping) -> list[Any]:
    """Each object's numbers."""
    columns = [pluck(record, path) for path in mapping.coordinates]
    if all(column in (None, "", []) for column in columns):
        return []
    if len(columns) > 1:
        lists = [column if isinstance(column, list) else [column] for column in columns]
        return [[one[n] if n < len(one) else None for one in lists] for n in range(max(map(len, lists)))]
    if isinstance(cell := columns[0], str):
        groups = re.findall(r"[^\[\]()]*\d[^\[\]()]*", cell) or [cell] * bool(cell.strip("[]() "))
        return [re.split(r"[\s,;]+", group.strip()) for group in groups]
    return cell if any(isinstance(one, list) for one in items(cell)) else [cell]


def _rows(record: dict[str, Any], mapping: FieldMapping, where: str) -> Iterator[Row]:
    objects = _coordinates(record, mapping)
    if not objects and pluck(record, mapping.coordinates[0]) != [] and (label := pluck(record, mapping.label)):
        yield Row(where, mapping.names.get(identifier(label), identifier(label)), problem="it has no coordinates")
    columns = [pluck(record, path) if path else None for path in (mapping.label, mapping.ignore)]
    labels, flags = (column if isinstance(column, list) else [column] * len(objects) for column in columns)
    for number, given in enumerate(objects):
        place = f"{where}, object {number + 1}" if len(objects) > 1 else where
        if not len(labels) == len(flags) == len(objects):
            yield Row(place, None, problem=f"its row has {len(objects)} objects and {len(labels)} classes")
            continue
        # An object may have several names, of which the first is the usual one.
        label = next(iter(items(labels[number])), None) if isinstance(labels[number], list) else labels[number]
        name = None if label is None else mapping.names.get(identifier(label), identifier(label))
        values = numbers(items(given))
        if values is None or len(values) != mapping.width:
            yield Row(place, name, problem=f"its coordinates are not {mapping.width} numbers")
        else:
            a, b, c, d = (values * 2)[:4]
            yield Row(place, name, (a, b, c, d), is_set(flags[number]), mapping.layout == "xy")


def _wanted(file: str, picture: Any, split: Split | None) -> Wanted:
    """A picture at a web address is never fetched. It is looked for in the source, by its name."""
    name = str((picture.get("path") if isinstance(picture, dict) else picture) or "")
    if re.match(r"\w+://", name):
        name = posixpath.basename(unquote(urlsplit(name).path))
    return Wanted.named_in(file, name, split)


def read_numbers(folder: SourceFolder, files: list[str], mapping: FieldMapping) -> Reading:
    """Rows hold their numbers as the table has them, until `finish`."""
    reading = Reading(exhaustive=mapping.exhaustive)
    named: dict[Wanted, tuple[str, list[Row]]] = {}
    for file in files:
        for number, (where, record) in enumerate(records(folder, file), 1):
            declared = split_of(str(pluck(record, mapping.split))) if mapping.split else None
            split = most_held_out((declared, split_in_name(file)))
            rows, picture = list(_rows(record, mapping, where)), pluck(record, mapping.picture)
            if isinstance(encoded := fields(picture).get("bytes") or picture, bytes):
                reading.entries.append(
                    Entry(where, folder.include_picture(f"{file}#{number:06d}", encoded), split, rows)
                )
            else:
                named.setdefault(_wanted(file, picture, split), (where, []))[1].extend(rows)
    entries = [(Entry(where, None, wanted.split, rows), wanted) for wanted, (where, rows) in named.items()]
    reading.entries += pair(folder, entries)
    return reading


def finish(reading: Reading, mapping: FieldMapping) -> Reading:
    for entry in reading.entries:
        entry.fractions = mapping.scale != "pixels"
        for row in entry.rows:
            row.box = row.box and mapping.box(row.box)
    return reading
