"""The command that measures the paper's claims."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated

import typer

from vprim_cli.data import AsJson
from vprim_cli.pipeline import Assignments, Recipe, Sources

if TYPE_CHECKING:
    from vprim_pipelines.claims import Claims
    from vprim_pipelines.outcome import Outcome


def _submit(pipeline: str, recipe: str | None, sources: Sequence[Path | str], assignments: Sequence[str]) -> "Outcome":
    from vprim_cli.display import StageBars
    from vprim_pipelines.submit import submit

    with StageBars() as bars:
        return submit(pipeline, recipe, sources, assignments, bars.watch)


def _print(measured: "Claims") -> None:
    from rich.filesize import decimal
    from rich.table import Table

    from vprim_cli.display import plain_console

    table = Table("", "first", "second", "gain in points", box=None, pad_edge=False)
    table.columns[0].overflow = "fold"
    for claim, findings in groupby(measured.findings, lambda one: one.claim):
        table.add_row(claim, style="bold")
        for one in findings:
            gain = f"{100 * one.gain.value:+.1f} ({100 * one.gain.low:+.1f} to {100 * one.gain.high:+.1f})"
            table.add_row(f"  {one.benchmark}", f"{fmean(one.accuracies):.3f}", f"{fmean(one.against):.3f}", gain)
    plain_console().print(table)
    typer.echo(f"Weights: {decimal(measured.fp4_bytes)} with FP4 experts, {decimal(measured.unpacked_bytes)} without.")
    for cost in measured.caches:
        typer.echo(
            f"A picture of {cost.side} pixels, {cost.tokens} tokens: {cost.entries:,} cache entries and "
            f"{cost.bytes:,} bytes, against {cost.dense_entries:,} and {cost.dense_bytes:,} with dense attention."
        )
    for variant, runs in measured.runs.items():
        typer.echo(f"Runs, {variant}: {' '.join(runs)}")


def claims(
    recipe: Recipe = None,
    seeds: Annotated[int, typer.Option(min=1, help="With one, the intervals allow for other questions only.")] = 3,
    source: Sources = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Measure the paper's claims on this machine: pointing, GRPO, RFT, OPD, FP4 and the cache."""
    from vprim_pipelines.claims import measure_claims

    measured = measure_claims(recipe, seeds, source or (), assignments or (), _submit)
    typer.echo(measured.model_dump_json()) if as_json else _print(measured)
