"""What paths say: a file's split, and which picture a label belongs to."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from typing import Literal, NamedTuple

from vprim.curation.folder import SourceFolder
from vprim.errors import VprimError

Split = Literal["train", "val", "test"]

_ROLE = r"(?:jpeg)?images?|imgs?|pictures|photos|labels?|annotations?|anns?|xmls?"
_SPLIT = re.compile(
    rf"(?<![a-z])(?:(?P<train>train(?:ing|val)?)|(?P<val>val(?:id(?:ation)?)?)|(?P<test>test(?:ing)?))"
    rf"(?:[^a-z]*(?:{_ROLE}|set|data|split|coco|dev))*[^a-z]*$"
)
_DRIVE = re.compile(r"^[A-Za-z]:/")
_PLAIN_NAME = re.compile(r"\w[\w.-]*")
_SPLITS: tuple[Split, ...] = ("train", "val", "test")


@lru_cache(maxsize=4096)
def split_of(path: str) -> Split | None:
    """The split named by the last part of `path` that names one, such as `valid` or `instances_train2017`."""
    for part in reversed(path.lower().split("/")):
        if found := _SPLIT.search(part):
            return next(split for split in _SPLITS if found[split])
    return None


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def base_name(path: str) -> str:
    return path.rpartition("/")[2]


def stem(path: str) -> str:
    name = base_name(path)
    return name.rpartition(".")[0] or name


def folder_split(file: str) -> Split | None:
    return split_of(folder_of(file))


@lru_cache(maxsize=4096)
def split_in_name(file: str) -> Split | None:
    """Also where more follows the split's name, as in `test-00000-of-00001-3f2a.parquet`."""
    return most_held_out(map(split_of, re.split(r"[-_. ]", stem(file)))) or folder_split(file)


def names_a_role(folder: str) -> bool:
    return bool(re.fullmatch(_ROLE, fold(folder)))


def most_held_out(splits: Iterable[Split | None]) -> Split | None:
    """A picture that is listed for both training and testing must not be trained on."""
    return max(filter(None, splits), key=_SPLITS.index, default=None)


def fold(name: str) -> str:
    """Equal for names that a Windows or macOS disk takes for the same."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()


class Wanted(NamedTuple):
    """Where a label file says, or suggests by its own place, that a picture is."""

    path: str
    split: Split | None

    @classmethod
    def at(cls, file: str) -> "Wanted":
        return cls(file, folder_split(file))

    @classmethod
    def named_in(cls, label_file: str, name: str, split: Split | None) -> "Wanted":
        if not _PLAIN_NAME.fullmatch(name):
            name = _DRIVE.sub("/", name.strip().replace("\\", "/"))
            path = posixpath.normpath(posixpath.join(folder_of(label_file), name))
        else:
            path = label_file[: label_file.rfind("/") + 1] + name
        return cls(path, split or folder_split(path))


@lru_cache(maxsize=4096)
def _own_folders(folder: str) -> tuple[str, ...]:
    """The same for `images/day1` and `labels/day1`."""
    return tuple(part for part in fold(folder).split("/") if part and not names_a_role(part))


_CLUES: tuple[Callable[[str, Split | None], Hashable], ...] = (
    lambda folder, split: folder,
    lambda folder, split: _own_folders(folder),
    lambda folder, split: _own_folders(folder)[-1:],
    lambda folder, split: split,
    lambda folder, split: None,
)
"""What must agree besides the name, from the surest clue to none at all."""


def _only_bearers(paths: Iterable[str], names: Iterable[str]) -> dict[str, str | None]:
    """By name, the one path that has it, or None where several do."""
    bearers: dict[str, str | None] = {}
    for path, name in zip(paths, names, strict=True):
        if bearers.setdefault(name, path) != path:
            bearers[name] = None
    return bearers


def _pair(asking: list[Wanted], pictures: list[str], name_of: Callable[[str], str]) -> Iterator[tuple[Wanted, str]]:
    offered = _only_bearers(pictures, map(name_of, pictures))
    names = [name_of(one.path) for one in asking]
    asked = _only_bearers((one.path for one in asking), names)
    for one, name in zip(asking, names, strict=True):
        if asked[name] and (picture := offered.get(name)):
            own, its = folder_split(one.path), folder_split(picture)
            if own == its or not own or not its:
                yield one, picture


def find_pictures(
    folder: SourceFolder,
    wanted: Iterable[Wanted],
    name_of: Callable[[str], str] = base_name,
    taken: Collection[str] = (),
) -> dict[Wanted, str]:
    """Pairs a label with a picture only where a clue leaves one of each, so it never guesses between namesakes."""
    found: dict[Wanted, str] = {}
    missing, free = list(wanted), folder.pictures
    for attempt, clue in enumerate((_CLUES[0], *_CLUES)):
        missing = [one for one in missing if one not in found]
        if not missing:
            break
        used = {*taken, *found.values()}
        free = [picture for picture in free if picture not in used]
        groups: dict[Hashable, tuple[list[Wanted], list[str]]] = defaultdict(lambda: ([], []))
        for (place, split), run in groupby(missing, lambda one: (folder_of(one.path), one.split)):
            groups[clue(place, split)][0].extend(run)
        for place, pictures in groupby(free, folder_of):
            groups[clue(place, split_of(place))][1].extend(pictures)
        for asking, offered in filter(all, groups.values()):
            # Exact spelling goes first, since a Linux folder may hold both a.jpg and A.jpg.
            found.update(_pair(asking, offered, (lambda path: fold(name_of(path))) if attempt else name_of))
    outside = sorted(one.path for one in missing if one not in found and one.path.startswith(("/", "../")))
    if outside and folder.pictures:
        raise VprimError(
            f"A label file in {folder.root} names {outside[0]}, which is outside the source. "
            "Copy that picture into the source."
        )
    return found
