"""A source's files. Readers open only what is listed here, so no label file can lead them outside the source."""

import os
from collections.abc import Iterator
from pathlib import Path

from vprim.curation.headers import Header, read_header
from vprim.errors import VprimError

MAX_LABEL_BYTES = 2**30
PICTURE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff")
_PEEK_BYTES = 2**16


def _list_files(root: Path, folder: Path) -> Iterator[str]:
    for path in folder.iterdir():
        if path.name.startswith(".") or path.name == "__MACOSX":
            continue
        if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(root):
            raise VprimError(f"{path} is a link that leaves the source. Put a copy of its target there, or remove it.")
        if path.name.encode(errors="replace").decode() != path.name:
            raise VprimError(f"The name of {str(path)!a} is not UTF-8. Rename it.")
        if path.is_file():
            yield path.relative_to(root).as_posix()
        elif path.is_dir() and not path.is_symlink():
            yield from _list_files(root, path)


class SourceFolder:
    """Files are named by their path inside the source, with forward slashes. Hidden ones are left out."""

    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise VprimError(f"{root} is not a folder. Give the folder that holds both the pictures and their labels.")
        self.root = root.resolve()
        self.files = sorted(_list_files(self.root, self.root))
        self.pictures = self.ending(*PICTURE_SUFFIXES)
        self._headers: dict[str, Header | None] = {}

    def ending(self, *suffixes: str) -> list[str]:
        return [file for file in self.files if file.lower().endswith(suffixes)]

    def peek(self, file: str) -> bytes:
        """The start of a file in lower case and without the padding of wide encodings, to recognise it by."""
        with (self.root / file).open("rb") as stream:
            return stream.read(_PEEK_BYTES).replace(b"\0", b"").lower()

    def read(self, file: str) -> bytes:
        path = self.root / file
        if path.stat().st_size > MAX_LABEL_BYTES:
            raise VprimError(f"{path} is larger than the limit of {MAX_LABEL_BYTES // 2**20} MiB. Split it.")
        return path.read_bytes()

    def lines(self, file: str) -> list[tuple[int, str]]:
        """The lines that are not empty, stripped, each with its number."""
        try:
            text = self.read(file).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise VprimError(f"{self.root / file} is not UTF-8 text. Save it as UTF-8.") from None
        return [(number, line.strip()) for number, line in enumerate(text.splitlines(), 1) if line.strip()]

    def header(self, picture: str) -> Header | None:
        if picture not in self._headers:
            self._headers[picture] = read_header(self.root / picture)
        return self._headers[picture]
