import json
import shutil
import subprocess
import sys

import pytest

from tasks.helpers import samples, vprim
from vprim.data.dataset import Dataset, write_dataset
from vprim.errors import VprimError

MAZES = ("synth", "maze", "--count", 520, "--seed", 3, "--set", "levels=easy", "--set", "side=256", "--out")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_workers_parts_and_resuming_all_give_the_same_files(tmp_path):
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    vprim(*MAZES, whole, "--workers", 2)
    assert not json.loads(vprim(*MAZES, parts, "--part", "2/2", "--workers", 1, "--json"))["complete"]
    assert [path.name for path in parts.glob("*.parquet")] == ["part-00001.parquet"]
    assert json.loads(vprim(*MAZES, parts, "--part", "1/2", "--workers", 1, "--json"))["complete"]
    assert contents(parts) == contents(whole) and len(Dataset(whole)) == 520
    (parts / "part-00002.parquet").unlink()
    (parts / "manifest.json").unlink()
    kept = (parts / "part-00000.parquet").stat().st_ino
    vprim(*MAZES, parts)
    assert contents(parts) == contents(whole) and (parts / "part-00000.parquet").stat().st_ino == kept


@pytest.mark.parametrize("name", ["counting", "spatial", "tracing"])
def test_a_sample_depends_only_on_its_seed_and_index(name, tmp_path):
    command = [sys.executable, "-c", CLI, "synth", name, "--count", "3", "--out", tmp_path]
    subprocess.run(command, check=True, capture_output=True)
    assert list(Dataset(tmp_path)) == samples(name, 3)


CLI = """
import sys
from vprim_cli.main import app
app(standalone_mode=False)
import vprim.curation.gathering, vprim.evaluation.show, vprim.tasks.responses
assert not {"torch", "kfp", "mlflow", "openai"} & sys.modules.keys()
"""


def test_nothing_of_the_users_is_overwritten(tmp_path):
    (tmp_path / "notes.html").write_text("mine")
    vprim("synth", "tracing", "--count", 1, "--out", tmp_path / "set")
    before = contents(tmp_path / "set")
    for command in (
        ("synth", "tracing", "--count", 1, "--out", tmp_path),
        ("synth", "tracing", "--count", 1, "--seed", 1, "--out", tmp_path / "set"),
        ("data", "import", tmp_path, "--out", tmp_path / "set"),
        ("data", "show", tmp_path / "set", "--out", tmp_path / "notes.html"),
    ):
        with pytest.raises(VprimError, match=r"[Nn]ew (folder|one)"):
            vprim(*command)
    assert contents(tmp_path / "set") == before and (tmp_path / "notes.html").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("maze", "--set", "levls=hard"), "Did you mean 'levels'"),
        (("maze", "--set", "levels=silly"), "levels: Input should be 'easy'"),
        (("maze", "--set", "side.a=1"), "value of its own"),
        (("maze", "--part", "3/2"), "K from 1 to N"),
        (("counting", "--set", "writer.ulr=x"), "Did you mean 'url'"),
        (("counting", "--set", "pictures=photos"), "--photos"),
        (("spatial", "--set", "pictures=gqa"), "need source"),
        (("mazes",), "no task"),
    ],
)
def test_bad_settings_are_refused_before_any_work(arguments, message, tmp_path):
    with pytest.raises(VprimError, match=message):
        vprim("synth", *arguments, "--count", 1, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.fixture
def two_mazes(tmp_path):
    return write_dataset(tmp_path / "set", samples("maze", 2, style="plain"))


def test_score_keeps_the_order_and_reads_files_from_windows(two_mazes, tmp_path):
    first, second = two_mazes
    rows = [
        {"id": second.id, "text": second.reply},
        {"id": first.id, "text": "\u2028"},
        {"id": second.id, "text": first.reply},
    ]
    text = "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    (tmp_path / "replies.jsonl").write_bytes(text.encode("utf-8-sig"))
    lines = [
        json.loads(line)
        for line in vprim("score", two_mazes.folder, "--responses", tmp_path / "replies.jsonl").splitlines()
    ]
    assert [(line["id"], line["correct"]) for line in lines] == [
        (second.id, True),
        (first.id, False),
        (second.id, False),
    ]
    assert [lines[0][key] for key in ("format", "quality", "accuracy")] == [1, 1, 1] and len(lines[0]["parts"]) == 5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'\n{"id": "a", "text": ', "Line 2 .* not JSON"),
        (b"\n", "no replies"),
        (b"[" * 100_000, "not JSON"),
        (b'{"id": "a", "text": null}', "are strings"),
        (b'{"id": "a", "text": ""}', "no sample 'a'"),
        ("{}".encode("utf-16"), "UTF-8"),
    ],
    ids=range(6),
)
def test_a_bad_file_of_responses_is_a_clear_error(two_mazes, tmp_path, content, message):
    (tmp_path / "replies.jsonl").write_bytes(content)
    with pytest.raises(VprimError, match=message):
        vprim("score", two_mazes.folder, "--responses", tmp_path / "replies.jsonl")


def test_show_draws_pictures_and_keeps_text_as_text(tmp_path):
    (sample,) = samples("maze", 1, style="plain")
    write_dataset(tmp_path / "set", [sample.model_copy(update={"prompt": "<script>alert(1)</script>"})])
    for _ in range(2):
        vprim("data", "show", tmp_path / "set", "--out", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "<script" not in page and "&lt;script" in page and page.count("data:image/jpeg") == 1


def test_import_then_count_with_pictures_that_lie_elsewhere(shared_data, tmp_path):
    chess = shared_data / "chess-roboflow-coco"
    labels = next(chess.rglob("*.json"))
    shutil.copyfile(labels, tmp_path / "labels.json")
    report = json.loads(
        vprim(
            "data", "import", tmp_path / "labels.json", "--images", labels.parent, "--out", tmp_path / "set", "--json"
        )
    )
    assert (report["format"], report["images"], report["boxes"], report["dropped"]) == ("coco", 29, 376, [])
    pictures = {}
    for pool in ("train", "eval"):
        vprim(
            "synth", "counting", "--photos", tmp_path / "set", "--pool", pool, "--count", 30, "--out", tmp_path / pool
        )
        pictures[pool] = {sample.provenance.item for sample in Dataset(tmp_path / pool)}
    assert pictures["train"] and pictures["eval"] and pictures["train"].isdisjoint(pictures["eval"])
