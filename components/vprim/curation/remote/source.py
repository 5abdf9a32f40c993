"""A remote source, pinned: all that one worker needs to fetch and import it, and all that the cache key needs."""

import hashlib
import re
from collections.abc import Sequence

from vprim.curation.folder import is_hidden
from vprim.data.sample import Record
from vprim.data.versioned import Versioned
from vprim.errors import VprimError

_DATA = re.compile(r".*\.(jpe?g|jfif|png|webp|bmp|tiff?|jsonl?|xml|txt|[ct]sv|parquet|odgt|ya?ml|names|zip)", re.I)
_CARD = re.compile(r"(.*/)?(readme|licen[cs]e|copying)[^/]*", re.I)


class RemoteFile(Record):
    path: str
    bytes: int
    digest: str
    """As the server gives it."""


class RemoteSource(Versioned):
    FILE = "remote-source.json"
    address: str
    """hf://ID or s3://BUCKET/PREFIX."""
    revision: str = ""
    files: tuple[RemoteFile, ...] = ()
    license: str | None = None
    crawled: bool = False
    """A search found it; the user did not name it."""
    notes: tuple[str, ...] = ()
    problem: str | None = None
    """Why a crawled source is not fetched."""

    @property
    def origin(self) -> str:
        return f"{self.address}@{self.revision}" if self.revision else self.address

    @property
    def bytes(self) -> int:
        return sum(file.bytes for file in self.files)

    @property
    def key(self) -> str:
        return hashlib.sha256(repr((self.origin, self.files)).encode()).hexdigest()[:32]

    @property
    def content(self) -> frozenset[str]:
        """Equal for two uploads of the same data under other names and cards."""
        return frozenset(file.digest for file in self.files if not _CARD.fullmatch(file.path))


def is_remote(source: object) -> bool:
    return isinstance(source, str) and source.startswith(("hf://", "s3://"))


def is_wanted(path: str) -> bool:
    """Scripts, pickles and weights are never fetched."""
    return bool(_DATA.fullmatch(path) or _CARD.fullmatch(path)) and not any(map(is_hidden, path.split("/")))


def within(files: Sequence[RemoteFile], limit: int, address: str, may_cut: bool) -> tuple[RemoteFile, ...]:
    """Parquet shards stand alone, so a source that may be cut keeps its first ones."""
    kept, size = list(files), sum(file.bytes for file in files)
    shards = [file for file in files if file.path.lower().endswith(".parquet")]
    left_out = set()
    while may_cut and size > limit and len(shards) > 1:
        size -= shards[-1].bytes
        left_out.add(shards.pop())
    if size > limit:
        raise VprimError(f"{address} has {size:,} bytes, over the limit of {limit:,}. Raise crawl.max_source_bytes.")
    if not any(not _CARD.fullmatch(file.path) for file in kept):
        raise VprimError(f"{address} has no pictures or label files to train on. A loading script is never run.")
    return tuple(file for file in kept if file not in left_out)
