import json
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from curation.folders import PNG, boxes, coco, load, voc
from vprim.curation.importing import import_source
from vprim.curation.writers import Picture, write_coco, write_voc, write_yolo
from vprim.data.dataset import Dataset
from vprim.data.sample import LabelledObject, Labels
from vprim.errors import VprimError

CAT = [("cat", (10, 20, 40, 60))]
CAT_ROW = "0 0.25 0.5 0.3 0.5"
NAMES = st.sampled_from(["cat", "no", "007", "café crème", "猫", "<script>", "<|box|>", "a: b & c"])


def span(side):
    halves = st.lists(st.integers(0, side - 1), min_size=2, max_size=2, unique=True)
    return halves.map(lambda ends: (min(ends) + 0.5, max(ends) + 1.0))


OBJECTS = st.builds(
    lambda label, x, y: LabelledObject(label=label, box=(x[0], y[0], x[1], y[1])), NAMES, span(100), span(80)
)
PICTURES = st.tuples(st.lists(OBJECTS, min_size=1, max_size=4, unique=True), st.sampled_from(["train", "val", "test"]))


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.lists(PICTURES, min_size=1, max_size=4))
def test_the_same_labels_give_the_same_samples_in_every_format(drawn):
    pictures = [
        Picture(
            f"{n}.png",
            PNG,
            Labels(width=100, height=80, objects=sorted(objects, key=lambda o: (o.box, o.label))),
            split,
        )
        for n, (objects, split) in enumerate(drawn)
    ]
    for format, write in (("coco", write_coco), ("yolo", write_yolo), ("voc", write_voc)):
        with TemporaryDirectory() as scratch:
            write(Path(scratch, "in"), pictures)
            assert import_source(Path(scratch, "in"), Path(scratch, "out"), "s").format == format
            samples = Dataset(Path(scratch, "out"))
            read = [Picture(Path(s.id).name, s.images[0], s.truth, s.provenance.split) for s in samples]
        assert sorted(read, key=lambda picture: picture.file) == pictures


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(st.floats(-50, 150) | st.sampled_from([None, "x", float("nan")]), min_size=3, max_size=5)))
def test_every_box_is_kept_or_dropped(bboxes):
    with TemporaryDirectory() as scratch:
        report, samples = load(Path(scratch), {"a.png": PNG, "a.json": coco([10, 20, 30, 40], *bboxes)}, "coco-xywh")
    assert report.boxes + len(report.dropped) == len(bboxes) + 1
    assert all(0 <= a < c <= 100 and 0 <= b < d <= 80 for _, (a, b, c, d) in boxes(samples["a.png"]))


@pytest.mark.parametrize(
    "files",
    [
        {"a.json": coco([10, 20, 30, 40], file="C:\\Users\\me\\A.PNG").encode("utf-16")},
        {"a.json": coco({"bbox": ["10", "20", "30", "40"], "image_id": "0", "category_id": 7.0, "area": 1200})},
        {"a.XML": "\ufeff" + voc(("10,0", " 20 ", "40.0", 60), name="\r\n cat ", file="stale.png")},
        {"other.xml": voc((10, 20, 40, 60)).replace("bndbox", "BndBox")},
        {"a.txt": f"\ufeff{CAT_ROW}\r\n\r\n", "classes.txt": "\ufeffcat\r\n\r\n"},
        {"a.txt": "0;0,25;0,5;0,3;0,5", "x.yml": "names: [cat]"},
        {"a.txt": "0,0.25,0.5,0.3,0.5", "x.yaml": "names: {0: cat}"},
        {"a.txt": "5 0.1 0.25 0.4 0.25 0.2 0.75", "x.yaml": "names: {5: cat, 0: dog}"},
        {"a.txt": f"{CAT_ROW} 0.9 0.9 0.8 0.8", "x.yaml": "names: [cat]\nkpt_shape: [2, 2]"},
    ],
)
def test_files_as_people_save_them(tmp_path, files):
    report, samples = load(tmp_path, {"a.png": PNG} | files)
    assert boxes(samples["a.png"]) == CAT
    assert report.dropped == report.skipped == []


def test_coco_corners_are_noticed(tmp_path):
    report, samples = load(tmp_path, {"a.png": PNG, "a.json": coco([10, 20, 40, 60], [60, 30, 90, 70])})
    assert boxes(samples["a.png"]) == [*CAT, ("cat", (60, 30, 90, 70))]
    assert "two corners" in report.notes[0]


