"""The base of every part of a recipe."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from vprim.errors import VprimError

Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    """Frozen, and strict about unknown names."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _names_are_known(cls, given: Any) -> Any:
        for name in given if isinstance(given, dict) else ():
            if name not in cls.model_fields:
                raise ValueError(f"there is no setting {name!r}. {suggest(name, cls.model_fields)}")
        return given


def suggest(name: object, known: Collection[str]) -> str:
    by_lower = {one.lower(): one for one in known}
    close = get_close_matches(str(name).lower(), by_lower, n=1)
    return f"Did you mean {by_lower[close[0]]!r}?" if close else f"There are: {', '.join(known) or 'none'}."


def require_known(names: Iterable[str], known: Collection[str], setting: str, kind: str) -> None:
    for name in names:
        if name not in known:
            raise VprimError(f"{setting} names {name!r}, and there is no such {kind}. {suggest(name, known)}")


def explain(error: ValidationError, prefix: str) -> str:
    """The first thing that is wrong with some settings, in one line. `prefix` comes before its name."""
    problem = error.errors()[0]
    where = (prefix + ".".join(part for part in problem["loc"] if isinstance(part, str))).rstrip(". ")
    return f"{where}: {problem['msg'].removeprefix('Value error, ')}"
