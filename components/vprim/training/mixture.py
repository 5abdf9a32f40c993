"""Samples from several data sets in fixed shares. A batch depends on its step alone, so resuming is exact."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from itertools import accumulate
from random import Random

from vprim.data.dataset import Dataset
from vprim.data.sample import Sample
from vprim.errors import VprimError


class _Shuffled:
    """A data set repeated without end. Each epoch shuffles the shards and their rows; one shard is in memory."""

    def __init__(self, dataset: Dataset, seed: str) -> None:
        self.dataset, self.seed, self.size = dataset, seed, len(dataset)
        self._epoch = lru_cache(1)(self._shard_order)
        self._rows = lru_cache(1)(self._shuffled_rows)
        self._read = lru_cache(1)(dataset.read_shard)

    def __call__(self, position: int) -> Sample:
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


Stream = Callable[[int], Sample]
"""The sample at each position, without end."""
Shares = Sequence[tuple[Dataset | Stream, float]]


def by_size(datasets: Collection[Dataset], share: float = 1.0) -> list[tuple[Dataset, float]]:
    """Divides `share` so that every sample is as likely as any other."""
    total = sum(map(len, datasets))
    return [(dataset, share * len(dataset) / total) for dataset in datasets if len(dataset)]


class Mixture:
    def __init__(self, shares: Shares, seed: int) -> None:
        if not any(share for _, share in shares):
            raise VprimError("There are no samples to train on.")
        self._seed = seed
        self._streams = [
            _Shuffled(source, f"{seed}/{number}") if isinstance(source, Dataset) else source
            for number, (source, _) in enumerate(shares)
        ]
        self._shares = [share for _, share in shares]

    def batch(self, step: int, size: int, part: range | None = None) -> list[Sample]:
        """Shuffled, so that any `part` of it is as mixed as the whole."""
        before, after = self._drawn(step * size), self._drawn((step + 1) * size)
        drawn = [(number, at) for number, ends in enumerate(zip(before, after, strict=True)) for at in range(*ends)]
        Random(f"{self._seed}/batch/{step}").shuffle(drawn)
        wanted = drawn if part is None else drawn[part.start : part.stop]
        # In each stream's own order, in which a shard is read once.
        samples = {(number, at): self._streams[number](at) for number, at in sorted(wanted)}
        return [samples[key] for key in wanted]

    def _drawn(self, total: int) -> list[int]:
        """How many of the first `total` samples each data set gives. No count ever falls as `total` grows."""
        counts = []
        for number, share in enumerate(self._shares):
            rest = sum(self._shares[number:])
            counts.append(round(total * (share / rest)) if rest else 0)
            total -= counts[-1]
        return counts


def in_turn(lessons: Sequence[Collection[Dataset]], then: Shares, seed: int) -> Shares:
    """Every sample of each lesson once, one lesson after another, and `then` from there on."""
    if not (lessons := [lesson for lesson in lessons if sum(map(len, lesson))]):
        return then
    starts = [0, *accumulate(sum(map(len, lesson)) for lesson in lessons)]
    mixtures = [Mixture(shares, seed) for shares in (*map(by_size, lessons), then)]

    def sample(position: int) -> Sample:
        turn = bisect_right(starts, position) - 1
        return mixtures[turn].batch(position - starts[turn], 1)[0]

    return [(sample, 1)]
