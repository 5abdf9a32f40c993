"""The second stage: both review steps of the paper's section 2.3.3, for each source."""

from heapq import nsmallest
from pathlib import Path

import cv2
from pydantic import Field

from vprim.curation.crawl import CrawlReport
from vprim.curation.pictures import digest_of, labels_of, lot, pixels_of
from vprim.data.dataset import Dataset
from vprim.data.images import Pixels, encode, resize, shrink
from vprim.data.sample import Labels, Record, Sample
from vprim.data.versioned import Versioned
from vprim.errors import VprimError
from vprim.judges.review import SAMPLED_PICTURES, Evidence, LabelledPicture, ReviewJudge, Verdict
from vprim.judges.review_rules import RuleJudge
from vprim.progress import Progress
from vprim.settings import Settings, Share

_EXAMINED_SIDE = 512
_DRAWN_SIDE = 336
_INK, _PAPER = (200, 0, 110), (255, 255, 255)


class ReviewSettings(Settings):
    """How strictly sources are judged."""

    strict: bool = False
    """Discard a source that the user named as a crawled one would be, instead of warning."""
    max_bad_labels: Share = 0.3
    """Step I discards a source when more than this share of its boxes has a defective class name."""
    examined_pictures: int = Field(24, ge=SAMPLED_PICTURES)
    """Pictures of each source in which step II looks for missing and misplaced boxes."""
    seed: int = 0
    """Decides which pictures are sampled."""


class SourceReview(Record):
    kept: bool
    semantic: Verdict
    geometric: Verdict
    pictures: list[str]
    """The sampled pictures with their boxes drawn, relative to the report."""


class ReviewReport(Versioned):
    FILE = "review.json"
    sources: dict[str, SourceReview]


def _refit(labels: Labels, pixels: Pixels) -> LabelledPicture:
    """`labels` on a resized copy of their picture."""
    height, width = pixels.shape[:2]
    scales = (width / labels.width, height / labels.height) * 2
    objects = tuple(
        one.model_copy(update={"box": tuple(at * scale for at, scale in zip(one.box, scales, strict=True))})
        for one in labels.objects
    )
    return LabelledPicture(pixels, Labels(width=width, height=height, objects=objects))


def _examine(dataset: Dataset, settings: ReviewSettings) -> list[LabelledPicture]:
    def has_boxes(sample: Sample) -> bool:
        return any(not one.ignore for one in labels_of(sample).objects)

    chosen = nsmallest(
        settings.examined_pictures,
        filter(has_boxes, dataset),
        key=lambda sample: lot(digest_of(sample), settings.seed, "review"),
    )
    return [
        _refit(labels_of(sample), shrink(pixels, _EXAMINED_SIDE))
        for sample in chosen
        if (pixels := pixels_of(sample)) is not None
    ]


def _draw(picture: LabelledPicture) -> bytes:
    labels = picture.labels
    scale = _DRAWN_SIDE / max(labels.width, labels.height)
    pixels = resize(picture.pixels, max(1, round(labels.width * scale)), max(1, round(labels.height * scale))).copy()
    for one in _refit(labels, pixels).labels.objects:
        left, top, right, bottom = map(round, one.box)
        for colour, outside in ((_PAPER, 1), (_INK, 0)):
            cv2.rectangle(pixels, (left - outside, top - outside), (right - 1 + outside, bottom - 1 + outside), colour)
        for colour, thickness in ((_PAPER, 2), (_INK, 1)):
            cv2.putText(pixels, one.label, (left, max(11, top - 3)), cv2.FONT_HERSHEY_SIMPLEX, 0.35, colour, thickness)
    return encode(pixels, "jpg")


def _save_pictures(evidence: Evidence, out: Path, name: str) -> list[str]:
    (out / "pictures" / name).mkdir(parents=True, exist_ok=True)
    paths = []
    for number, picture in enumerate(evidence.sampled, 1):
        paths.append(f"pictures/{name}/{number}.jpg")
        (out / paths[-1]).write_bytes(_draw(picture))
    return paths


def review(crawled: Path, settings: ReviewSettings, out: Path, progress: Progress) -> ReviewReport:
    """Writes `out/review.json` and the sampled pictures."""
    crawl = CrawlReport.load(crawled)
    judge: ReviewJudge = RuleJudge(settings.max_bad_labels)
    reviews: dict[str, SourceReview] = {}
    for name, imported in crawl.sources.items():
        evidence = Evidence(imported.per_class, _examine(Dataset(crawled / name), settings))
        if not evidence.pictures:
            raise VprimError(f"None of the pictures sampled from {name} can be decoded. Replace the damaged files.")
        semantic, geometric = judge.semantic(evidence), judge.geometric(evidence)
        objections = " ".join(step.reason for step in (semantic, geometric) if step.verdict == "DISCARD")
        kept = not objections or (crawl.named_by_user(name) and not settings.strict)
        if objections and crawl.named_by_user(name):
            outcome = "is kept only because you named it (review.strict would discard it)" if kept else "is discarded"
            progress.warn(f"{name} {outcome}. {objections}")
        pictures = _save_pictures(evidence, out, name)
        reviews[name] = SourceReview(kept=kept, semantic=semantic, geometric=geometric, pictures=pictures)
        progress.advance(len(reviews), len(crawl.sources))
    return ReviewReport(sources=reviews).save(out)
