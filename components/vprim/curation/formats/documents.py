"""Label files as JSON, XML or rows of a table."""

import csv
import io
import json
import re
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from vprim.curation.folder import SourceFolder
from vprim.errors import VprimError

_DELIMITERS = ",;\t|"
_GROUPED_OR_DECIMAL = re.compile(r"[1-9],\d{3}")
_LINES_SNIFFED = 20
_LONGEST_LINE = 2**12


def _parse_json(content: bytes | str, where: object) -> Any:
    try:
        return json.loads(content, object_pairs_hook=lambda pairs: {key.lower(): value for key, value in pairs})
    except (ValueError, RecursionError) as error:
        raise VprimError(f"{where} is not valid UTF-8 JSON: {error}. Export it again.") from None


def load_json(folder: SourceFolder, file: str) -> Any:
    """With its keys in lower case."""
    return _parse_json(folder.read(file), folder.root / file)


def json_lines(folder: SourceFolder, file: str) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(io.StringIO(folder.text(file), newline=None), 1):
        if line.strip():
            yield f"{file}: line {number}", _parse_json(line, f"{folder.root / file}, line {number},")


def fields(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def load_xml(folder: SourceFolder, file: str, root_tag: str) -> Element:
    """With its tags in lower case. A file that is not the XML asked for raises `ParseError`."""
    try:
        root: Element = ElementTree.fromstring(folder.read(file))
    except DefusedXmlException:
        raise VprimError(f"{folder.root / file} declares XML entities, which are unsafe. Remove its DOCTYPE.") from None
    except (ValueError, LookupError) as error:
        raise ParseError(str(error)) from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
        element.attrib = {name.lower(): value for name, value in element.attrib.items()}
    if root.tag != root_tag:
        raise ParseError(f"its root is <{root.tag}>")
    return root


def csv_rows(folder: SourceFolder, file: str) -> Iterator[tuple[str, list[str]]]:
    """The rows that are not empty. The delimiter is one that most of the first lines have."""
    text = folder.text(file)
    lines = [line for line in text[: _LINES_SNIFFED * _LONGEST_LINE].splitlines() if line.strip()][:_LINES_SNIFFED]
    # Commas may be decimal ones, so the other delimiters go first.
    usual = [one for one in _DELIMITERS[1:] if sum(one in line for line in lines) > 0.6 * len(lines)]
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=(usual or [","])[0], skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield f"{file}: line {reader.line_num}", cells
    except csv.Error as error:
        raise VprimError(f"{folder.root / file}, line {reader.line_num}: {error}. Export it again.") from None


def csv_records(folder: SourceFolder, file: str) -> Iterator[tuple[str, dict[str, str]]]:
    """By their header's names, in lower case. Titles above the header are passed over."""
    header: list[str] = []
    comma_separated = not set(folder.peek(file).decode(errors="replace")) & set(_DELIMITERS[1:])
    for where, cells in csv_rows(folder, file):
        if not header:
            header = [cell.lower() for cell in cells] if sum(map(bool, cells)) >= 3 else []
            if repeated := [name for name in header if name and header.count(name) > 1]:
                raise VprimError(f"{folder.root / file} has two columns named {repeated[0]!r}. Give each its own name.")
        elif any(cells[len(header) :]):
            raise VprimError(f"{folder.root}/{where} has more cells than the header. Quote cells that hold a comma.")
        elif unclear := next(filter(_GROUPED_OR_DECIMAL.fullmatch, cells * comma_separated), None):
            raise VprimError(
                f"{folder.root}/{where}: {unclear} may be thousands or decimals. Write it without a comma."
            )
        elif [cell.lower() for cell in cells] != header:
            yield where, dict(zip(header, cells + [""] * len(header), strict=False))
