"""What the training stages share."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from vprim.data.curve import Curve
from vprim.data.dataset import Dataset
from vprim.errors import VprimError
from vprim.primitives import Primitive
from vprim.stages.stage import Job, Metrics, Use
from vprim.training.mixture import Shares, by_size

if TYPE_CHECKING:
    from vprim.model.bundle import Bundle

CHECKPOINT = "checkpoint.pt"


def required_data(job: Job[Any], use: Use, primitive: Primitive | None = None) -> Collection[Dataset]:
    if found := job.data(use, primitive):
        return found.values()
    kind = f" that points with a {primitive}" if primitive else ""
    raise VprimError(f"There are no {use} samples{kind}. Give a set `samples.{use}` under synthesize.sets.")


def with_general_data(job: Job[Any], specialized: Shares, general_share: float) -> Shares:
    general = by_size(required_data(job, "general"), general_share) if general_share else []
    return [(dataset, share * (1 - general_share)) for dataset, share in specialized] + general


def save_trained(job: Job[Any], bundle: "Bundle", curve: list[Metrics]) -> Metrics:
    bundle.manifest = bundle.manifest.model_copy(update={"trained_in": bundle.precision})
    bundle.save(job.out)
    Curve(points=curve).save(job.out)
    return {f"final_{name}": curve[-1][name] for name in ("loss", "reward") if name in curve[-1]}
