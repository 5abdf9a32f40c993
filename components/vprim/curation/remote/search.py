"""What to look for on the hub."""

from pydantic import Field, NonNegativeInt, PositiveInt

from vprim.settings import Settings

_OPEN = (
    "apache-2.0",
    "mit",
    "bsd-2-clause",
    "bsd-3-clause",
    "cc0-1.0",
    "cc-by-2.0",
    "cc-by-3.0",
    "cc-by-4.0",
    "odc-by",
)


class HubSearch(Settings):
    tags: tuple[str, ...] = Field(("task_categories:object-detection", "grounding"), min_length=1)
    """A data set needs one of them."""
    text: str | None = None
    """Must be part of its name."""
    licenses: tuple[str, ...] = _OPEN
    """As the hub spells them. An empty list takes any, even none."""
    min_likes: NonNegativeInt = 0
    min_downloads: NonNegativeInt = 0
    candidates: PositiveInt = 1000
    """Listed for each tag, by likes and again by downloads."""
    sources: PositiveInt = 20
    max_total_bytes: PositiveInt = 20 * 2**30
