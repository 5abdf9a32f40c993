"""The second stage: both review steps of the paper's section 2.3.3, for each source."""

from collections.abc import Iterable
from heapq import nsmallest
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from vprim.curation.crawl import CrawlReport
from vprim.curation.pictures import digest_of, labels_of, lot, pixels_of
from vprim.data.dataset import Dataset
from vprim.data.images import encode, shrink
from vprim.data.sample import Record, Sample
from vprim.data.versioned import Versioned
from vprim.errors import VprimError
from vprim.judges.endpoint import FALLBACK, EndpointSettings, endpoint_for
from vprim.judges.review import SAMPLED_PICTURES, Evidence, LabelledPicture, ReviewJudge, Verdict
from vprim.judges.review_drawing import draw, refit
from vprim.judges.review_endpoint import EndpointJudge
from vprim.judges.review_rules import RuleJudge
from vprim.parallel import in_threads
from vprim.progress import Progress
from vprim.settings import Settings, Share, require_known

_EXAMINED_SIDE = 512
_DRAWN_SIDE = 336
_UNDECODABLE = Verdict(
    verdict="DISCARD", score=0, reason="None of its sampled pictures can be decoded.", judge="rules", checks={}
)


class ReviewSettings(Settings):
    """Who judges sources, and how strictly. Rules judge unless an endpoint or a local model is named."""

    endpoint: EndpointSettings | None = None
    local_model: str | None = None
    """A Hugging Face vision-language model's name or folder."""
    strict: bool = False
    """Discard a source that the user named as a crawled one would be, instead of warning."""
    verdicts: dict[str, Literal["keep", "discard"]] = Field(default_factory=dict)
    """By source name, the user's own decision, which overrides the judge's."""
    max_bad_labels: Share = 0.3
    """Step I discards a source when more than this share of its boxes has a defective class name."""
    examined_pictures: int = Field(24, ge=SAMPLED_PICTURES)
    """Pictures of each source in which the rules look for missing and misplaced boxes."""
    seed: int = 0
    """Decides which pictures are sampled."""

    @model_validator(mode="after")
    def _one_judge(self) -> Self:
        if self.endpoint and self.local_model:
            raise ValueError("give either endpoint or local_model, not both")
        return self


class SourceReview(Record):
    kept: bool
    overridden: bool = False
    """The user decided, in `review.verdicts`."""
    semantic: Verdict
    geometric: Verdict
    pictures: list[str]
    """The sampled pictures with their boxes drawn, relative to the report."""


class ReviewReport(Versioned):
    FILE = "review.json"
    sources: dict[str, SourceReview]


def examine(dataset: Iterable[Sample], settings: ReviewSettings) -> list[LabelledPicture]:
    def has_boxes(sample: Sample) -> bool:
        return any(not one.ignore for one in labels_of(sample).objects)

    chosen = nsmallest(
        settings.examined_pictures,
        filter(has_boxes, dataset),
        key=lambda sample: lot(digest_of(sample), settings.seed, "review"),
    )
    return [
        refit(labels_of(sample), shrink(pixels, _EXAMINED_SIDE))
        for sample in chosen
        if (pixels := pixels_of(sample)) is not None
    ]


def _save_pictures(evidence: Evidence, out: Path, name: str) -> list[str]:
    (out / "pictures" / name).mkdir(parents=True, exist_ok=True)
    paths = []
    for number, picture in enumerate(evidence.sampled, 1):
        paths.append(f"pictures/{name}/{number}.jpg")
        (out / paths[-1]).write_bytes(encode(draw(picture, _DRAWN_SIDE), "jpg"))
    return paths


def _objections(*steps: Verdict) -> str:
    return " ".join(step.reason for step in steps if step.verdict == "DISCARD")


def review_source(
    crawled: Path, crawl: CrawlReport, name: str, judge: ReviewJudge, settings: ReviewSettings, out: Path
) -> SourceReview:
    evidence = Evidence(crawl.sources[name].per_class, examine(Dataset(crawled / name), settings))
    if evidence.pictures:
        steps = judge.semantic(evidence), judge.geometric(evidence)
    elif crawl.named_by_user(name):
        raise VprimError(f"None of the pictures sampled from {name} can be decoded. Replace the damaged files.")
    else:
        steps = _UNDECODABLE, _UNDECODABLE
    kept = all(step.verdict == "KEEP" for step in steps) or (crawl.named_by_user(name) and not settings.strict)
    decided = settings.verdicts.get(name)
    return SourceReview(
        kept=decided == "keep" if decided else kept,
        overridden=bool(decided),
        semantic=steps[0],
        geometric=steps[1],
        pictures=_save_pictures(evidence, out, name),
    )


def review(
    crawled: Path, settings: ReviewSettings, out: Path, progress: Progress, judge: ReviewJudge | None = None
) -> ReviewReport:
    """Writes `out/review.json` and the sampled pictures. A `judge` that needs torch is handed in."""
    crawl, rules = CrawlReport.load(crawled), RuleJudge(settings.max_bad_labels)
    require_known(settings.verdicts, [*crawl.sources, *crawl.failed], "review.verdicts", "source")
    chosen = judge or (EndpointJudge(endpoint_for(settings.endpoint), rules) if settings.endpoint else rules)
    names, workers = list(crawl.sources), settings.endpoint.concurrency if settings.endpoint else None
    results = in_threads(lambda name: review_source(crawled, crawl, name, chosen, settings, out), names, workers)
    reviews: dict[str, SourceReview] = {}
    for name, one in zip(names, results, strict=True):
        reviews[name] = one
        if crawl.named_by_user(name) and not one.overridden and (found := _objections(one.semantic, one.geometric)):
            kept = "is kept only because you named it (review.strict would discard it)"
            progress.warn(f"{name} {kept if one.kept else 'is discarded'}. {found}")
        if FALLBACK in (one.semantic.judge, one.geometric.judge):
            progress.warn(f"The endpoint failed on {name}, so rules judged it.")
        progress.advance(len(reviews), len(names))
    return ReviewReport(sources=reviews).save(out)
