"""Writing a task's samples as a data set, verified, on all cores."""

import multiprocessing
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from vprim.data.dataset import SHARD_ROWS, Dataset, Shard, write_manifest, write_shard
from vprim.data.sample import Pool, Sample
from vprim.progress import Progress
from vprim.settings import Settings
from vprim.tasks.registry import task_named
from vprim.tasks.task import Task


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


@lru_cache(1)
def _task_for(order: Order) -> Task[Any]:
    return task_named(order.task)(order.options, order.pool, [Dataset(folder) for folder in order.photos])


def _verified(order: Order, indices: range) -> Iterator[Sample]:
    task = _task_for(order)
    for index in indices:
        sample = task.generate(order.seed, index)
        task.verify(sample)
        yield sample


def _write(order: Order, indices: range) -> Shard:
    return write_shard(order.folder, indices.start // SHARD_ROWS, _verified(order, indices))


def synthesize(orders: Sequence[Order], progress: Progress, workers: int | None = None) -> dict[Order, Dataset]:
    """The result does not depend on `workers`. An order for which there is nothing to ask makes no data set."""
    jobs: list[tuple[Order, range]] = []
    for order in orders:
        indices = range(_task_for(order).available(order.count))
        jobs += [(order, indices[first : first + SHARD_ROWS]) for first in indices[::SHARD_ROWS]]
    total, done = sum(len(indices) for _, indices in jobs), 0
    shards: dict[Order, list[Shard]] = {}
    # Arrow's threads do not survive a fork.
    pool = ProcessPoolExecutor(workers or os.cpu_count(), multiprocessing.get_context("spawn"))
    try:
        for order, job in [(order, pool.submit(_write, order, indices)) for order, indices in jobs]:
            shards.setdefault(order, []).append(job.result())
            done += job.result().rows
            progress.advance(done, total)
    finally:
        pool.shutdown(cancel_futures=True)
    return {order: write_manifest(order.folder, written) for order, written in shards.items()}
