"""The process that compiles a run's pipeline and runs it through `kfp.local`. Started by `local.supervise`."""

import os
import select
import shlex
import signal
import sys
import tempfile
import threading

from vprim.platform import environment
from vprim.platform.runs import Run
from vprim.platform.store import Stored
from vprim.stages.runner import reuse
from vprim_pipelines.catalog import PIPELINES
from vprim_pipelines.pipeline import Wiring


def _end_with_supervisor(lifeline: int) -> None:
    """The pipe closes when the supervisor dies, even by SIGKILL."""
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGTERM)


def _stop(run: Run, lifeline: int) -> None:
    """The stage has the signal too, and this process holds its standard output open while it saves."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        with run.lock("working"):
            if select.select([lifeline], [], [], 0)[0]:
                run.finish("interrupted")
    finally:
        # For a stage that was only just starting.
        os.killpg(0, signal.SIGTERM)
        os._exit(1)


def _left_to_do(run: Run) -> Wiring:
    """What the cache holds is taken here, since KFP would start a process for each such stage."""
    if run.record.based_on:
        return {run.record.planned[0]: {}}
    outputs: dict[str, Stored] = {}
    left = {}
    for name, makers in PIPELINES[run.record.pipeline].stages.items():
        awaited = {input_name: maker for input_name, maker in makers.items() if maker not in outputs}
        if not awaited and (output := reuse(run, name, {one: outputs[maker] for one, maker in makers.items()})):
            outputs[name] = output
        else:
            left[name] = awaited
    return left


def _run_through_kfp(run: Run, wiring: Wiring) -> None:
    from kfp import compiler, components, local

    from vprim_pipelines.dags import for_this_machine

    compiled = str(run.folder / "pipeline.yaml")
    compiler.Compiler().compile(for_this_machine(run.record.pipeline, wiring), compiled)
    # KFP pastes the interpreter's path into a shell line.
    sys.executable = shlex.quote(sys.executable)
    local.init(local.SubprocessRunner(use_venv=False), pipeline_root=tempfile.mkdtemp())
    components.load_component_from_file(compiled)(run_id=run.record.id)


def main(lifeline: int, identifier: str) -> None:
    environment.collect_garbage_seldom()
    run = Run(identifier)
    signal.signal(signal.SIGTERM, lambda *_: _stop(run, lifeline))
    threading.Thread(target=_end_with_supervisor, args=(lifeline,), daemon=True).start()
    if wiring := _left_to_do(run):
        _run_through_kfp(run, wiring)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
