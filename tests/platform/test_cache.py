import shutil

import numpy as np
import pytest

from tiny_pretrained import write_checkpoint
from vprim.data import images
from vprim.errors import VprimError
from vprim.platform.code import digest_code, source_files
from vprim.platform.runs import Run
from vprim.platform.store import describe
from vprim.stages.catalog import STAGES
from vprim.stages.runner import cache_key, execute, reuse
from vprim_pipelines.recipe import load_recipe


def new_run(*assignments, sources=None):
    return Run.create("full", "smoke", load_recipe("smoke", ["crawl.demo_pictures=10", *assignments]), sources or {})


def test_a_folder_is_named_by_its_content_and_not_its_place(tmp_path):
    (tmp_path / "a" / "inner").mkdir(parents=True)
    (tmp_path / "a" / "inner" / "x").write_text("one")
    (tmp_path / "a" / "loop").symlink_to(tmp_path / "a")
    shutil.copytree(tmp_path / "a", tmp_path / "b", symlinks=True)
    assert describe(tmp_path / "a") == describe(tmp_path / "b")
    (tmp_path / "b" / "inner" / "x").write_text("two")
    assert describe(tmp_path / "a").digest != describe(tmp_path / "b").digest


def test_a_stage_is_reused_until_its_settings_change_or_its_output_is_damaged():
    first = execute(new_run(), "crawl", {})
    again = execute(new_run("grpo.steps=9"), "crawl", {})
    assert (first.cached, again.cached) == (False, True)
    assert (again.output, again.metrics) == (first.output, first.metrics)
    assert not execute(new_run(), "crawl", {}, force=True).cached
    assert execute(new_run("crawl.seed=1"), "crawl", {}).output != first.output

    run = new_run()
    next(run.output(first).rglob("*.parquet")).unlink()
    with pytest.raises(VprimError, match="no longer in the store"):
        execute(run, "review", {"crawled": first.output})
    repaired = execute(run, "crawl", {})
    assert not repaired.cached
    assert describe(run.output(repaired)) == first.output


def test_a_failure_is_recorded_and_leaves_nothing_to_reuse(tmp_path):
    (tmp_path / "empty").mkdir()
    for _ in range(2):
        run = new_run(sources={"empty": tmp_path / "empty"})
        with pytest.raises(VprimError) as raised:
            execute(run, "crawl", {})
        record = run.stages()["crawl"]
        assert (record.status, record.error, record.output) == ("failed", str(raised.value), None)
        assert "Traceback" in run.log_path("crawl").read_text()


def test_a_run_reads_its_sources_once_for_their_key_and_the_next_run_reads_them_again(tmp_path, monkeypatch):
    (source := tmp_path / "photos").mkdir()
    (source / "labels.csv").write_text("filename,class,xmin,ymin,xmax,ymax\none.png,dot,1,1,9,9\n")
    (source / "one.png").write_bytes(images.encode(np.zeros((32, 32, 3), np.uint8)))
    described = []
    monkeypatch.setattr("vprim.stages.sources.describe", lambda path: described.append(path) or describe(path))
    run = new_run(sources={"photos": source})
    assert reuse(run, "crawl", {}) is None
    first = execute(run, "crawl", {})
    assert described == [source]
    assert reuse(new_run(sources={"photos": source}), "crawl", {}) == first.output
    (source / "one.png").write_bytes(images.encode(np.ones((32, 32, 3), np.uint8)))
    assert reuse(new_run(sources={"photos": source}), "crawl", {}) is None


def test_a_stage_depends_on_the_code_that_it_uses_and_no_other():
    def sources(stage):
        return source_files([STAGES[stage].run.__module__], {"vprim", "vprim_kernels"}).keys()

    assert {"vprim.training.muon.py", "vprim_kernels.attention.py"} <= sources("pretrain")
    assert {"vprim.training.grpo.py", "vprim.tasks.rewards.py"} <= sources("grpo-box") - sources("sft-box")
    for stage in STAGES:
        assert ("vprim.evaluation.report.html.j2" in sources(stage)) == (stage == "report")


def test_the_code_digest_follows_relative_and_lazy_imports(tmp_path, monkeypatch):
    (tmp_path / "kit").mkdir()
    for name, text in {
        "__init__": "",
        "a": "def f():\n    from . import b",
        "b": "from .c import X",
        "c": "",
        "d": "",
    }.items():
        (tmp_path / "kit" / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    before = digest_code(["kit.a"], ["kit"])
    (tmp_path / "kit" / "d.py").write_text("X = 1")
    assert digest_code(["kit.a"], ["kit"]) == before
    (tmp_path / "kit" / "c.py").write_text("X = 1")
    assert digest_code(["kit.a"], ["kit"]) != before


def test_a_folder_that_a_setting_names_is_keyed_by_its_content(tmp_path):
    def key(folder, text):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "scenes.json").write_text(text)
        spatial = {"task": "spatial", "options": {"pictures": "clevr", "source": tmp_path / folder}, "samples": {}}
        return cache_key("synthesize", STAGES["synthesize"].settings(sets={"spatial": spatial}), {})

    assert key("here", "one") == key("there", "one") != key("there", "two")


def test_base_makes_a_bundle_of_a_hugging_face_model_and_is_keyed_by_its_content(tmp_path):
    write_checkpoint(tmp_path / "here", "llava")
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    first, second = (execute(new_run(f"base.model={tmp_path / name}"), "base", {}) for name in ("here", "there"))
    assert (first.cached, second.cached) == (False, True)
    assert new_run().output(first, "bundle.json").exists()
