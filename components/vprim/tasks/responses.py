"""Scoring a file of replies that any model gave to a data set."""

import json
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from vprim.data.dataset import Dataset
from vprim.errors import VprimError
from vprim.tasks.registry import score_all
from vprim.tasks.rewards import RewardSettings, Score

MAX_LINE_CHARACTERS = 2**24
_ROWS_AT_ONCE = 1024


def _row(line: str, where: str) -> tuple[str, str]:
    if len(line) > MAX_LINE_CHARACTERS:
        raise VprimError(f"{where} has more than {MAX_LINE_CHARACTERS:,} characters. Shorten it.")
    try:
        row = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise VprimError(f'{where} is not JSON ({error}). Write one {{"id": ..., "text": ...}} on each line.') from None
    if not (isinstance(row, dict) and isinstance(row.get("id"), str) and isinstance(row.get("text"), str)):
        raise VprimError(f'{where} must be an object in which "id" and "text" are strings.')
    return row["id"], row["text"]


def read_responses(path: Path) -> list[tuple[str, str]]:
    """Each row's id and text."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = zip(count(1), iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""))
            return [_row(line, f"Line {number} of {path}") for number, line in lines if line.strip()]
    except UnicodeDecodeError:
        raise VprimError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def score_responses(dataset: Dataset, path: Path, rewards: RewardSettings) -> Iterator[tuple[str, Score]]:
    """In the file's order. The whole file is checked before the first score is given."""
    rows = read_responses(path)
    if not rows:
        raise VprimError(f"{path} holds no replies.")
    wanted = {identifier for identifier, _ in rows}
    samples = {sample.id: sample for sample in dataset.without_images() if sample.id in wanted}
    if unknown := sorted(wanted - samples.keys()):
        raise VprimError(
            f"{dataset.folder} has no sample {unknown[0][:200]!r} ({len(unknown)} of the ids in {path} are unknown). "
            "Use the ids in its `id` column."
        )
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        batch = rows[first : first + _ROWS_AT_ONCE]
        scores = score_all([(samples[identifier], text) for identifier, text in batch], rewards)
        yield from zip((identifier for identifier, _ in batch), scores, strict=True)
