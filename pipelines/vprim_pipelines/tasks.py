"""The bodies of the components. KFP artifacts are small manifests that point into the object store."""

import logging
import math
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from kfp import dsl

from vprim.errors import VprimError
from vprim.platform import environment, jobs
from vprim.platform.runs import Run, StageRecord, UnknownRun
from vprim.platform.store import Stored
from vprim.platform.tracker import Tracker
from vprim.platform.tracking import in_background, patiently
from vprim.stages.placement import resources_of
from vprim.stages.report import PAGE
from vprim.stages.runner import execute, execute_part, part_name
from vprim_pipelines.catalog import PIPELINES
from vprim_pipelines.launch import Launch, create_run

_MLFLOW_SECONDS = 300
_NOTHING = "null"

# KFP warns of every artifact that is a single file, as all manifests are.
logging.getLogger("kfp.dsl._artifact_preview").setLevel(logging.ERROR)


def _words(parameter: str, text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise VprimError(f"The parameter {parameter} cannot be read: {error}.") from None


def start(run_id: str, launch: str, settings: str, sources: str, from_run: str) -> None:
    """A bad parameter ends the pod's log with one line."""
    try:
        with suppress(UnknownRun):
            Run(run_id)
            return
        compiled, given = Launch.model_validate_json(launch), _words("sources", sources)
        if local := [source for source in given if "://" not in source and "=store:" not in source]:
            raise VprimError(f"A pod cannot see {local[0]}. Give hf:// or s3://, or submit from the command line.")
        create_run(compiled, _words("settings", settings), given, from_run.strip() or None, run_id)
    except VprimError as error:
        sys.exit(f"Error: {error}")


def finish(run_id: str) -> None:
    """Kubeflow runs this however the stages ended."""
    from vprim_pipelines.outcome import send_to_mlflow

    try:
        run = Run(run_id)
    except UnknownRun:
        return
    ended = {name: stage.status for name, stage in run.stages().items()}
    if run.record.status == "running":
        run.finish("succeeded" if all(ended.get(name) == "succeeded" for name in run.record.planned) else "failed")
    for name in run.record.planned if jobs.namespace() else ():
        if ended.get(name) in ("running", "interrupted") and resources_of(run.record.settings, name).needs_job:
            jobs.Jobs().delete(jobs.job_name(run_id, name))
    if problem := send_to_mlflow(Tracker(run), _MLFLOW_SECONDS):
        print(problem)


@contextmanager
def _tracked(run: Run, name: str) -> Iterator[None]:
    """Off a cluster, the process that submitted the run does this for all stages."""
    if not run.record.on_cluster:
        yield
        return
    if run.record.status == "failed":  # and then retried in Kubeflow
        run.set_status("running")
    tracker = Tracker(run, only=name)
    try:
        with in_background(tracker.sync):
            yield
    finally:
        with suppress(VprimError):  # `finish` sends what is missing
            patiently(tracker.sync, 0)


def _read(artifacts: Mapping[str, dsl.Artifact]) -> dict[str, Stored]:
    texts = {name: Path(artifact.path).read_text() for name, artifact in artifacts.items()}
    return {name: Stored.model_validate_json(text) for name, text in texts.items() if text != _NOTHING}


def _with_reused(run: Run, stage: str, given: Mapping[str, Stored]) -> dict[str, Stored]:
    """On this machine, a stage that was found in the cache has no task that could pass its output on."""
    makers = PIPELINES[run.record.pipeline].stages[stage]
    found = {name: given.get(name) or run.stage(maker).output for name, maker in makers.items()}
    return {name: stored for name, stored in found.items() if stored}


def _publish(run: Run, record: StageRecord, out: dsl.Artifact) -> None:
    Path(out.path).write_text(record.output.model_dump_json() if record.output else _NOTHING)
    if record.output:
        out.metadata.update(address=run.store.address(record.output), cached=record.cached)


def run_stage(
    run_id: str,
    stage: str,
    inputs: Mapping[str, dsl.Artifact],
    parts: Sequence[dsl.Artifact],
    out: dsl.Artifact,
    metrics: dsl.Metrics,
    page: dsl.HTML | None = None,
) -> None:
    """In a run that is based on another, the stage takes the inputs that it had there, and runs even if cached."""
    environment.collect_garbage_seldom()
    run = Run(run_id)
    earlier = run.record.based_on
    stored = Run(earlier).stage(stage).inputs if earlier else _with_reused(run, stage, _read(inputs))
    done = _read({part.path: part for part in parts})
    with _tracked(run, stage):
        record = execute(run, stage, stored, force=bool(earlier), parts=[*done.values()])
    _publish(run, record, out)
    for name, value in record.metrics.items():
        if math.isfinite(value):  # KFP's metadata is strict JSON
            metrics.log_metric(name, value)
    if page and (report := run.output(record, PAGE)):
        shutil.copyfile(report, page.path)


def run_part(run_id: str, stage: str, inputs: Mapping[str, dsl.Artifact], part: int, out: dsl.Artifact) -> None:
    run = Run(run_id)
    with _tracked(run, part_name(stage, part)):
        record = execute_part(run, stage, _read(inputs), part, resources_of(run.record.settings, stage).parts)
    _publish(run, record, out)
