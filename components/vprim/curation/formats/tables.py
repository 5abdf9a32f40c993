"""Tables of boxes or points in any layout. The mapping is the user's, an endpoint's or a guess, and is checked."""

import json
import re
from itertools import islice
from typing import Any

from vprim.curation.cards import readme
from vprim.curation.folder import SourceFolder
from vprim.curation.formats.guessing import declared_names, field_names, guess_mapping
from vprim.curation.formats.mapping import FieldMapping
from vprim.curation.formats.reading import Loss, Reading
from vprim.curation.formats.records import finish, read_numbers, records
from vprim.curation.frames import fits
from vprim.curation.headers import Size
from vprim.errors import VprimError
from vprim.judges.endpoint import EndpointSettings, endpoint_for
from vprim.primitives import PixelBox

KINDS = {
    "imagefolder": r"(.*/)?metadata\.(jsonl|csv|parquet)",
    "parquet": r".*\.parquet",
    "csv": r".*\.[ct]sv",
    "json": r".*\.jsonl?",
}
_RECORDS_SEEN, _RECORDS_SHOWN = 50, 3
_README_SHOWN, _RECORD_SHOWN = 20_000, 2000
_NEARLY_ALL = 0.9
_FRACTION_AT_MOST = 1.05
_TO_EDIT = f"If that is wrong, edit the data set's {FieldMapping.FILE} and give it with --mapping or crawl.mappings."
_INSTRUCTIONS = (
    "You see the README of a data set of boxes or points, the names of its fields and its first rows. Say which "
    "fields hold the pictures, the classes and the coordinates, and how the coordinates are laid out. Use only the "
    "field names given. If the classes are numbers, copy their names from the README."
)

_Measured = list[tuple[PixelBox, Size | None]]


def find(folder: SourceFolder, kind: str) -> list[str]:
    return [file for file in folder.files if re.fullmatch(KINDS[kind], file, re.IGNORECASE)]


def _measure(folder: SourceFolder, reading: Reading) -> _Measured:
    """Each row's numbers, with its picture's size."""
    measured: _Measured = []
    for entry in reading.entries:
        header = folder.header(entry.picture) if entry.picture else None
        measured += [(row.box, header.upright if header else None) for row in entry.rows if row.box]
    return measured


def _fitting(measured: _Measured, mapping: FieldMapping) -> int:
    count = 0
    for numbers, size in measured:
        left, top, right, bottom = box = mapping.box(numbers)
        if mapping.scale != "pixels":
            box, size = (1000 * left, 1000 * top, 1000 * right, 1000 * bottom), (1000, 1000)
        has_extent = left < right and top < bottom and max(box) > _FRACTION_AT_MOST
        count += (has_extent or mapping.layout == "xy") and (size is None or fits(box, size))
    return count


def _settle(reading: Reading, measured: _Measured, mapping: FieldMapping) -> FieldMapping:
    """Chooses the scale and the layout that the field names leave open."""
    largest = [max(numbers) for numbers, _ in measured]
    if mapping.scale == "pixels" and sum(at <= _FRACTION_AT_MOST for at in largest) > _NEARLY_ALL * len(largest):
        mapping = mapping.model_copy(update={"scale": "fractions"})
    if len(mapping.coordinates) == 1 and mapping.layout != "xy":
        layouts = ("xywh", "xyxy", "cxcywh") if mapping.scale == "fractions" else ("xywh", "xyxy")
        counts = {layout: _fitting(measured, mapping.model_copy(update={"layout": layout})) for layout in layouts}
        best = [layout for layout in layouts if counts[layout] == max(counts.values())]
        mapping = mapping.model_copy(update={"layout": best[0]})
        if len(best) > 1:
            reading.notes.append(f"Its boxes fit equally as {' and as '.join(best)}, and nothing declares which.")
    return mapping


