"""The commands that make, show and score data sets. None of them needs torch, a pipeline or a tracker."""

import json
import re
from pathlib import Path
from typing import Annotated, Literal

import typer

from vprim.errors import VprimError

commands = typer.Typer()
data = typer.Typer(help="Import or look at a data set.", no_args_is_help=True)
commands.add_typer(data, name="data")

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A data set.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")]
Assignments = Annotated[list[str] | None, typer.Option("--set", metavar="A.B=VALUE", help="Change a setting.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result alone, as JSON.")]


def _part(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise VprimError(f"--part takes K/N with K from 1 to N, such as 2/8, and not {text!r}.")
    return int(found[1]), int(found[2])


@commands.command()
def synth(
    task: Annotated[str, typer.Argument(help="counting, spatial, maze or tracing.")],
    count: Annotated[int, typer.Option(min=1, max=100_000_000)],
    out: Out,
    seed: int = 0,
    assignments: Assignments = None,
    pool: Annotated[Literal["train", "rl", "eval"], typer.Option(help="Pools share no picture or maze.")] = "train",
    photos: Annotated[list[Path] | None, typer.Option(metavar="DIR", help="From `vprim data import`.")] = None,
    part: Annotated[str, typer.Option(metavar="K/N", help="Make only this part of the shards.")] = "1/1",
    workers: Annotated[int | None, typer.Option(min=1, help="Processes; by default one for each core.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make verified samples of a task, as Parquet. The same command again goes on where it stopped."""
    from vprim.tasks.registry import task_named
    from vprim.tasks.synthesis import Order, Part, rejected_in, shards_of, synthesize
    from vprim_cli.assignments import settings_from
    from vprim_cli.bar import progress_bar

    kind = task_named(task)
    if photos and "split_photos" not in kind.Options.model_fields:
        raise VprimError(f"{task} takes no --photos. Counting and grounding do.")
    implied = ["pictures=photos", "split_photos=true"] if photos else []
    options = settings_from(kind.Options, [*implied, *(assignments or ())])
    if kind(options).needs_photos != bool(photos):
        raise VprimError("pictures=photos and --photos DIR go together. `vprim data import` makes such a folder.")
    order = Order(out, task, options, pool, str(seed), count, tuple(photos or ()))
    with progress_bar(task) as progress:
        dataset = synthesize([order], progress, workers, Part(*_part(part))).get(order)
    samples = sum(map(len, shards_of(order)))
    if not samples:
        raise VprimError(f"No picture in the {pool} pool passes the filters. Try another --pool, or more pictures.")
    rejected = rejected_in(order, dataset) if dataset else None
    if as_json:
        typer.echo(json.dumps({"out": str(out), "samples": samples, "complete": bool(dataset), "rejected": rejected}))
    elif dataset is None:
        typer.echo(f"Part {part} is in {out}. The data set is complete when every part is.")
    else:
        typer.echo(f"{samples} samples in {out}" + ("; the source has no more." if samples < count else "."))
        if rejected is not None:
            typer.echo(f"{rejected} of the writer's versions were rejected, and those samples keep their templates.")


@commands.command()
def score(
    folder: Folder,
    responses: Annotated[Path, typer.Option(metavar="FILE.jsonl", help='Rows of {"id", "text"}.')],
    assignments: Assignments = None,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True,
) -> None:
    """Score replies to a data set's questions, and print a line of JSON for each."""
    from vprim.data.dataset import Dataset
    from vprim.judges.endpoint import FALLBACK
    from vprim.tasks.responses import score_responses
    from vprim.tasks.rewards import RewardSettings
    from vprim_cli.assignments import settings_from

    fallbacks = 0
    for identifier, result in score_responses(
        Dataset(folder), responses, settings_from(RewardSettings, assignments or ())
    ):
        fallbacks += FALLBACK in (result.quality_judge, result.accuracy_judge)
        typer.echo(json.dumps({"id": identifier} | {k: v for k, v in vars(result).items() if k != "tallies"}))
    if fallbacks:
        typer.echo(f"Warning: the judge failed on {fallbacks} replies, which rules scored instead.", err=True)


def _renaming(pairs: list[str]) -> dict[str, str]:
    if odd := [pair for pair in pairs if "=" not in pair]:
        raise VprimError(f"--rename takes OLD=NEW, and not {odd[0]!r}.")
    return {old: new for old, _, new in (pair.partition("=") for pair in pairs)}


@data.command("import")
def import_(
    source: Annotated[str, typer.Argument(help="A folder, zip file, label file, hf://ID or s3://PATH.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="A new or empty folder.")] = None,
    images: Annotated[Path | None, typer.Option(metavar="DIR", help="Pictures that lie elsewhere.")] = None,
    format: Annotated[str | None, typer.Option(metavar="NAME", help="By default, told from the files.")] = None,
    mapping: Annotated[Path | None, typer.Option(metavar="FILE", help="Which fields of a table hold what.")] = None,
    rename: Annotated[list[str] | None, typer.Option(metavar="OLD=NEW", help="Rename or merge a class.")] = None,
    license: Annotated[str | None, typer.Option(metavar="NAME", help="By default, told from the files.")] = None,
    labels_only: Annotated[bool, typer.Option("--labels-only", help="Count the labels, and write nothing.")] = False,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="A.B=VALUE", help="endpoint.* or max_source_bytes.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Turn labelled pictures into a data set, accounting for every box."""
    from vprim.curation.importing import ImportOptions, count_labels, import_source
    from vprim.curation.sources import ReadingSettings, locate, name_of_source, on_this_machine
    from vprim.data.dataset import require_unused
    from vprim_cli.assignments import settings_from
    from vprim_cli.bar import progress_bar

    if labels_only == bool(out):
        raise VprimError("Give either --out DIR or --labels-only.")
    if out:
        require_unused(out)
    settings = settings_from(ReadingSettings, assignments or ())
    asked = ImportOptions(
        format=format,
        images=images,
        mapping=mapping,
        endpoint=settings.endpoint,
        rename=_renaming(rename or []),
        license=license,
    )
    with (
        on_this_machine(locate(source, settings.max_source_bytes), asked) as (path, options),
        progress_bar("import") as bar,
    ):
        report = import_source(path, out, name_of_source(source), options, bar) if out else count_labels(path, options)
    if as_json:
        typer.echo(report.model_dump_json())
        return
    typer.echo(f"{report.format}: {report.boxes} boxes" + (f" on {report.images} pictures in {out}" if out else ""))
    for label, boxes in report.per_class.items():
        typer.echo(f"{boxes:>9}  {label}")
    typer.echo(f"{report.ignored} ignored, {len(report.dropped)} dropped, {len(report.skipped)} files skipped.")
    for note in [*report.notes, *(f"{loss.where}: {loss.reason}" for loss in report.dropped + report.skipped)][:20]:
        typer.echo(f"  {note}")


@data.command()
def show(
    folder: Folder,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="By default, DIR's name with .html, here.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=1000, help="Samples to show.")] = 24,
    as_json: AsJson = False,
) -> None:
    """Write a page of a data set's pictures, with their labels or traces drawn."""
    from vprim.data.dataset import Dataset
    from vprim.evaluation.show import write_page

    page = (out or Path(f"{folder.resolve().name}.html")).resolve()
    write_page(Dataset(folder), page, limit)
    typer.echo(json.dumps({"page": str(page)}) if as_json else page)
