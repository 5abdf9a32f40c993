"""A source's files. Readers open only what is listed here, so no label file can lead them outside the source."""

import io
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from vprim.curation.headers import MAX_PICTURE_BYTES, Header, read_header, too_large
from vprim.errors import VprimError

MAX_LABEL_BYTES = 2 * 2**30
PICTURE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff")
_READING = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_PEEK_BYTES = 2**16


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def list_files(root: Path, inside: str = "") -> Iterator[str]:
    if not root.is_dir():
        raise VprimError(f"{root} is not a folder. Give the folder that holds both the pictures and their labels.")
    with os.scandir(root / inside) as entries:
        for entry in entries:
            if is_hidden(entry.name):
                continue
            if entry.is_symlink() and not Path(os.path.realpath(entry.path)).is_relative_to(root.resolve()):
                raise VprimError(
                    f"{entry.path} is a link that leaves the source. Put a copy of its target there, or remove it."
                )
            if not entry.name.isascii() and entry.name.encode(errors="replace").decode() != entry.name:
                raise VprimError(f"The name of {entry.path!a} is not UTF-8. Rename it.")
            if entry.is_file():
                yield inside + entry.name
            elif entry.is_dir(follow_symlinks=False):
                yield from list_files(root, f"{inside}{entry.name}/")


class SourceFolder:
    """Files are named by their path inside the source, with forward slashes. Hidden ones are left out."""

    def __init__(self, root: Path, files: list[str], scratch: Path) -> None:
        self.root, self.scratch = root, scratch
        self._prefix = f"{root}/"
        self._index(files)
        self.label_file: str | None = None
        """The one to read, if the user named one."""
        self._elsewhere: dict[str, str] = {}

    def include(self, files: dict[str, Path]) -> None:
        """Adds files that lie somewhere else, each under a name inside the source."""
        self._elsewhere |= {name: str(path) for name, path in files.items()}
        self._index({*self.files, *files})

    def _index(self, files: Iterable[str]) -> None:
        self.files = sorted(files)
        self._by_suffix: dict[str, list[str]] = defaultdict(list)
        for file in self.files:
            self._by_suffix[file[file.rfind(".") :].lower()].append(file)
        self.pictures = self.ending(*PICTURE_SUFFIXES)

    def include_picture(self, name: str, encoded: bytes) -> str:
        """Adds a picture that a label file holds. It waits on disk, so that memory does not grow with the source."""
        if name not in self._elsewhere:
            path = self.scratch / f"picture-{len(self._elsewhere)}"
            path.write_bytes(encoded)
            self._elsewhere[name] = str(path)
        return name

    def path(self, file: str) -> str:
        return self._elsewhere.get(file) or self._prefix + file

    def ending(self, *suffixes: str) -> list[str]:
        return sorted(file for suffix in suffixes for file in self._by_suffix[suffix])

    def peek(self, file: str) -> bytes:
        """The start of a file in lower case and without the padding of wide encodings, to recognise it by."""
        with Path(self.path(file)).open("rb") as stream:
            return stream.read(_PEEK_BYTES).replace(b"\0", b"").lower()

    def _read(self, file: str, limit: int) -> bytes | None:
        # Making a Path and a file object takes longer than reading a small file does.
        descriptor = os.open(self.path(file), _READING)
        try:
            content = os.read(descriptor, _PEEK_BYTES)
            if not os.read(descriptor, 1):
                return content
            if os.fstat(descriptor).st_size > limit:
                return None
            os.lseek(descriptor, 0, os.SEEK_SET)
            return io.FileIO(descriptor, closefd=False).readall()
        finally:
            os.close(descriptor)

    def read(self, file: str) -> bytes:
        if (content := self._read(file, MAX_LABEL_BYTES)) is None:
            raise VprimError(f"{self.root / file} is larger than the limit of {MAX_LABEL_BYTES >> 20} MiB. Split it.")
        return content

    def text(self, file: str) -> str:
        try:
            return self.read(file).decode().removeprefix("\ufeff")
        except UnicodeDecodeError:
            raise VprimError(f"{self.root / file} is not UTF-8 text. Save it as UTF-8.") from None

    def lines(self, file: str) -> list[tuple[int, str]]:
        """The lines that are not empty, stripped, each with its number."""
        return [(number, line) for number, line in enumerate(map(str.strip, self.text(file).splitlines()), 1) if line]

    def picture(self, file: str) -> tuple[bytes, Header | None]:
        """There is no header if the file is not a picture. A picture past the limits is an error."""
        if (encoded := self._read(file, MAX_PICTURE_BYTES)) is None:
            raise too_large(self._prefix + file)
        return encoded, read_header(encoded, self._prefix + file)

    def header(self, picture: str) -> Header | None:
        return self.picture(picture)[1]
