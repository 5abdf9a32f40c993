"""Reading the label files and finding the pictures of a scene-graph data set."""

import codecs
import unicodedata
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import AfterValidator, TypeAdapter, ValidationError

from vprim.errors import VprimError
from vprim.primitives import plain

_ContentT = TypeVar("_ContentT")
MAX_BYTES = 2**30
_PICTURES = (".png", ".jpg", ".jpeg")

Word = Annotated[str, AfterValidator(lambda text: plain(unicodedata.normalize("NFKC", text)).lower().rstrip(". "))]
"""A label, in one spelling however it was typed."""


def label_files(folder: Path, ending: str) -> list[Path]:
    """Those in the folder, or one level down, whose names end so in any letter case."""
    paths = [path for pattern in ("*", "*/*") for path in folder.glob(pattern) if not path.name.startswith(".")]
    return sorted(path for path in paths if path.name.lower().endswith(ending.lower()))


def read_json(path: Path, form: TypeAdapter[_ContentT], what: str) -> _ContentT:
    if path.stat().st_size > MAX_BYTES:
        raise VprimError(f"{path} is larger than {MAX_BYTES:,} bytes. Split it.")
    try:
        return form.validate_json(path.read_bytes().removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        where = ".".join(map(str, problem["loc"])) or "its top"
        raise VprimError(f"{path} is not {what} in UTF-8 JSON. At {where}: {problem['msg']}.") from None


def pictures_in(folder: Path) -> dict[str, Path]:
    """By name without its ending. Labels never supply a path, so they cannot lead outside the folder."""
    return {path.stem: path for path in sorted(folder.rglob("*")) if path.suffix.lower() in _PICTURES}
