"""The pipeline's stages by name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from vprim.curation.balance import BalanceSettings
from vprim.curation.crawl import CrawlSettings
from vprim.curation.review import ReviewSettings
from vprim.primitives import Primitive
from vprim.settings import Settings
from vprim.stages import (
    balance,
    crawl,
    evaluate,
    grpo,
    opd,
    pretrain,
    quantize,
    report,
    review,
    rft,
    rft_data,
    select,
    sft,
    synthesize,
)
from vprim.stages.buckets import BucketSettings
from vprim.stages.stage import CHECKPOINTS, Job, Metrics
from vprim.training.on_policy_config import GrpoSettings


@dataclass(frozen=True)
class Stage:
    run: Callable[[Job[Any]], Metrics]
    settings: type[Settings]
    specialty: Primitive | None = None
    section: str | None = None
    """The recipe's section that holds its settings, if that is not named as the stage."""


STAGES: dict[str, Stage] = {
    "crawl": Stage(crawl.run, CrawlSettings),
    "review": Stage(review.run, ReviewSettings),
    "balance": Stage(balance.run, BalanceSettings),
    "synthesize": Stage(synthesize.run, synthesize.SynthesizeSettings),
    "pretrain": Stage(pretrain.run, pretrain.PretrainSettings),
    "sft-box": Stage(sft.run, sft.SftSettings, "box"),
    "sft-point": Stage(sft.run, sft.SftSettings, "point"),
    "select-box": Stage(select.run, BucketSettings, "box"),
    "select-point": Stage(select.run, BucketSettings, "point"),
    "grpo-box": Stage(grpo.run, GrpoSettings, "box"),
    "grpo-point": Stage(grpo.run, GrpoSettings, "point"),
    "rft-data": Stage(rft_data.run, rft_data.RftDataSettings),
    "rft": Stage(rft.run, rft.RftSettings),
    "opd": Stage(opd.run, opd.OpdSettings),
    "quantize": Stage(quantize.run, Settings),
    **{f"evaluate-{name}": Stage(evaluate.run, evaluate.EvaluateSettings, section="evaluate") for name in CHECKPOINTS},
    "report": Stage(report.run, report.ReportSettings),
}

SECTIONS: dict[str, type[Settings]] = {stage.section or name: stage.settings for name, stage in STAGES.items()}
