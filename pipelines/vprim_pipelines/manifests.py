"""The body of every component. KFP artifacts are small manifests that point into the object store."""

import shutil
from pathlib import Path

from kfp import dsl

from vprim.platform.runs import Run
from vprim.platform.store import Stored
from vprim.stages.report import PAGE
from vprim.stages.runner import execute


def run_stage(run_id: str, stage: str, output: dsl.Artifact, metrics: dsl.Metrics, /, **inputs: dsl.Artifact) -> Path:
    """Returns the folder that the stage made."""
    run = Run(run_id)
    stored = {name: Stored.model_validate_json(Path(found.path).read_bytes()) for name, found in inputs.items()}
    record = execute(run, stage, stored)
    assert record.output
    Path(output.path).write_text(record.output.model_dump_json())
    for name, value in record.metrics.items():
        metrics.log_metric(name, value)
    return run.store.path(record.output)


def publish_page(folder: Path, page: dsl.HTML) -> None:
    shutil.copyfile(folder / PAGE, page.path)


def rerun_stage(run_id: str, stage: str) -> None:
    """On the inputs that it had in the run that this one is based on, and whether or not it is cached."""
    run = Run(run_id)
    assert run.record.based_on
    execute(run, stage, Run(run.record.based_on).stages()[stage].inputs, force=True)
