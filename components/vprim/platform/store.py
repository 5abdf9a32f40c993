"""The object store: folders that are named by their content and never change."""

import hashlib
import os
import shutil
from pathlib import Path

from vprim.data.sample import Record


def _files(folder: Path) -> list[Path]:
    if folder.is_file():
        return [folder]
    found, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        place = Path(parent).resolve()
        # Links are followed as far as they stay inside, which is as far as anything is read.
        if place in seen or not place.is_relative_to(folder.resolve()):
            folders.clear()
            continue
        seen.add(place)
        folders.sort()
        found += [path for name in sorted(names) if (path := Path(parent, name)).is_file()]
    return found


class Stored(Record):
    """Names a folder by its content. This is all that travels between stages."""

    digest: str
    bytes: int


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in _files(folder))


def describe(folder: Path) -> Stored:
    """By the files' content and their names inside the folder. Where the folder is does not matter."""
    digest = hashlib.sha256()
    for path in _files(folder):
        with path.open("rb") as file:
            digest.update(bytes(path.relative_to(folder)) + b"\0" + hashlib.file_digest(file, "sha256").digest())
    return Stored(digest=digest.hexdigest()[:32], bytes=_size(folder))


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root

    def path(self, stored: Stored) -> Path:
        return self.root / "artifacts" / stored.digest

    def holds(self, stored: Stored) -> bool:
        return self.path(stored).is_dir() and _size(self.path(stored)) == stored.bytes

    def add(self, folder: Path) -> Stored:
        """Moves `folder`, which lies under `root`, into the store in one step."""
        stored = describe(folder)
        if not self.holds(stored):
            shutil.rmtree(self.path(stored), ignore_errors=True)
            self.path(stored).parent.mkdir(exist_ok=True)
            try:
                folder.rename(self.path(stored))
            except OSError:
                if not self.holds(stored):  # else another run has just stored the same content
                    raise
        return stored
