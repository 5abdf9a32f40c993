"""Zip files, checked as a whole before anything is unpacked."""

import re
import shutil
import zipfile
import zlib
from pathlib import Path

from vprim.curation.folder import is_hidden
from vprim.errors import VprimError

MAX_UNPACKED_BYTES = 100 * 2**30
MAX_MEMBERS = 2_000_000
MAX_RATIO = 200
"""Of unpacked to packed size. Pictures hardly shrink, and labels some tenfold."""
_ANY_RATIO_BELOW = 64 * 2**20


def inside_name(name: str, where: object) -> str:
    """A name that an archive or a server gives, as a path that stays inside its source."""
    name = name.replace("\\", "/")
    if re.match(r"/|[A-Za-z]:", name) or ".." in name.split("/"):
        raise VprimError(f"{where} holds {name!r}, a path that leaves the source. Remove that file.")
    return "/".join(part for part in name.split("/") if part not in ("", "."))


def _members(archive: zipfile.ZipFile, path: Path) -> dict[str, zipfile.ZipInfo]:
    listed = archive.infolist()
    size = sum(member.file_size for member in listed)
    if len(listed) > MAX_MEMBERS or size > min(
        MAX_UNPACKED_BYTES, max(_ANY_RATIO_BELOW, MAX_RATIO * path.stat().st_size)
    ):
        raise VprimError(
            f"{path} unpacks to {size >> 20:,} MiB in {len(listed):,} files, past the limit for an archive "
            f"({MAX_UNPACKED_BYTES >> 30} GiB, {MAX_RATIO} times its own size, {MAX_MEMBERS:,} files). "
            "If you trust it, unpack it and give the folder."
        )
    members: dict[str, zipfile.ZipInfo] = {}
    for member in listed:
        name = inside_name(member.filename, path)
        wanted = not member.filename.endswith(("/", "\\")) and not any(map(is_hidden, name.split("/")))
        if wanted and members.setdefault(name, member) is not member:
            raise VprimError(f"{path} holds {name!r} twice. Pack it again.")
    return members


def unpack(path: Path, into: Path) -> dict[str, Path]:
    """Where each member now lies, by its name. Files are numbered, so a name never reaches the disk."""
    into.mkdir()
    try:
        with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
            places = {}
            for number, (name, member) in enumerate(_members(archive, path).items()):
                places[name] = into / str(number)
                # zipfile stops at a member's declared size.
                with archive.open(member) as packed, places[name].open("wb") as file:
                    shutil.copyfileobj(packed, file)
            return places
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeDecodeError) as error:
        raise VprimError(
            f"{path} cannot be unpacked: {error}. Pack it again with UTF-8 names and no password."
        ) from None
