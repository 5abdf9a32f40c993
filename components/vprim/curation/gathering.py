"""A folder, a zip file or a label file, with pictures that may lie elsewhere, as one folder of files."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from vprim.curation.archives import unpack
from vprim.curation.folder import PICTURE_SUFFIXES, SourceFolder, is_hidden, list_files
from vprim.curation.layout import names_a_role
from vprim.errors import VprimError


def _is_zip(source: Path) -> bool:
    return source.is_file() and source.suffix.lower() == ".zip"


def extent_of(source: Path) -> Path:
    """The file or folder that holds all that is read. A label file's pictures lie beside it, or beside its folder."""
    if not source.exists():
        raise VprimError(f"The source {source} is not a folder, a zip file, a label file, hf://ID or s3://PATH.")
    source = source.resolve()
    if source.is_dir() or _is_zip(source):
        return source
    beside = (name.lower().endswith(PICTURE_SUFFIXES) for name in list_files(source.parent))
    return source.parent.parent if names_a_role(source.parent.name) and not any(beside) else source.parent


def _open(source: Path, images: Path | None, scratch: Path) -> SourceFolder:
    root, source = extent_of(source), source.resolve()
    if _is_zip(source):
        folder = SourceFolder(root, [], scratch)
        folder.include(unpack(root, scratch / "archive"))
    elif source.is_file() and images:
        # Its neighbours may name its classes.
        beside = [path for path in source.parent.iterdir() if path.is_file() and not is_hidden(path.name)]
        names = [path.name for path in beside if path.suffix.lower() not in PICTURE_SUFFIXES and not path.is_symlink()]
        folder = SourceFolder(source.parent, names, scratch)
    else:
        folder = SourceFolder(root, list(list_files(root)), scratch)
    # A YOLO YAML stands for its whole folder.
    if source.is_file() and source.suffix.lower() not in (".zip", ".yaml", ".yml"):
        folder.label_file = source.relative_to(folder.root).as_posix()
    if images and not (folder.pictures and images.resolve().is_relative_to(folder.root)):
        pictures = [name for name in list_files(images) if name.lower().endswith(PICTURE_SUFFIXES)]
        folder.include({f"images/{name}": images / name for name in pictures})
    return folder


@contextmanager
def open_source(source: Path, images: Path | None = None, inner_zips: bool = False) -> Iterator[SourceFolder]:
    """With `inner_zips`, `data/train.zip` stands for a folder `data/train`, as in repositories."""
    try:
        with TemporaryDirectory() as scratch:
            folder = _open(source, images, Path(scratch))
            for number, file in enumerate(folder.ending(".zip") if inner_zips else ()):
                members = unpack(Path(folder.path(file)), Path(scratch, f"archive-{number}"))
                folder.include({f"{posixpath.splitext(file)[0]}/{name}": path for name, path in members.items()})
            yield folder
    except PermissionError as error:
        raise VprimError(f"There is no permission to use {error.filename}. Change its permissions.") from None
