"""Importing labels whose pictures lie in another folder, into a folder that holds nothing yet."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from vprim.curation.folder import SourceFolder
from vprim.curation.importing import ImportReport, import_source
from vprim.data.dataset import require_unused
from vprim.errors import VprimError


def _gather(source: Path, images: Path, into: Path) -> None:
    labels, pictures = {source.name: source}, SourceFolder(images)
    if not source.is_file():
        labels = {name: source / name for name in SourceFolder(source).files}
    extra = [name for name in pictures.pictures if not (images / name).resolve().is_relative_to(source.resolve())]
    for name, path in (labels | {f"images/{name}": images / name for name in extra}).items():
        (into / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, into / name)


def import_gathered(source: Path, images: Path | None, out: Path, format: str | None) -> ImportReport:
    """`source` is a folder, or a label file whose pictures are in `images` or else beside it."""
    require_unused(out)
    name = source.resolve().stem if source.is_file() else source.resolve().name
    if images is None and not source.is_file():
        return import_source(source, out, name, format)
    # Readers never leave their source folder, so labels and pictures are copied into one.
    with TemporaryDirectory() as temporary:
        together = Path(temporary).resolve()
        _gather(source, images or source.parent, together)
        try:
            return import_source(together, out, name, format)
        except VprimError as error:
            raise VprimError(str(error).replace(str(together), str(source))) from None
