"""Samples from several data sets in fixed shares. A batch depends on its step alone, so resuming is exact."""

from bisect import bisect_right
from collections.abc import Collection
from functools import lru_cache
from itertools import accumulate
from random import Random

from vprim.data.dataset import Dataset
from vprim.data.sample import Sample


class _Shuffled:
    """A data set repeated without end. Each epoch shuffles the shards and their rows; one shard is in memory."""

    def __init__(self, dataset: Dataset, seed: str) -> None:
        self.dataset, self.seed, self.size = dataset, seed, len(dataset)
        self._epoch = lru_cache(1)(self._shard_order)
        self._rows = lru_cache(1)(self._shuffled_rows)
        self._read = lru_cache(1)(dataset.read_shard)

    def __getitem__(self, position: int) -> Sample:
        epoch, offset = divmod(position, self.size)
        order, starts = self._epoch(epoch)
        turn = bisect_right(starts, offset) - 1
        return self._rows(epoch, order[turn])[offset - starts[turn]]

    def _shard_order(self, epoch: int) -> tuple[list[int], list[int]]:
        shards = self.dataset.shards
        order = Random(f"{self.seed}/{epoch}").sample(range(len(shards)), len(shards))
        return order, [0, *accumulate(shards[number].rows for number in order)]

    def _shuffled_rows(self, epoch: int, shard: int) -> list[Sample]:
        rows = self._read(shard)
        return Random(f"{self.seed}/{epoch}/{shard}").sample(rows, len(rows))


Shares = list[tuple[Dataset, float]]


def by_size(datasets: Collection[Dataset], share: float = 1.0) -> Shares:
    """Divides `share` so that every sample is as likely as any other."""
    total = sum(map(len, datasets))
    return [(dataset, share * len(dataset) / total) for dataset in datasets if len(dataset)]


class Mixture:
    def __init__(self, shares: Shares, seed: int) -> None:
        self._streams = [_Shuffled(dataset, f"{seed}/{number}") for number, (dataset, _) in enumerate(shares)]
        self._shares = [share for _, share in shares]

    def batch(self, step: int, size: int) -> list[Sample]:
        before, after = self._drawn(step * size), self._drawn((step + 1) * size)
        return [stream[i] for stream, a, b in zip(self._streams, before, after, strict=True) for i in range(a, b)]

    def _drawn(self, total: int) -> list[int]:
        """How many of the first `total` samples each data set gives. No count ever falls as `total` grows."""
        counts = []
        for number, share in enumerate(self._shares):
            rest = sum(self._shares[number:])
            counts.append(round(total * (share / rest)) if rest else 0)
            total -= counts[-1]
        return counts
