"""What paths say: a file's split, and which picture a label belongs to."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from functools import lru_cache
from typing import Literal, NamedTuple

from vprim.curation.folder import SourceFolder
from vprim.errors import VprimError

Split = Literal["train", "val", "test"]

_ROLE = r"(?:jpeg)?images?|imgs?|pictures|photos|labels?|annotations?|anns?|xmls?"
_SPLIT = re.compile(
    rf"(?<![a-z])(?:(?P<train>train(?:ing|val)?)|(?P<val>val(?:id(?:ation)?)?)|(?P<test>test(?:ing)?))"
    rf"(?:[^a-z]*(?:{_ROLE}|set|data|split|coco|dev))*[^a-z]*$"
)
_SPLITS: tuple[Split, ...] = ("train", "val", "test")


@lru_cache(maxsize=4096)
def split_of(path: str) -> Split | None:
    """The split named by the last part of `path` that names one, such as `valid` or `instances_train2017`."""
    for part in reversed(path.lower().split("/")):
        if found := _SPLIT.search(part):
            return next(split for split in _SPLITS if found[split])
    return None


def folder_split(file: str) -> Split | None:
    return split_of(posixpath.dirname(file))


def most_held_out(splits: Iterable[Split | None]) -> Split | None:
    """A picture that is listed for both training and testing must not be trained on."""
    return max(filter(None, splits), key=_SPLITS.index, default=None)


def fold(name: str) -> str:
    """Equal for names that a Windows or macOS disk takes for the same."""
    return unicodedata.normalize("NFC", name).casefold()


def stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


class Wanted(NamedTuple):
    """Where a label file says, or suggests by its own place, that a picture is."""

    path: str
    split: Split | None

    @classmethod
    def at(cls, file: str) -> "Wanted":
        return cls(file, folder_split(file))

    @classmethod
    def named_in(cls, label_file: str, name: str, split: Split | None) -> "Wanted":
        name = re.sub(r"^[A-Za-z]:/", "/", name.strip().replace("\\", "/"))
        path = posixpath.normpath(posixpath.join(posixpath.dirname(label_file), name))
        return cls(path, split or folder_split(path))


@lru_cache(maxsize=4096)
def _own_folders(folder: str) -> tuple[str, ...]:
    """The same for `images/day1` and `labels/day1`."""
    return tuple(part for part in fold(folder).split("/") if part and not re.fullmatch(_ROLE, part))


_CLUES: tuple[Callable[[Wanted], Hashable], ...] = (
    lambda wanted: posixpath.dirname(wanted.path),
    lambda wanted: _own_folders(posixpath.dirname(wanted.path)),
    lambda wanted: _own_folders(posixpath.dirname(wanted.path))[-1:],
    lambda wanted: wanted.split,
    lambda wanted: None,
)
"""What must agree besides the name, from the surest clue to none at all."""


def find_pictures(
    folder: SourceFolder,
    wanted: Iterable[Wanted],
    name_of: Callable[[str], str] = posixpath.basename,
    taken: Collection[str] = (),
) -> dict[Wanted, str]:
    """Pairs a label with a picture only where a clue leaves one of each, so it never guesses between namesakes."""
    found: dict[Wanted, str] = {}
    missing, free = set(wanted), set(folder.pictures).difference(taken)
    for attempt, clue in enumerate((_CLUES[0], *_CLUES)):
        # Exact spelling goes first, since a Linux folder may hold both a.jpg and A.jpg.
        spell: Callable[[str], str] = fold if attempt else str
        groups: dict[Hashable, tuple[list[Wanted], list[str]]] = defaultdict(lambda: ([], []))
        for one in missing:
            groups[clue(one), spell(name_of(one.path))][0].append(one)
        for picture in free if missing else ():
            groups[clue(Wanted.at(picture)), spell(name_of(picture))][1].append(picture)
        for asking, pictures in groups.values():
            if len(pictures) == len({one.path for one in asking}) == 1:
                splits = {folder_split(asking[0].path), folder_split(pictures[0])} - {None}
                if len(splits) < 2:
                    found |= dict.fromkeys(asking, pictures[0])
                    missing.difference_update(asking)
                    free.remove(pictures[0])
    if outside := sorted(one.path for one in missing if one.path.startswith(("/", "../"))):
        raise VprimError(
            f"A label file in {folder.root} names {outside[0]}, which is outside the source. "
            "Copy that picture into the source."
        )
    return found
