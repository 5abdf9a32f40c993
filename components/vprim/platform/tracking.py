"""MLflow, kept up with a run's records: a parent run, and a child for each stage.

Stages never wait for MLflow, and whatever an outage makes it miss arrives with the next `sync`.
"""

import json
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from filelock import FileLock

from vprim.home import home
from vprim.platform import environment
from vprim.platform.runs import Run, StageRecord, Status

if TYPE_CHECKING:
    from mlflow import MlflowClient

EXPERIMENT = "vprim"
_STATUS: dict[Status, str] = {"succeeded": "FINISHED", "failed": "FAILED", "interrupted": "KILLED"}
_LONGEST_VALUE = 6000


def tracking_uri() -> str:
    return f"sqlite:///{home() / 'mlflow.db'}"


def _connect() -> tuple["MlflowClient", str]:
    environment.apply_defaults()
    from mlflow import MlflowClient

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    home().mkdir(parents=True, exist_ok=True)
    # Processes that create the database together crash.
    with FileLock(home() / "mlflow.lock"):
        client = MlflowClient(tracking_uri())
        if experiment := client.get_experiment_by_name(EXPERIMENT):
            return client, experiment.experiment_id
        return client, client.create_experiment(EXPERIMENT, (home() / "mlflow-artifacts").as_uri())


def serve_ui(port: int, announce: Callable[[str], None]) -> NoReturn:
    """Becomes MLflow's server, for this machine alone."""
    _, experiment = _connect()
    announce(f"http://127.0.0.1:{port}/#/experiments/{experiment}/runs")
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    options = ["--backend-store-uri", tracking_uri(), "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    os.execv(sys.executable, [sys.executable, "-m", "mlflow", "server", "--no-serve-artifacts", *options])


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _key(name: str) -> str:
    """Users' source names become parts of keys, in which MLflow allows few characters."""
    return re.sub(r"[^\w./ -]|\.(?=[./]|$)", "_", name)[:250]


@dataclass
class _Child:
    id: str
    points_sent: int = 0


class Tracker:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.client, self.experiment = _connect()
        record = run.record
        tags = {"vprim.run_id": record.id, "vprim.pipeline": record.pipeline, "vprim.recipe": record.recipe}
        tags |= {"vprim.based_on": record.based_on} if record.based_on else {}
        settings = {"sources": list(record.sources), **record.settings}
        self.parent = self._start(f"{record.pipeline} {record.id}", record.started, tags, settings)
        self._children: dict[str, _Child] = {}
        self._closed: set[str] = set()

    def sync(self) -> None:
        for stage in self.run.stages(skip=self._closed).values():
            if stage.name not in self._children:
                tags = {
                    "mlflow.parentRunId": self.parent,
                    "vprim.run_id": self.run.record.id,
                    "vprim.stage": stage.name,
                }
                self._children[stage.name] = _Child(self._start(stage.name, stage.started, tags, stage.settings))
            child = self._children[stage.name]
            self._log(child.id, stage, stage.curve[child.points_sent :])
            child.points_sent = len(stage.curve)
            if stage.status != "running":
                self._close(child.id, stage)
                self._closed.add(stage.name)

    def finish(self, report: Path | None) -> None:
        if report:
            self.client.log_artifact(self.parent, str(report))
        self.client.set_terminated(self.parent, _STATUS[self.run.record.status])

    def _start(self, name: str, started: float, tags: dict[str, str], settings: Mapping[str, Any]) -> str:
        from mlflow.entities import Param

        identifier: str = self.client.create_run(self.experiment, int(started * 1000), tags, name).info.run_id
        params = {_key(key): str(value)[:_LONGEST_VALUE] for key, value in flatten(settings)}
        self.client.log_batch(identifier, params=[Param(*pair) for pair in params.items()])
        return identifier

    def _log(self, identifier: str, stage: StageRecord, points: tuple[tuple[int, dict[str, float]], ...]) -> None:
        from mlflow.entities import Metric

        now = int((stage.started + stage.seconds) * 1000)
        if metrics := [Metric(_key(name), value, now, step) for step, point in points for name, value in point.items()]:
            self.client.log_batch(identifier, metrics)

    def _close(self, identifier: str, stage: StageRecord) -> None:
        from mlflow.entities import Dataset, DatasetInput, RunTag

        self._log(identifier, stage, ((0, {**stage.metrics, "seconds": stage.seconds}),))
        # On the parent, results are what two runs are compared by.
        results = {f"{stage.name}/{name}": value for name, value in stage.metrics.items()}
        self._log(self.parent, stage, ((0, results),))
        inputs = [
            DatasetInput(Dataset(name, stored.digest, "vprim", json.dumps({"digest": stored.digest})))
            for name, stored in stage.inputs.items()
        ]
        self.client.log_inputs(identifier, inputs)
        tags = {"cached": stage.cached, "key": stage.key, "output": self.run.output(stage), "error": stage.error}
        self.client.log_batch(
            identifier,
            tags=[
                RunTag(f"vprim.{name}", str(value)[:_LONGEST_VALUE])
                for name, value in tags.items()
                if value is not None
            ],
        )
        self.client.log_dict(identifier, stage.model_dump(mode="json"), "stage.json")
        self.client.set_terminated(identifier, _STATUS[stage.status], int((stage.started + stage.seconds) * 1000))
