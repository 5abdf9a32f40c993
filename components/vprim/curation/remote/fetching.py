"""Pins remote sources, and brings their files onto this machine."""

import re
from pathlib import Path
from types import ModuleType

from filelock import FileLock

from vprim.curation.remote.source import RemoteFile, RemoteSource
from vprim.errors import VprimError
from vprim.home import home
from vprim.parallel import in_threads

_CONNECTIONS = 8


def _client_for(address: str) -> ModuleType:
    if address.startswith("hf://"):
        from vprim.curation.remote import hub

        return hub
    from vprim.curation.remote import s3

    return s3


def name_of_remote(address: str) -> str:
    """`owner--name` for the hub, and the last part of an S3 path."""
    scheme, _, path = address.rstrip("/").partition("://")
    if scheme == "hf":
        return path.removeprefix("datasets/").partition("@")[0].replace("/", "--")
    return re.sub(r"\.(zip|parquet)$", "", path.rpartition("/")[2], flags=re.IGNORECASE)


def pin(address: str, max_bytes: int) -> RemoteSource:
    source: RemoteSource = _client_for(address).pin(address, max_bytes)
    return source


def fetch(source: RemoteSource) -> Path:
    """A file that is there is whole, so an interrupted download goes on from the next one."""
    folder, client = home() / "downloads" / source.key, _client_for(source.address)
    folder.mkdir(parents=True, exist_ok=True)

    def bring(file: RemoteFile) -> None:
        path = folder / file.path
        if not path.is_file():
            client.download(source, file, folder)
        if path.stat().st_size != file.bytes:
            path.unlink()
            raise VprimError(f"{source.address} sent a {file.path} of another size than it lists. Try again.")

    with FileLock(folder / ".lock"):
        list(in_threads(bring, source.files, _CONNECTIONS))
    return folder
