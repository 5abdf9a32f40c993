"""Starting runs, and what comes of them."""

import logging
import shutil
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from vprim.curation.gathering import extent_of
from vprim.curation.remote.source import is_remote
from vprim.curation.sources import name_of_source
from vprim.data.sample import Record
from vprim.errors import VprimError
from vprim.evaluation.scores import Scores
from vprim.home import home
from vprim.platform.runs import Run, Sources, Status
from vprim.platform.tracking import Tracker
from vprim.settings import require_known
from vprim.stages.catalog import STAGES
from vprim.stages.report import PAGE
from vprim.stages.stage import CHECKPOINTS
from vprim_pipelines.local import PIPELINE_LOG, supervise
from vprim_pipelines.recipe import load_recipe, override

Watch = Callable[[Run], None]
PIPELINES = ("full",)
_TRACK_SECONDS = 5


class StageOutcome(Record):
    name: str
    status: Status
    cached: bool
    seconds: float


class Outcome(Record):
    run_id: str
    status: Status
    error: str | None
    stages: list[StageOutcome]
    metrics: dict[str, dict[str, dict[str, Any]]]
    """By checkpoint and benchmark."""
    model: Path | None
    report: Path | None


def _error(run: Run) -> str | None:
    if run.record.status == "interrupted":
        return "Interrupted. Run the same command again to continue."
    for stage in run.stages().values():
        if stage.status == "failed":
            return f"{stage.name} failed: {stage.error}\nLog: {run.log_path(stage.name)}"
    if run.record.status == "failed":
        log = run.log_path(PIPELINE_LOG)
        return f"The pipeline failed outside its stages: {log.read_text().strip().rpartition(chr(10))[2]}\nLog: {log}"
    return None


def _metrics(evaluation: Path) -> dict[str, dict[str, Any]]:
    return {
        name: {
            "accuracy": result.accuracy.value,
            "n": result.n,
            "interval": (result.accuracy.low, result.accuracy.high),
            "baseline": result.baseline,
            **{measure: estimate.value for measure, estimate in result.measures.items()},
        }
        for name, result in Scores.load(evaluation).benchmarks.items()
    }


def outcome_of(run: Run) -> Outcome:
    stages = run.stages()
    outputs = {name: folder for name, stage in stages.items() if (folder := run.output(stage))}
    evaluations = {name: outputs[f"evaluate-{name}"] for name in CHECKPOINTS if f"evaluate-{name}" in outputs}
    return Outcome(
        run_id=run.record.id,
        status=run.record.status,
        error=_error(run),
        stages=[
            StageOutcome(name=s.name, status=s.status, cached=s.cached, seconds=s.seconds) for s in stages.values()
        ],
        metrics={name: _metrics(folder) for name, folder in evaluations.items()},
        model=next((outputs[name] for name in reversed(CHECKPOINTS) if name in outputs), None),
        report=run.folder / PAGE if "report" in outputs else None,
    )


def _track(run: Run, ended: threading.Event) -> None:
    tracker, last = None, False
    while not last:
        last = ended.is_set()
        try:
            tracker = tracker or Tracker(run)
            tracker.sync()
            if last:
                tracker.finish(outcome_of(run).report)
        except Exception as error:  # whatever is wrong with MLflow, the run itself is sound
            if last:
                logging.getLogger(__name__).warning("This run is incomplete in MLflow: %s", error)
        ended.wait(_TRACK_SECONDS)


def _carry_out(run: Run, arguments: Mapping[str, str], watch: Watch) -> Outcome:
    ended = threading.Event()
    tracking = threading.Thread(target=_track, args=(run, ended), daemon=True)
    tracking.start()
    try:
        supervise(run, arguments, watch)
        if (report := run.stages().get("report")) and (folder := run.output(report)):
            shutil.copyfile(folder / PAGE, run.folder / PAGE)
    finally:
        ended.set()
        tracking.join()
    return outcome_of(run)


def _local(source: Path | str) -> Path:
    path = Path(source).expanduser()
    if home().is_relative_to(extent_of(path)):
        raise VprimError(f"The source {source} holds vprim's own state, {home()}. Set VPRIM_HOME to another place.")
    return path.resolve()


def _name_sources(sources: Sequence[Path | str]) -> Sources:
    named: Sources = {}
    for given in sources:
        source = given if is_remote(given) else _local(given)
        name = name_of_source(source)
        if named.setdefault(name, source) != source:
            raise VprimError(f"The sources {named[name]} and {source} have the same name. Rename one of them.")
    return named


def submit(
    pipeline: str = "full",
    recipe: str = "nano",
    sources: Sequence[Path | str] = (),
    assignments: Sequence[str] = (),
    watch: Watch = lambda run: None,
) -> Outcome:
    """Runs a pipeline on this machine. Bad arguments raise before any work; a failed stage is in the outcome."""
    require_known([pipeline], PIPELINES, "The command", "pipeline")
    run = Run.create(pipeline, recipe, load_recipe(recipe, assignments), _name_sources(sources))
    return _carry_out(run, {}, watch)


def rerun(
    stage: str, based_on: str | None, assignments: Sequence[str] = (), watch: Watch = lambda run: None
) -> Outcome:
    """Runs one stage again, as a new run, on the inputs that it had in `based_on`: by default, when it last ran."""
    require_known([stage], STAGES, "The command", "stage")
    candidates = [Run(based_on)] if based_on else Run.all()
    earlier = next((run for run in reversed(candidates) if stage in run.stages()), None)
    if earlier is None:
        raise VprimError(f"{based_on or 'No run'} has {'not ' * bool(based_on)}reached {stage}. Submit the pipeline.")
    before, section = override(earlier.record.settings, ()), STAGES[stage].section or stage
    settings = before
    for assignment in assignments:
        changed = override(settings, [assignment])
        if changed != settings and changed[section] == settings[section]:
            raise VprimError(f"{assignment} changes nothing in {stage}, whose settings are under {section}.")
        settings = before | {section: changed[section]}
    run = Run.create("stage", earlier.record.recipe, settings, earlier.record.sources, earlier.record.id)
    return _carry_out(run, {"stage": stage}, watch)
