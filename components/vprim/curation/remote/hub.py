"""The Hugging Face hub: search, pin and download. Its address and token come from HF_ENDPOINT and HF_TOKEN."""

import os
import time
from collections.abc import Callable, Iterator
from itertools import count, product
from pathlib import Path
from typing import Literal, TypeVar

from huggingface_hub import DatasetInfo, HfApi, RepoFile, errors
from huggingface_hub.utils import parse_ratelimit_headers
from huggingface_hub.utils.tqdm import disable_progress_bars

from vprim.curation.archives import inside_name
from vprim.curation.cards import UNKNOWN_LICENSE
from vprim.curation.layout import folder_split, split_in_name
from vprim.curation.remote.search import HubSearch
from vprim.curation.remote.source import RemoteFile, RemoteSource, is_wanted, within
from vprim.errors import VprimError

_ResultT = TypeVar("_ResultT")
_RETRIES = 5
_LONGEST_WAIT = 310
"""The hub counts requests in windows of five minutes."""
_BUSY = (429, 500, 502, 503, 504)
_ORDERS: tuple[Literal["likes", "downloads"], ...] = ("likes", "downloads")
_PICTURE_OR_ITS_LABELS = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".txt", ".xml")


def _api() -> HfApi:
    return HfApi(endpoint=os.environ.get("HF_ENDPOINT"))


def _pause(error: errors.HfHubHTTPError, attempt: int) -> float:
    limits, asked = parse_ratelimit_headers(error.response.headers), error.response.headers.get("Retry-After", "")
    if limits and not limits.remaining:
        return limits.reset_in_seconds
    return int(asked) if asked.isdecimal() else 2**attempt


def _patiently(call: Callable[[], _ResultT], address: str) -> _ResultT:
    """The client waits out a rate limit on downloads and later pages, but not on other calls."""
    for attempt in count():
        try:
            return call()
        except errors.GatedRepoError:
            raise VprimError(f"{address} is gated. Accept its terms on the hub, and set HF_TOKEN.") from None
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
            raise VprimError(f"The hub has no {address}. Check its name; a private one needs HF_TOKEN.") from None
        except errors.HfHubHTTPError as error:
            status, pause = error.response.status_code, _pause(error, attempt)
            if status not in _BUSY or attempt == _RETRIES or pause > _LONGEST_WAIT:
                raise VprimError(f"The hub answered {status} for {address}. Try again later.") from None
            time.sleep(pause)
        except (errors.HTTPError, OSError, ValueError) as error:
            raise VprimError(f"{address} cannot be fetched: {str(error).strip().splitlines()[0]}") from None
    raise AssertionError


def _licenses(info: DatasetInfo) -> list[str]:
    return [tag.removeprefix("license:") for tag in info.tags or () if tag.startswith("license:")]


def _is_held_out(path: str) -> bool:
    """A picture called `test_1.jpg` says nothing of its split, and its folder does."""
    split = folder_split(path) if path.lower().endswith(_PICTURE_OR_ITS_LABELS) else split_in_name(path)
    return split in ("val", "test")


def pin(address: str, max_bytes: int, crawled: bool = False) -> RemoteSource:
    """`address` is hf://OWNER/NAME, and may end in @ and a branch, tag or commit."""
    name, _, revision = address.removeprefix("hf://").removeprefix("datasets/").rstrip("/").partition("@")
    info = _patiently(lambda: _api().dataset_info(name, revision=revision or None), address)
    tree = _patiently(
        lambda: list(_api().list_repo_tree(name, recursive=True, revision=info.sha, repo_type="dataset")), address
    )
    listed = {inside_name(one.path, address): one for one in tree if isinstance(one, RepoFile)}
    files = [
        RemoteFile(path=path, bytes=one.size, digest=one.lfs.sha256 if one.lfs else one.blob_id)
        for path, one in sorted(listed.items())
        if is_wanted(path)
    ]
    training = [file for file in files if not (crawled and _is_held_out(file.path))]
    kept = within(training, max_bytes, address, may_cut=crawled)
    left_out = {
        "of validation and test splits": len(files) - len(training),
        "over the limit": len(training) - len(kept),
    }
    return RemoteSource(
        address=f"hf://{name}",
        revision=info.sha or "",
        files=kept,
        license=", ".join(_licenses(info)) or None,
        crawled=crawled,
        notes=tuple(f"{number} files {why} were not fetched." for why, number in left_out.items() if number),
    )


def _ranked(search: HubSearch) -> list[DatasetInfo]:
    """By the sum of their places by likes and by downloads."""

    def listed(tag: str, order: Literal["likes", "downloads"]) -> list[DatasetInfo]:
        return _patiently(
            lambda: list(_api().list_datasets(filter=tag, search=search.text, sort=order, limit=search.candidates)),
            f"the search for {tag}",
        )

    found = {one.id: one for tag, order in product(search.tags, _ORDERS) for one in listed(tag, order)}
    places = dict.fromkeys(found, 0)
    for order in _ORDERS:
        for place, name in enumerate(sorted(found, key=lambda name: (-(getattr(found[name], order) or 0), name))):
            places[name] += place
    ranked = (found[name] for name in sorted(found, key=lambda name: (places[name], name)))
    return [
        one for one in ranked if (one.likes or 0) >= search.min_likes and (one.downloads or 0) >= search.min_downloads
    ]


def crawl(search: HubSearch, max_bytes: int, named: list[RemoteSource]) -> Iterator[RemoteSource]:
    """The most popular sources that pass, and on the way to them those that do not, each with its problem."""
    seen = {source.content: source.address for source in named}
    taken = size = 0
    for info in _ranked(search):
        address, licenses = f"hf://{info.id}", _licenses(info) or [UNKNOWN_LICENSE]
        if taken == search.sources:
            return
        if any(source.address == address for source in named):
            continue
        try:
            if search.licenses and not set(licenses) <= set(search.licenses):
                raise VprimError(f"Its licence, {', '.join(licenses)}, is not among crawl.hub.licenses.")
            source = pin(address, max_bytes, crawled=True)
            if source.content in seen:
                raise VprimError(f"It holds the same files as {seen[source.content]}.")
            if size + source.bytes > search.max_total_bytes:
                raise VprimError("It would take the crawl past crawl.hub.max_total_bytes.")
            if info.gated:
                _patiently(lambda: _api().auth_check(info.id, repo_type="dataset"), address)  # noqa: B023
        except VprimError as error:
            yield RemoteSource(address=address, crawled=True, problem=str(error))
        else:
            seen[source.content], taken, size = address, taken + 1, size + source.bytes
            yield source


def download(source: RemoteSource, file: RemoteFile, folder: Path) -> None:
    disable_progress_bars()
    name = source.address.removeprefix("hf://")
    _patiently(
        lambda: _api().hf_hub_download(
            name, file.path, repo_type="dataset", revision=source.revision, local_dir=folder
        ),
        source.address,
    )
