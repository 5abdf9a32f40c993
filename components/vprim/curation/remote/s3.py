"""S3 and servers like it. The address and keys come from AWS's usual environment variables, and from nowhere else."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit
from uuid import uuid4

from minio import Minio
from minio.error import MinioException, S3Error
from urllib3.exceptions import HTTPError

from vprim.curation.archives import inside_name
from vprim.curation.remote.source import RemoteFile, RemoteSource, is_wanted, within
from vprim.errors import VprimError

_VARIABLES = ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_REGION")


@cache
def _client(url: str | None, key: str | None, secret: str | None, token: str | None, region: str | None) -> Minio:
    server = urlsplit(url or "https://s3.amazonaws.com")
    secure = server.scheme != "http"
    return Minio(server.netloc, access_key=key, secret_key=secret, session_token=token, secure=secure, region=region)


@contextmanager
def _connected(address: str) -> Iterator[Minio]:
    try:
        yield _client(*map(os.environ.get, _VARIABLES))
    except (MinioException, HTTPError, ValueError) as error:
        cause = error.code if isinstance(error, S3Error) else type(error).__name__
        if cause == "PreconditionFailed":
            raise VprimError(f"{address} changed while it was being read. Run the command again.") from None
        raise VprimError(f"{address} cannot be read: {cause}. Check it, and {', '.join(_VARIABLES[:3])}.") from None


def pin(address: str, max_bytes: int) -> RemoteSource:
    """`address` names a folder of objects, or one zip or Parquet file. Their ETags pin them."""
    bucket, _, path = address.removeprefix("s3://").rstrip("/").partition("/")
    with _connected(address) as client:
        listed = {one.object_name or "": one for one in client.list_objects(bucket, prefix=path, recursive=True)}
    parent = path.rpartition("/")[0] if path in listed else path
    start = f"{parent}/" if parent else ""
    files = [
        RemoteFile(path=inside_name(key.removeprefix(start), address), bytes=one.size or 0, digest=one.etag or "")
        for key, one in sorted(listed.items())
        if (key == path if path in listed else key.startswith(start)) and is_wanted(key.removeprefix(start))
    ]
    return RemoteSource(address=f"s3://{bucket}/{parent}".rstrip("/"), files=within(files, max_bytes, address, False))


def download(source: RemoteSource, file: RemoteFile, folder: Path) -> None:
    bucket, _, key = f"{source.address}/{file.path}".removeprefix("s3://").partition("/")
    partial = folder / f".{uuid4().hex}"
    (folder / file.path).parent.mkdir(parents=True, exist_ok=True)
    with (
        _connected(source.address) as client,
        client.get_object(bucket, key, request_headers={"If-Match": f'"{file.digest}"'}) as response,
        partial.open("wb") as stream,
    ):
        stream.writelines(response.stream(2**20))
    partial.replace(folder / file.path)
