"""The base of every part of a recipe."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from vprim.errors import VprimError

Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    """Frozen, and strict about unknown names."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def require_known(names: Iterable[str], known: Collection[str], setting: str, kind: str) -> None:
    by_lower = {name.lower(): name for name in known}
    for name in names:
        if name not in known:
            close = get_close_matches(name.lower(), by_lower, n=1)
            cure = f"Did you mean {by_lower[close[0]]!r}?" if close else f"There are: {', '.join(known) or 'none'}."
            raise VprimError(f"{setting} names {name!r}, and there is no such {kind}. {cure}")