def test_coco_boxes_that_fit_both_ways_name_the_setting(tmp_path):
    files = {"a.png": PNG, "a.json": coco([10, 20, 40, 60])}
    report, samples = load(tmp_path, files)
    assert boxes(samples["a.png"]) == [("cat", (10, 20, 50, 80))]
    assert "coco-xyxy in crawl.formats" in report.notes[0]
    report, samples = load(tmp_path / "again", files, "coco-xyxy")
    assert (boxes(samples["a.png"]), report.notes) == (CAT, [])


def test_coco_files_share_a_picture_and_its_most_held_out_split(tmp_path):
    box = {"bbox": [10, 20, 30, 40], "area": 1200}
    files = {"images/a.png": PNG, "annotations/train.json": coco(box), "annotations/instances_test2017.json": coco(box)}
    report, samples = load(tmp_path, files)
    assert (boxes(samples["images/a.png"]), samples["images/a.png"].provenance.split) == (CAT, "test")
    assert [loss.reason for loss in report.dropped] == ["it repeats another box of its picture"]


def test_labels_never_land_on_a_namesake_of_their_missing_picture(tmp_path):
    document = json.loads(coco([10, 20, 30, 40], {"bbox": [5, 5, 2, 2], "image_id": 1}, file="batch_1/a.png"))
    document["images"].append({"id": 1, "file_name": "batch_2/a.png"})
    report, samples = load(tmp_path, {"data/batch_1/a.png": PNG, "a.json": json.dumps(document)})
    assert boxes(samples["data/batch_1/a.png"]) == CAT
    assert [loss.where for loss in report.dropped] == ["a.json: annotation 2"]


@pytest.mark.parametrize(
    ("config", "splits"),
    [
        ("train: ../one/images\nval: ../two/images", ["train", "val"]),
        ("path: /elsewhere\ntrain: [one]\ntest: list.txt", ["train", "test"]),
        ("train: one/images\nval: one/images", ["train", None]),
    ],
)
def test_yolo_splits_come_from_the_yaml(tmp_path, config, splits):
    files = {"data.yaml": f"names: [cat]\n{config}", "list.txt": "./two/images/a.png"}
    for folder in ("one", "two"):
        files |= {f"{folder}/images/a.png": PNG, f"{folder}/labels/a.txt": CAT_ROW}
    assert [sample.provenance.split for sample in load(tmp_path, files)[1].values()] == splits


def test_a_yolo_picture_without_labels_is_empty_only_in_a_labelled_folder(tmp_path):
    files = {"classes.txt": "cat", "labels/train/a.txt": CAT_ROW}
    report, samples = load(
        tmp_path, files | dict.fromkeys(["images/train/a.png", "images/train/b.png", "test/c.png"], PNG)
    )
    assert [boxes(sample) for sample in samples.values()] == [CAT, []]
    assert [loss.where for loss in report.skipped] == ["test/c.png"]


def test_a_yolo_label_that_fits_two_pictures_makes_neither_empty(tmp_path):
    files = {"classes.txt": "cat", "a.txt": CAT_ROW, "b.txt": CAT_ROW, "a.png": PNG, "b.png": PNG, "b.jpg": PNG}
    report, samples = load(tmp_path, files)
    assert (list(samples), [loss.where for loss in report.dropped]) == (["a.png"], ["b.txt: line 1"])


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"notes.txt": "hello"}, "holds no labels"),
        ({"a.txt": CAT_ROW}, "Add a classes.txt"),
        ({"a.txt": "0 25 40 30 40", "classes.txt": "cat"}, "far outside"),
        ({"a.txt": CAT_ROW, "classes.txt": "café".encode("latin-1")}, "Save it as UTF-8"),
        ({"a.txt": CAT_ROW, "x.yaml": "names: [cat]", "y.yaml": "names: [dog]"}, "name different classes"),
        ({"a.txt": CAT_ROW, "classes.txt": "cat", "a.xml": voc((1, 1, 9, 9))}, "several formats"),
        ({"a.json": coco([1, 1, 9, 9])[:-9]}, "not valid UTF-8 JSON"),
        ({"a.json": coco([0.1, 0.1, 0.8, 0.8])}, "fractions"),
        ({"a.json": coco([1, 1, 9, 9], file="../secret.png")}, "outside the source"),
        ({"a.xml": '<!DOCTYPE a [<!ENTITY e "cat">]>' + voc((1, 1, 9, 9), name="&e;")}, "XML entities"),
    ],
)
def test_bad_sources_are_refused_with_their_cause(tmp_path, files, cause):
    (tmp_path / "secret.png").write_bytes(PNG)
    with pytest.raises(VprimError, match=cause):
        load(tmp_path, {"a.png": PNG} | files)
    assert not (tmp_path / "out").exists()
