"""The processes that `launching` starts: a Job's `node`, and a `rank` under torchrun."""

import faulthandler
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import ExitStack
from dataclasses import replace

from vprim.errors import VprimError
from vprim.home import home
from vprim.platform import environment, lease
from vprim.platform.remote_store import RemoteStore
from vprim.platform.runs import Run
from vprim.platform.store import open_store
from vprim.progress import SILENT
from vprim.stages import servers
from vprim.stages.catalog import STAGES
from vprim.stages.launching import Failure, launch_folder, run_ranks
from vprim.stages.placement import resources_of
from vprim.stages.recorder import Recorder, cause_of
from vprim.stages.sources import inputs_of
from vprim.stages.work import job_for, prepare, settings_of

_PORT = 29500
_MEETING_SECONDS = 3600
_MISSED_RENEWALS = 12


def _end_with_launcher(store: RemoteStore, key: str) -> None:
    """Kubeflow kills a cancelled task's pod outright, and then nobody deletes the Job. The stage's lock shows it."""
    renewed, missed = None, 0
    while missed < _MISSED_RENEWALS:
        time.sleep(lease.RENEW_SECONDS)
        try:
            before, renewed = renewed, lease.renewed_at(store.bucket, key)
            missed = missed + 1 if renewed == before else 0
        except VprimError:
            missed = 0
    print("The pod that started this Job is gone.", flush=True)
    os.kill(os.getpid(), signal.SIGTERM)


def node(run: Run, name: str, launch: str) -> int:
    assert isinstance(run.store, RemoteStore)
    # A container's first process ignores the signals that it has no handler for.
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    record, resources = run.stage(name), resources_of(run.record.settings, name)
    threading.Thread(target=_end_with_launcher, args=(run.store, record.key), daemon=True).start()
    number = int(os.environ["JOB_COMPLETION_INDEX"])
    prepare(run, record, number)
    address = launch_folder(run, launch) / "address"
    if number == 0:
        address.parent.mkdir(parents=True, exist_ok=True)
        address.write_text(os.environ["VPRIM_POD_IP"])
        run.store.push(address)
    while not run.bring(address).exists():
        time.sleep(0.5)
    rendezvous = [
        f"--nnodes={resources.nodes}",
        f"--node-rank={number}",
        f"--master-addr={address.read_text()}",
        f"--master-port={_PORT}",
        f"--rdzv-conf=timeout={_MEETING_SECONDS}",
    ]
    return run_ranks([run.record.id, name, launch], resources.ranks_per_node, rendezvous)


def _end_with_torchrun() -> None:
    parent = os.getppid()
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def rank(run: Run, name: str, launch: str) -> int:
    threading.Thread(target=_end_with_torchrun, daemon=True).start()
    record, resources = run.stage(name), resources_of(run.record.settings, name)
    number, addresses = int(os.environ["RANK"]), servers.addresses(resources)
    keeper = (int(os.environ["GROUP_RANK"]), resources.nodes) if os.environ["LOCAL_RANK"] == "0" else None
    try:
        with ExitStack() as stack:
            # After a lost pod, training tells its curve again from the start.
            fresh = record.model_copy(update={"curve": (), "warnings": (), "messages": ()})
            recorder = stack.enter_context(Recorder(run, fresh, None)) if number == 0 else None
            settings = settings_of(run, name)
            if url := addresses.get("rollout"):
                served = {"vllm_url": url, "weights_folder": str(servers.weights_folder(home(), record.key))}
                settings = settings.model_copy(update={"sampler": dict(settings)["sampler"].model_copy(update=served)})
            if "judge" in addresses:
                servers.wait_for(resources, "judge")
            inputs, _ = inputs_of(run, settings, record.inputs)
            job = job_for(run, record, name, settings, inputs, recorder or SILENT, keeper)
            metrics = STAGES[name].run(replace(job, servers=addresses))
            if recorder:
                recorder.update(output=run.store.add(job.out), metrics=metrics)
    except Exception as error:
        traceback.print_exc()
        failure = Failure(cause=cause_of(error), expected=isinstance(error, VprimError), time=time.time())
        failure.save(launch_folder(run, launch), f"rank-{number}.json")
        run.store.push(launch_folder(run, launch) / f"rank-{number}.json")
        return 1
    return 0


def main(role: str, run: str, name: str, launch: str) -> int:
    environment.apply_defaults()
    environment.collect_garbage_seldom()
    faulthandler.enable()
    if role == "node":
        return node(Run(run), name, launch)
    # The node has brought the records already, and rank 0 may by now have newer ones.
    return rank(Run(run, pulled=open_store()), name, launch)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