def _propose(
    folder: SourceFolder, names: list[str], first: list[dict[str, Any]], endpoint: EndpointSettings
) -> FieldMapping | None:
    rows = [json.dumps(one, default=lambda value: f"({type(value).__name__})") for one in first[:_RECORDS_SHOWN]]
    material = {
        "readme": readme(folder)[:_README_SHOWN],
        "fields": ", ".join(names),
        "rows": "\n".join(row[:_RECORD_SHOWN] for row in rows),
    }
    proposed = endpoint_for(endpoint).ask(_INSTRUCTIONS, material, FieldMapping)
    return proposed and proposed.model_copy(update={"format_version": FieldMapping.VERSION})


def _absent_field(mapping: FieldMapping, names: list[str]) -> str | None:
    used = filter(None, [mapping.picture, mapping.label, *mapping.coordinates, mapping.ignore, mapping.split])
    return next((name for name in used if name.lower() not in names), None)


def _read(folder: SourceFolder, tables: dict[str, list[str]], mapping: FieldMapping) -> Reading:
    files = [file for file, names in tables.items() if not _absent_field(mapping, names)]
    if not files:
        file, names = next(iter(tables.items()))
        absent = _absent_field(mapping, names)
        raise VprimError(f"{folder.root / file} has no field {absent!r}. Its fields are {', '.join(names)}.")
    declared = declared_names(folder, files[0], mapping.label)
    mapping = mapping.model_copy(update={"names": mapping.names or declared})
    reading = read_numbers(folder, files, mapping)
    reading.mapping = mapping
    reading.skipped += [
        Loss(where=file, reason="it lacks the mapping's fields") for file in tables if file not in files
    ]
    return reading


def _read_proposal(folder: SourceFolder, tables: dict[str, list[str]], proposed: FieldMapping | None) -> Reading | None:
    """None unless its fields exist and nearly all of the boxes then fit their pictures."""
    if proposed is None or all(_absent_field(proposed, names) for names in tables.values()):
        return None
    reading = _read(folder, tables, proposed)
    rows = [row for entry in reading.entries for row in entry.rows]
    found = not folder.pictures or any(entry.picture for entry in reading.entries)
    enough = _NEARLY_ALL * len(rows)
    named = sum(bool(row.label) for row in rows) > enough
    return reading if found and named and _fitting(_measure(folder, reading), proposed) > enough else None


def _read_guess(folder: SourceFolder, tables: dict[str, list[str]]) -> Reading:
    guessed = next(filter(None, map(guess_mapping, tables.values())), None)
    if guessed is None:
        file, names = next(iter(tables.items()))
        raise VprimError(
            f"{folder.root / file} holds no labels that vprim recognises. Its fields are {', '.join(names) or 'none'}. "
            "Name the picture, class and coordinate fields in a field mapping, with --mapping or crawl.mappings."
        )
    reading = _read(folder, tables, guessed)
    reading.mapping = _settle(reading, _measure(folder, reading), reading.mapping or guessed)
    return reading


def read(
    folder: SourceFolder, files: list[str], mapping: FieldMapping | None, endpoint: EndpointSettings | None
) -> Reading:
    first = {file: [record for _, record in islice(records(folder, file), _RECORDS_SEEN)] for file in files}
    tables = {file: list(dict.fromkeys(x for one in seen for x in field_names(one))) for file, seen in first.items()}
    if mapping:
        return finish(_read(folder, tables, mapping), mapping)
    richest = max(files, key=lambda file: len(tables[file]))
    proposed = _propose(folder, tables[richest], first[richest], endpoint) if endpoint else None
    reading = _read_proposal(folder, tables, proposed)
    author = f"{endpoint.model} proposed" if endpoint and reading else "its field names suggest"
    if reading is None:
        reading = _read_guess(folder, tables)
        reading.notes += ["The endpoint proposed no mapping that fits the data."] * bool(endpoint)
    used = reading.mapping
    assert used
    reading.notes.append(
        f"{', '.join(used.coordinates)} was read as {used.layout} in {used.scale}, as {author}. {_TO_EDIT}"
    )
    return finish(reading, used)
