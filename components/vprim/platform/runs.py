"""What is recorded of a run and of each of its stages."""

import secrets
import time
from collections.abc import Container
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from vprim.data.versioned import Versioned
from vprim.errors import VprimError
from vprim.home import home
from vprim.platform.store import Store, Stored

Status = Literal["running", "succeeded", "failed", "interrupted"]
Address = Annotated[str, Field(pattern=r"^(hf|s3)://")]
Sources = dict[str, Annotated[Address | Path, Field(union_mode="left_to_right")]]


class RunRecord(Versioned):
    FILE = "run.json"
    id: str
    pipeline: str
    recipe: str
    settings: dict[str, Any]
    """The whole recipe, with every override applied."""
    sources: Sources
    based_on: str | None = None
    """The run whose inputs a single stage is run on."""
    started: float = Field(default_factory=time.time)
    status: Status = "running"


class StageRecord(Versioned):
    name: str
    status: Status = "running"
    cached: bool = False
    started: float = Field(default_factory=time.time)
    seconds: float = 0
    key: str = ""
    settings: dict[str, Any]
    inputs: dict[str, Stored]
    output: Stored | None = None
    done: int = 0
    total: int = 0
    metrics: dict[str, float] = Field(default_factory=dict)
    curve: tuple[tuple[int, dict[str, float]], ...] = ()
    warnings: tuple[str, ...] = ()
    error: str | None = None


class Run:
    """A run's folder. Stages write their records there; progress bars and MLflow follow by reading them."""

    def __init__(self, identifier: str) -> None:
        self.store = Store(home())
        self.folder = self.store.root / "runs" / identifier
        if Path(identifier).name != identifier or not (self.folder / RunRecord.FILE).is_file():
            raise VprimError(f"There is no run {identifier!r} in {self.store.root}. `vprim runs list` shows them.")
        self.record = RunRecord.load(self.folder)

    @classmethod
    def create(
        cls, pipeline: str, recipe: str, settings: dict[str, Any], sources: Sources, based_on: str | None = None
    ) -> Self:
        identifier = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        record = RunRecord(
            id=identifier, pipeline=pipeline, recipe=recipe, settings=settings, sources=sources, based_on=based_on
        )
        record.save(home() / "runs" / identifier)
        return cls(identifier)

    @classmethod
    def all(cls) -> list[Self]:
        return [cls(path.parent.name) for path in sorted(home().glob(f"runs/*/{RunRecord.FILE}"))]

    def finish(self, status: Status) -> None:
        """A stage that is still running could not record its own end."""
        for stage in self.stages().values():
            if stage.status == "running":
                error = "Its process was killed, perhaps for want of memory." if status == "failed" else None
                self.save_stage(stage.model_copy(update={"status": status, "error": error}))
        self.record = self.record.model_copy(update={"status": status}).save(self.folder)

    def save_stage(self, stage: StageRecord) -> None:
        stage.save(self.folder / "stages", f"{stage.name}.json")

    def stages(self, skip: Container[str] = ()) -> dict[str, StageRecord]:
        """Those that have started, in that order."""
        paths = [path for path in self.folder.glob("stages/*.json") if path.stem not in skip]
        records = [StageRecord.load(path.parent, path.name) for path in paths]
        return {record.name: record for record in sorted(records, key=lambda record: record.started)}

    def output(self, stage: StageRecord) -> Path | None:
        return self.store.path(stage.output) if stage.output else None

    def log_path(self, name: str) -> Path:
        (self.folder / "logs").mkdir(exist_ok=True)
        return self.folder / "logs" / f"{name}.log"
