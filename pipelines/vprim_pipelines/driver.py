"""The process that compiles a run's pipeline and runs it through `kfp.local`. Started by `local.supervise`."""

import json
import os
import shlex
import signal
import sys
import tempfile
import threading

from kfp import components, local

from vprim.platform.runs import Run
from vprim_pipelines.dags import compile_pipeline


def _end_with_supervisor(run: Run, lifeline: int) -> None:
    """The pipe closes when the supervisor dies, even by SIGKILL."""
    os.read(lifeline, 1)
    try:
        run.finish("interrupted")
    finally:
        os.killpg(0, signal.SIGTERM)


def main(lifeline: str, arguments_json: str) -> None:
    arguments = json.loads(arguments_json)
    run = Run(arguments["run_id"])
    threading.Thread(target=_end_with_supervisor, args=(run, int(lifeline)), daemon=True).start()
    compile_pipeline(run.record.pipeline, run.folder / "pipeline.yaml")
    # KFP pastes the interpreter's path into a shell line.
    sys.executable = shlex.quote(sys.executable)
    local.init(local.SubprocessRunner(use_venv=False), pipeline_root=tempfile.mkdtemp())
    components.load_component_from_file(str(run.folder / "pipeline.yaml"))(**arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
