"""Runs one stage of a run: the cache, the record, the log and atomic outputs."""

import faulthandler
import hashlib
import json
import shutil
import time
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TextIO

from filelock import FileLock

from vprim.curation.crawl import CrawlSettings
from vprim.errors import VprimError
from vprim.platform.code import digest_code
from vprim.platform.runs import Run, StageRecord
from vprim.platform.store import Stored, describe
from vprim.progress import Progress
from vprim.settings import Settings
from vprim.stages.catalog import STAGES
from vprim.stages.sources import describe_source, locate_sources
from vprim.stages.stage import Job
from vprim.tasks.registry import plugins

_SAVE_SECONDS = 0.5


class _Recorder(Progress):
    def __init__(self, run: Run, record: StageRecord, log: TextIO) -> None:
        self.run, self.record, self.file = run, record, log
        self._saved = 0.0
        self.update()

    def update(self, **changes: Any) -> None:
        self._saved = time.time()
        self.record = self.record.model_copy(update={**changes, "seconds": self._saved - self.record.started})
        self.run.save_stage(self.record)

    def note(self, message: str) -> None:
        print(time.strftime("%H:%M:%S"), message, file=self.file, flush=True)

    def advance(self, done: int, total: int) -> None:
        if time.time() - self._saved > _SAVE_SECONDS:
            self.update(done=done, total=total)

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        self.note(f"step {step} " + " ".join(f"{name}={value:.4g}" for name, value in metrics.items()))
        self.update(curve=(*self.record.curve, (step, dict(metrics))))

    def warn(self, message: str) -> None:
        self.note(f"warning: {message}")
        self.update(warnings=(*self.record.warnings, message))


def _by_content(value: object) -> str:
    return describe(value.expanduser()).digest if isinstance(value, Path) else str(value)


def cache_key(name: str, settings: Settings, inputs: Mapping[str, Stored]) -> str:
    """Of the inputs' content, the stage's own settings and the source that it depends on. Never of a path."""
    modules = [STAGES[name].run.__module__, *(plugin.module for plugin in plugins())]
    code = digest_code(modules, {"vprim_kernels", *(module.partition(".")[0] for module in modules)})
    digests = sorted((input_name, stored.digest) for input_name, stored in inputs.items())
    described = json.dumps([name, settings.model_dump(), digests, code], default=_by_content)
    return hashlib.sha256(described.encode()).hexdigest()[:32]


def execute(run: Run, name: str, inputs: Mapping[str, Stored], force: bool = False) -> StageRecord:
    """`crawl` takes the run's sources as its inputs. A failure is recorded before it is raised."""
    record = StageRecord(name=name, settings=run.record.settings[STAGES[name].section or name], inputs=dict(inputs))
    with run.log_path(name).open("a") as log:
        faulthandler.enable(log)
        recorder = _Recorder(run, record, log)
        try:
            _execute(recorder, force)
        except Exception as error:
            recorder.note(traceback.format_exc())
            cause = str(error) if isinstance(error, VprimError) else f"{type(error).__name__}: {error}"
            recorder.update(status="failed", error=cause)
            raise
        finally:
            faulthandler.disable()
    return recorder.record


def _locate_inputs(recorder: _Recorder, settings: Settings) -> dict[str, Path]:
    run, record = recorder.run, recorder.record
    if isinstance(settings, CrawlSettings):
        sources = locate_sources(run, settings)
        recorder.update(inputs={name: describe_source(source) for name, source in sources.items()})
        return sources
    for name, stored in record.inputs.items():
        if not run.store.holds(stored):
            raise VprimError(f"Its input {name!r} is no longer in the store. Submit the whole pipeline again.")
    return {name: run.store.path(stored) for name, stored in record.inputs.items()}


def _execute(recorder: _Recorder, force: bool) -> None:
    store, stage = recorder.run.store, STAGES[recorder.record.name]
    settings = stage.settings.model_validate(recorder.record.settings)
    inputs = _locate_inputs(recorder, settings)
    key = cache_key(recorder.record.name, settings, recorder.record.inputs)
    recorder.update(key=key)
    recorder.note(f"key {key}, settings {json.dumps(recorder.record.settings)}")
    cache, work = store.root / "cache", store.root / "work" / key
    cache.mkdir(exist_ok=True)
    # A second run that needs the same stage waits here, and then finds it in the cache.
    with FileLock(cache / f"{key}.lock"):
        if not force and (cache / f"{key}.json").exists():
            earlier = StageRecord.load(cache, f"{key}.json")
            if earlier.output and store.holds(earlier.output):
                recorder.note("found in the cache")
                kept = {field: getattr(earlier, field) for field in ("output", "metrics", "curve", "warnings")}
                recorder.update(status="succeeded", cached=True, **kept)
                return
        shutil.rmtree(work / "out", ignore_errors=True)
        (work / "out").mkdir(parents=True)
        metrics = stage.run(Job(settings, inputs, work / "out", work, recorder, stage.specialty))
        recorder.note(f"metrics {json.dumps(metrics)}")
        result = {"status": "succeeded", "output": store.add(work / "out"), "metrics": metrics}
        recorder.record.model_copy(update=result).save(cache, f"{key}.json")
        recorder.update(**result)
        shutil.rmtree(work)
