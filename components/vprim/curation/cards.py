"""What a source says about itself: its README, its licence and its declared class names."""

import posixpath
import re
from typing import Any

import yaml

from vprim.curation.folder import SourceFolder

UNKNOWN_LICENSE = "unknown"
_LONGEST = 200_000
_FRONT_MATTER = re.compile(r"\A\s*---\s*\n(.*?)\n---", re.DOTALL)
_LICENSE_LINE = re.compile(r"^ *licen[cs]e: *(\S.{0,99}?)\s*$", re.IGNORECASE | re.MULTILINE)
_LICENSE_TITLES = {
    "mit license": "mit",
    "apache license version 2.0": "apache-2.0",
    "gnu general public license version 3": "gpl-3.0",
    "gnu affero general public license version 3": "agpl-3.0",
    "attribution 4.0 international": "cc-by-4.0",
    "attribution-sharealike 4.0 international": "cc-by-sa-4.0",
    "attribution-noncommercial 4.0 international": "cc-by-nc-4.0",
    "cc0 1.0 universal": "cc0-1.0",
}


def _texts(folder: SourceFolder, *starts: str) -> dict[str, str]:
    """By file, the outermost first."""
    files = [file for file in folder.files if file.rpartition("/")[2].lower().startswith(starts)]
    files.sort(key=lambda file: file.count("/"))
    return {file: folder.read(file)[:_LONGEST].decode("utf-8-sig", "replace") for file in files}


def readme(folder: SourceFolder) -> str:
    return next(iter(_texts(folder, "readme").values()), "")


def _front_matter(text: str) -> dict[str, Any]:
    found = _FRONT_MATTER.match(text)
    try:
        # Aliases can make a short card stand for an endless one.
        plain = found and not any(isinstance(token, yaml.AliasToken) for token in yaml.scan(found[1]))
        card = yaml.load(found[1], yaml.BaseLoader) if found and plain else None
    except (yaml.YAMLError, RecursionError):
        return {}
    return card if isinstance(card, dict) else {}


def license_of(folder: SourceFolder) -> str:
    for text in _texts(folder, "readme").values():
        if declared := _front_matter(text).get("license"):
            return ", ".join(map(str, declared)) if isinstance(declared, list) else str(declared)
        if line := _LICENSE_LINE.search(text):
            return line[1]
    for file, text in _texts(folder, "license", "licence", "copying").items():
        title = " ".join(text[:400].lower().split())
        known = (name for words, name in _LICENSE_TITLES.items() if words in title)
        return next(known, f"see {posixpath.basename(file)}")
    return UNKNOWN_LICENSE


def declared_classes(folder: SourceFolder) -> dict[str, dict[str, str]]:
    """The class tables among the features in a Hugging Face card, by the name of their field."""
    return class_tables(_front_matter(readme(folder)).get("dataset_info"))


def class_tables(features: Any, field: str = "") -> dict[str, dict[str, str]]:
    """Reads features as cards spell them, and as the metadata of Parquet files does."""
    tables: dict[str, dict[str, str]] = {}
    if isinstance(features, list):
        for one in features:
            tables |= class_tables(one, field)
    elif isinstance(features, dict):
        table = features if features.get("_type") == "ClassLabel" else features.get("class_label")
        names = table.get("names") if isinstance(table, dict) else None
        if isinstance(names, list | dict):
            pairs = names.items() if isinstance(names, dict) else enumerate(names)
            return {field: {str(number): str(name) for number, name in pairs}}
        named = features["name"] if isinstance(features.get("name"), str) else field
        for key, inner in features.items():
            wraps = key in ("feature", "dtype", "sequence", "list", "struct")
            tables |= class_tables(inner, named if wraps else key)
    return tables
