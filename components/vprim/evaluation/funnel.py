"""What the report says of the sources: how many passed each step, and why the others did not."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from vprim.curation.balance import BalanceReport
from vprim.curation.crawl import CrawlReport
from vprim.curation.formats.reading import Loss
from vprim.curation.review import ReviewReport
from vprim.data.images import data_url

_WITH_PICTURES = 200
"""Of more sources than this, the rest are shown without their pictures, to keep the page small enough to open."""
_REASONS_SHOWN = 5


class Step(NamedTuple):
    title: str
    sources: int
    pictures: int | None


def _reasons(losses: Iterable[Loss]) -> list[tuple[str, int]]:
    return Counter(loss.reason for loss in losses).most_common(_REASONS_SHOWN)


def funnel_of(crawled: Path, reviewed: Path, balanced: Path) -> dict[str, Any]:
    """The variables of funnel.html.j2."""
    crawl, reviews = CrawlReport.load(crawled), ReviewReport.load(reviewed).sources
    balance = BalanceReport.load(balanced).sources

    def step(title: str, names: list[str]) -> Step:
        return Step(title, len(names), sum(crawl.sources[name].images for name in names))

    def after(title: str, *counts: str) -> Step:
        left = [sum(getattr(source, count) for count in counts) for source in balance.values()]
        return Step(title, sum(map(bool, left)), sum(left))

    return {
        "steps": [
            Step("Named or found", len(crawl.sources) + len(crawl.failed), None),
            step("Imported", list(crawl.sources)),
            step(
                "Kept at step I, labels",
                [n for n, one in reviews.items() if one.kept or one.semantic.verdict == "KEEP"],
            ),
            step("Kept at step II, boxes", list(balance)),
            after("Not held out", "train", "rl", "duplicates", "unreadable", "dropped_by_sampling"),
            after("Sampled by category", "train", "rl", "duplicates", "unreadable"),
            after("Readable and no duplicate", "train", "rl"),
        ],
        "crawl": crawl,
        "reviews": reviews,
        "balance": balance,
        "reasons": _reasons,
        "review_pictures": {
            name: [data_url((reviewed / path).read_bytes()) for path in review.pictures]
            for name, review in list(reviews.items())[:_WITH_PICTURES]
        },
    }
