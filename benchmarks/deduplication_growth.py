"""Processor time of finding near duplicates among more and more pictures, a tenth of which are noisy copies.

python benchmarks/deduplication_growth.py
"""

import time

import numpy as np

from vprim.curation.duplicates import Fingerprint, find_repeats
from vprim.data.images import resize


def fingerprints(count):
    rng = np.random.default_rng(0)
    for number in range(count):
        if number % 10 != 9:
            pixels = resize(rng.integers(0, 250, (6, 6, 3), np.uint8), 32, 32)
        yield Fingerprint.of(pixels + rng.integers(0, 5, pixels.shape, np.uint8))


if __name__ == "__main__":
    find_repeats(list(fingerprints(10)), 20)
    for count in (3_000, 10_000, 30_000, 100_000):
        prints = list(fingerprints(count))
        start = time.process_time()
        found = len(find_repeats(prints, 20))
        print(
            f"{count} pictures: {found} of {count // 10} copies found in {time.process_time() - start:.2f} CPU-s",
            flush=True,
        )
