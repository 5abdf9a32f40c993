"""The `smoke` recipe through the installed command, KFP and MLflow, as a user runs it."""

import json
import os
import signal
import subprocess
import sys
import time
from html.parser import HTMLParser
from pathlib import Path

import psutil
import pytest
import yaml
from mlflow import MlflowClient

from vprim.data.dataset import Dataset, Manifest
from vprim.model.bundle import Bundle
from vprim.platform.runs import Run
from vprim.stages.catalog import STAGES
from vprim.stages.stage import CHECKPOINTS

VPRIM = str(Path(sys.executable).with_name("vprim"))
SUBMIT = ("pipeline", "submit", "full", "--recipe", "smoke")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    # KFP rewrites "python3" in arguments, and shells split at spaces.
    return tmp_path_factory.mktemp("smoke") / "python3 hôme"


@pytest.fixture(autouse=True)
def own_home(home, monkeypatch):
    monkeypatch.setenv("VPRIM_HOME", str(home))


def start(home, *arguments):
    environment = os.environ | {"VPRIM_HOME": str(home)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([VPRIM, *arguments], env=environment, cwd=home.parent, text=True, **pipes)


def succeed(home, *arguments):
    process = start(home, *arguments, "--json")
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    return json.loads(output)


def ran(outcome):
    return {stage["name"] for stage in outcome["stages"] if not stage["cached"]}


def processes_of(home):
    found = psutil.process_iter(["environ"])
    return [p for p in found if (p.info["environ"] or {}).get("VPRIM_HOME") == str(home) and p.pid != os.getpid()]


def stop_during(home, stage, number):
    process = start(home, *SUBMIT)
    earlier = set(home.glob("runs/*"))
    while not any((run / "stages" / f"{stage}.json").exists() for run in set(home.glob("runs/*")) - earlier):
        assert process.poll() is None, process.communicate()
        time.sleep(0.05)
    time.sleep(0.5)
    assert len(processes_of(home)) >= 3
    process.send_signal(number)
    errors = process.communicate()[1]
    if number == signal.SIGKILL:
        psutil.wait_procs(processes_of(home), timeout=10)
    return process.returncode, errors, processes_of(home)


@pytest.fixture(scope="module")
def stopped(home):
    """The first submits are stopped, so that the one that finishes has to continue."""
    plan = {signal.SIGKILL: "synthesize", signal.SIGINT: "synthesize", signal.SIGTERM: "pretrain"}
    return {number: stop_during(home, stage, number) for number, stage in plan.items()}


@pytest.fixture(scope="module")
def first(home, stopped):
    return succeed(home, *SUBMIT)


def test_a_signal_leaves_no_process_and_the_next_submit_continues(stopped, first):
    for number, (code, errors, left) in stopped.items():
        assert left == []
        if number != signal.SIGKILL:
            assert code == 130
            assert "again to continue" in errors
            assert "Traceback" not in errors
    assert [run.record.status for run in Run.all()[:3]] == ["interrupted"] * 3
    assert set(STAGES) - ran(first) == {"crawl", "review", "balance", "synthesize"}


def test_every_stage_does_its_work(first):
    assert {stage["name"]: stage["status"] for stage in first["stages"]} == dict.fromkeys(STAGES, "succeeded")
    stages = Run(first["run_id"]).stages()
    assert stages["review"].metrics == {"kept": 2, "discarded": 6}
    for name in ("pretrain", "sft-box", "sft-point", "rft"):
        assert stages[name].curve[-1][1]["loss"] < stages[name].curve[0][1]["loss"]
    for name in ("grpo-box", "grpo-point", "opd"):
        assert all(point["gradient_norm"] > 1e-3 for _, point in stages[name].curve)
    assert len({stages[name].output for name in CHECKPOINTS}) == len(CHECKPOINTS)
    assert list(first["metrics"]) == list(CHECKPOINTS)
    assert first["metrics"]["quantize"]["maze"]["n"] == 16
    assert first["metrics"]["quantize"] == first["metrics"]["opd"]
    manifest = Bundle.load(Path(first["model"])).manifest
    assert manifest.mxfp4 == "packed"
    assert manifest.trained_in.endswith("simulated MXFP4")


def test_pools_share_no_picture_and_no_wall_layout(first):
    run = Run(first["run_id"])
    pools = {}
    for manifest in run.output(run.stages()["synthesize"]).rglob(Manifest.FILE):
        use = manifest.parts[-4]
        for sample in Dataset(manifest.parent):
            photo = sample.provenance.item and (sample.provenance.source, sample.provenance.item)
            for mark in filter(None, (*sample.images, photo, getattr(sample.truth, "passages", None))):
                pools.setdefault(mark, set()).add(use if use in ("rl", "eval") else "train")
    assert {frozenset(found) for found in pools.values()} == {frozenset([pool]) for pool in ("train", "rl", "eval")}


def test_the_report_needs_no_other_file(first):
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    page = Path(first["report"]).read_text()
    parser.feed(page)
    links = [value for _, attributes in tags for name, value in attributes.items() if name in ("src", "href")]
    assert len(links) > 40
    assert all(link.startswith(("data:image/", "#")) for link in links)
    assert not {"script", "link"} & {tag for tag, _ in tags}
    assert all(word in page for word in (*CHECKPOINTS, "DISCARD", "Wrong", "&lt;|point|&gt;", "demo"))


def test_mlflow_has_a_parent_run_and_a_child_for_each_stage(home, first):
    client = MlflowClient(f"sqlite:///{home}/mlflow.db")
    experiment = client.get_experiment_by_name("vprim").experiment_id
    runs = client.search_runs([experiment], f"tags.`vprim.run_id` = '{first['run_id']}'")
    children = {run.info.run_name: run for run in runs if "mlflow.parentRunId" in run.data.tags}
    (parent,) = [run for run in runs if run.info.run_name not in children]
    assert children.keys() == STAGES.keys()
    assert {run.info.status for run in runs} == {"FINISHED"}
    assert parent.data.params["grpo-box.steps"] == children["grpo-box"].data.params["steps"] == "3"
    assert parent.data.metrics["evaluate-opd/maze/accuracy"] == first["metrics"]["opd"]["maze"]["accuracy"]
    assert [file.path for file in client.list_artifacts(parent.info.run_id)] == ["report.html"]
    assert [point.step for point in client.get_metric_history(children["opd"].info.run_id, "loss")] == [1, 2, 3]
    inputs = {used.dataset.name: used.dataset.digest for used in children["opd"].inputs.dataset_inputs}
    assert inputs["student"] == Path(children["rft"].data.tags["vprim.output"]).name


def test_submitting_again_reuses_every_stage(home, first):
    again = succeed(home, *SUBMIT)
    assert ran(again) == set()
    assert (again["metrics"], again["model"]) == (first["metrics"], first["model"])


def test_a_grpo_setting_reruns_only_what_follows_it(home, first):
    changed = ran(succeed(home, *SUBMIT, "--set", "grpo-box.learning_rate=0.002"))
    certain = {
        "grpo-box",
        "evaluate-grpo-box",
        "rft-data",
        "opd",
        "evaluate-opd",
        "quantize",
        "evaluate-quantize",
        "report",
    }
    # The new expert may by chance give the same replies, and then RFT has the same inputs.
    assert changed - {"rft", "evaluate-rft"} == certain


def test_one_stage_runs_again_from_a_run(home, first):
    same = succeed(home, "run", "quantize", "--from", first["run_id"])
    assert (ran(same), same["model"]) == ({"quantize"}, first["model"])
    other = succeed(home, "run", "opd", "--from", first["run_id"], "--set", "opd.steps=1")
    assert len(Run(other["run_id"]).stages()["opd"].curve) == 1
    assert other["run_id"] in start(home, "runs", "list").communicate()[0]


def test_a_failed_stage_shows_its_cause_and_its_log(home, tmp_path):
    (tmp_path / "notes.txt").write_text("no labels here")
    process = start(home, *SUBMIT, "--source", str(tmp_path))
    *_, cause, log = process.communicate()[1].splitlines()
    assert process.returncode == 1
    assert cause.startswith("crawl failed: ")
    assert cause.removeprefix("crawl failed: ") in Path(log.removeprefix("Log: ")).read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("pipeline", "submit", "ful"), "Did you mean 'full'"),
        ((*SUBMIT, "--source", "nowhere"), "is not a folder"),
        (("run", "grpo-bx"), "Did you mean 'grpo-box'"),
        (("run", "opd", "--from", "../runs"), "There is no run"),
        (("run", "opd", "--set", "rft.steps=1"), "changes nothing in opd"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(home, first, arguments, message):
    before = len(Run.all())
    process = start(home, *arguments)
    (line,) = process.communicate()[1].splitlines()
    assert (process.returncode, len(Run.all())) == (1, before)
    assert message in line


def test_the_compiled_pipeline_has_every_stage_and_no_kfp_cache(home):
    assert start(home, "pipeline", "compile", "full", "--out", "full.yaml").wait() == 0
    tasks = yaml.safe_load((home.parent / "full.yaml").read_text())["root"]["dag"]["tasks"].values()
    assert {task["taskInfo"]["name"] for task in tasks} == STAGES.keys()
    assert not any(task["cachingOptions"].get("enableCache") for task in tasks)


def test_help_imports_nothing_heavy():
    check = "import sys, vprim_cli.main; assert not {'torch', 'kfp', 'mlflow', 'cv2'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", check], check=True)
