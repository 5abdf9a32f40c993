"""Writing a task's samples as a data set: verified, on all cores, in parts, and going on where it stopped."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from vprim.data.dataset import Dataset, Shard, require_unused, shard_file, write_manifest, write_shard
from vprim.data.sample import Pool
from vprim.data.versioned import Versioned
from vprim.errors import VprimError
from vprim.judges.endpoint import concurrently
from vprim.parallel import in_processes
from vprim.progress import Progress
from vprim.settings import Settings
from vprim.tasks.registry import task_named
from vprim.tasks.task import Task
from vprim.tasks.writer import rewrite


@dataclass(frozen=True)
class Order:
    """One data set to make."""

    folder: Path
    task: str
    options: Settings
    pool: Pool
    seed: str
    count: int
    photos: tuple[Path, ...] = ()


@dataclass(frozen=True)
class Part:
    """Part `number` of `of`, counted from 1, is every `of`th shard."""

    number: int = 1
    of: int = 1


_WHOLE = Part()


class _Claim(Versioned):
    """Says whose shards a folder holds. Hidden, so that `datasets` does not take it for data."""

    FILE = ".order.json"
    digest: str


def _claim(order: Order) -> None:
    photos = [Dataset(folder).shards for folder in order.photos]
    wanted = version("vprim"), order.task, order.options.model_dump_json(), order.pool, order.seed, order.count, photos
    claim = _Claim(digest=hashlib.sha256(repr(wanted).encode()).hexdigest())
    if (order.folder / _Claim.FILE).exists():
        if _Claim.load(order.folder) != claim:
            raise VprimError(
                f"{order.folder} holds samples of another task, seed, count or setting. Choose a new folder."
            )
        return
    # Another part may claim the folder, and start to fill it, at this very moment.
    require_unused(order.folder, unless=lambda path: _Claim.FILE in path.name or (order.folder / _Claim.FILE).exists())
    claim.save(order.folder)


@lru_cache(1)
def _task_for(order: Order) -> Task[Any]:
    return task_named(order.task)(order.options, order.pool, [Dataset(folder) for folder in order.photos])


def _write(order: Order, number: int, indices: range) -> int:
    task = _task_for(order)
    samples = [task.generate(order.seed, index) for index in indices]
    for sample in samples:
        task.verify(sample)
    if task.writer:
        samples = concurrently(partial(rewrite, settings=task.writer), samples, task.writer)
    return write_shard(order.folder, number, samples).rows


def shards_of(order: Order) -> list[range]:
    """The indices in each shard. There are none if there is nothing to ask."""
    task = _task_for(order)
    indices = range(task.available(order.count))
    return [indices[first : first + task.shard_rows] for first in indices[:: task.shard_rows]]


def synthesize(
    orders: Sequence[Order], progress: Progress, workers: int | None = None, part: Part = _WHOLE
) -> dict[Order, Dataset]:
    """The data sets that are now complete. They depend on neither `workers`, parts nor interruptions."""
    plans = {order: shards for order in orders if (shards := shards_of(order))}
    for order in plans:
        _claim(order)
    jobs = [
        (order, number, indices)
        for order, shards in plans.items()
        for number, indices in list(enumerate(shards))[part.number - 1 :: part.of]
        if not (order.folder / shard_file(number)).exists()
    ]
    total, done = sum(len(indices) for _, _, indices in jobs), 0
    progress.advance(done, total)
    for rows in in_processes(_write, jobs, workers):
        progress.advance(done := done + rows, total)
    made = {}
    for order, shards in plans.items():
        written = [Shard(file=shard_file(number), rows=len(indices)) for number, indices in enumerate(shards)]
        if all((order.folder / shard.file).exists() for shard in written):
            made[order] = write_manifest(order.folder, written)
    return made


def rejected_in(order: Order, dataset: Dataset) -> int | None:
    """Samples that kept their template, because the writer's version failed the verifier or never came."""
    if not task_named(order.task)(order.options).writer:
        return None
    return sum(sample.provenance.writer is None for sample in dataset.without_images())
