"""One source into one data set, accounting for every box that it holds."""

import gc
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import starmap
from pathlib import Path

import msgspec
from pydantic import Field

from vprim.curation.cards import UNKNOWN_LICENSE, license_of
from vprim.curation.checking import Checker, ClassNames
from vprim.curation.folder import SourceFolder
from vprim.curation.formats import recognise
from vprim.curation.formats.mapping import FieldMapping
from vprim.curation.formats.reading import Loss
from vprim.curation.gathering import open_source
from vprim.curation.layout import fold
from vprim.data.dataset import Row, require_unused, write_rows
from vprim.data.sample import Record
from vprim.errors import VprimError
from vprim.judges.endpoint import EndpointSettings
from vprim.primitives import PixelBox
from vprim.progress import SILENT, Progress
from vprim.settings import require_known

_PROGRESS_EVERY = 256


class ImportOptions(Record):
    format: str | None = None
    """Recognised from the files unless it is named."""
    images: Path | None = None
    mapping: Path | None = None
    """A field mapping, for a table."""
    endpoint: EndpointSettings | None = None
    """Proposes a field mapping where there is none."""
    rename: dict[str, str] = Field(default_factory=dict)
    license: str | None = None
    inner_zips: bool = False
    train_only: bool = False


class ImportReport(Record):
    """Every box that was read is in `boxes`, `ignored` or `dropped`."""

    format_version: int = 1
    format: str
    license: str = UNKNOWN_LICENSE
    images: int
    boxes: int
    """Single objects kept."""
    per_class: dict[str, int]
    ignored: int
    """Crowd and ignore regions, kept with their flag."""
    dropped: list[Loss]
    clipped: int
    """Kept boxes that ran a little past the picture's edge."""
    skipped: list[Loss]
    """Whole pictures and label files that were not used."""
    notes: list[str]


class _Object(msgspec.Struct, gc=False):
    box: PixelBox
    label: str
    ignore: bool


class _Labels(msgspec.Struct, gc=False, tag="labels", tag_field="kind"):
    """Is stored as `data.sample.Labels` is, and is much quicker to make."""

    width: int
    height: int
    objects: list[_Object]
    incomplete: list[str]
    exhaustive: bool


@contextmanager
def _without_cycle_collection() -> Iterator[None]:
    """Readers make many objects and no cycles, and searching those again and again is slow."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _class_notes(classes: Iterable[str]) -> Iterator[str]:
    spellings = defaultdict(list)
    for label in classes:
        spellings[fold(label)].append(label)
    for labels in spellings.values():
        if len(labels) > 1:
            yield f"The classes {' and '.join(map(repr, labels))} differ only in letter case, and were kept apart."
    if spellings and all(label.isdigit() for label in spellings):
        yield "The class names are only numbers. Name them with --rename 0=NAME or crawl.rename, so prompts can ask."


class _Import:
    def __init__(self, folder: SourceFolder, options: ImportOptions) -> None:
        self.folder, self.options = folder, options
        mapping = FieldMapping.read(options.mapping) if options.mapping else None
        self.format, files = recognise(folder, options.format, mapping, options.endpoint)
        self.reading = self.format.read(folder, files)
        self.license = options.license or license_of(folder)
        self.checker = self._new_checker()

    def _new_checker(self) -> Checker:
        return Checker(self.folder, self.reading, ClassNames(self.options.rename), self.options.train_only)

    @cached_property
    def _classes(self) -> set[str]:
        """Takes a pass of its own, which only a source with a loss of unknown class needs."""
        return {label for one in self._new_checker().pictures() for _, label, ignore in one.objects if not ignore}

    def samples(self, name: str, progress: Progress) -> Iterator[Row]:
        for number, picture in enumerate(self.checker.pictures()):
            if number % _PROGRESS_EVERY == 0:
                progress.advance(number, len(self.reading.entries))
            width, height = picture.header.upright
            # A dropped box may leave a real object unlabelled, so its class cannot be counted in this picture.
            unsure = (picture.unsure | self._classes) - {""} if "" in picture.unsure else picture.unsure
            objects = list(starmap(_Object, sorted(picture.objects)))
            labels = _Labels(width, height, objects, sorted(unsure), self.reading.exhaustive)
            license = self.options.license or picture.license or self.license
            yield {
                "id": f"{name}/{picture.item}",
                "task": "detection",
                "images": (picture.encoded,),
                "prompt": "",
                "think": False,
                "truth": msgspec.json.encode(labels),
                "provenance": {"source": name, "item": picture.item, "split": picture.split, "license": license},
            }
        self._require_boxes()

    def _require_boxes(self) -> None:
        if not self.checker.per_class:
            losses = self.checker.dropped + self.checker.skipped
            cause = f" The first loss is {losses[0].where}: {losses[0].reason}." if losses else ""
            raise VprimError(f"{self.folder.root} holds no usable box.{cause} Correct its {self.format.name} labels.")
        spelt = {ClassNames.tidy(label) for label in self.checker.names if label}
        require_known(map(ClassNames.tidy, self.options.rename), sorted(spelt), "The renaming", "class")

    def report(self) -> ImportReport:
        checker = self.checker
        return ImportReport(
            format=self.format.name,
            license=self.license,
            images=checker.images,
            boxes=checker.per_class.total(),
            per_class=dict(sorted(checker.per_class.items())),
            ignored=checker.ignored,
            dropped=checker.dropped,
            clipped=checker.clipped,
            skipped=checker.skipped,
            notes=[*checker.notes, *_class_notes(sorted(checker.per_class))],
        )


def count_labels(source: Path, options: ImportOptions) -> ImportReport:
    """Accounts for a source's labels without its pictures, and writes nothing."""
    with open_source(source, options.images, options.inner_zips) as folder:
        work = _Import(folder, options)
        work.checker.count_without_pictures()
        return work.report()


def _write(work: _Import, out: Path, name: str, progress: Progress) -> None:
    existed = out.exists()
    try:
        write_rows(out, work.samples(name, progress))
    except BaseException:
        with suppress(OSError):
            for shard in out.glob("part-*.parquet"):
                shard.unlink()
            if not existed:
                out.rmdir()
        raise
    if work.reading.mapping:
        work.reading.mapping.save(out)


@_without_cycle_collection()
def import_source(
    source: Path, out: Path, name: str, options: ImportOptions | None = None, progress: Progress = SILENT
) -> ImportReport:
    """Writes the data set `out`, or nothing."""
    options = options or ImportOptions()
    if out.resolve() == source.resolve():
        raise VprimError(f"The data set cannot be written over its source, {source}. Choose a new folder.")
    require_unused(out)
    with open_source(source, options.images, options.inner_zips) as folder:
        work = _Import(folder, options)
        if not folder.pictures and not any(entry.picture for entry in work.reading.entries):
            work.checker.count_without_pictures()
            counts = work.report()
            raise VprimError(
                f"{folder.root} holds {counts.format} labels but no pictures: {counts.boxes:,} boxes, "
                f"{counts.ignored:,} ignored and {len(counts.dropped):,} dropped, for {len(work.reading.entries):,} "
                "absent pictures. Put the pictures in that folder, or name theirs with --images."
            )
        _write(work, out, name, progress)
        return work.report()
