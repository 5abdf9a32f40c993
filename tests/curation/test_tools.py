"""The formats of labelling tools, of well-known data sets and of plain tables."""

import base64
import json
import math
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from curation.folders import PNG, boxes, coco, load, parquet, put, voc
from curation.servers import Chat, serving
from vprim.curation.formats import shapes
from vprim.curation.formats.mapping import FieldMapping
from vprim.curation.importing import ImportOptions, count_labels, import_source
from vprim.data.dataset import Dataset
from vprim.errors import VprimError
from vprim.judges.endpoint import EndpointSettings
from vprim.tasks.grounding import GroundingOptions
from vprim.tasks.subjects import PhotoSubjects

CAT = [("car", (10, 20, 40, 60))]


def cvat(shapes):
    return f'<annotations><image name="a.png" width="100" height="80">{shapes}</image></annotations>'


def labelme(*drawn, **more):
    return json.dumps({"shapes": [{"label": "car"} | one for one in drawn], "imagePath": "a.png", **more})


def studio(*annotations):
    size = {"original_width": 100, "original_height": 80}
    made = [{"result": [size | {"value": {"labels": ["car"]} | one} for one in values]} for values in annotations]
    return json.dumps([{"data": {"image": "/data/upload/3/0a1b2c3d-a.png"}, "annotations": made}])


def in_every_format(drawn):
    sized = [[a, b, c - a, d - b] for a, b, c, d in drawn]
    lines = "\n".join
    named = {"objects": {"category": {"feature": {"_type": "ClassLabel", "names": ["bus", "car"]}}}}
    objects = {"bbox": sized, "category": [1] * len(drawn)}
    card = "---\ndataset_info:\n  features:\n  - name: objects\n    sequence:\n    - name: category\n      dtype:\n"
    return {
        "coco": {"a.json": coco(*({"bbox": x, "area": x[2] * x[3]} for x in sized)).replace('"cat"', '"car"')},
        "voc": {"a.xml": voc(*drawn, name="car")},
        "yolo": {
            "obj.names": "car",
            "a.txt": lines(f"0 {(x + w / 2) / 100} {(y + h / 2) / 80} {w / 100} {h / 80}" for x, y, w, h in sized),
        },
        "open-images": {
            "class-descriptions.csv": "/m/0k4j,car",
            "boxes.csv": "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\n"
            + lines(f"a,/m/0k4j,{a / 100},{c / 100},{b / 80},{d / 80},0" for a, b, c, d in drawn),
        },
        "cvat": {
            "x.xml": cvat(
                "".join(f'<box label="car" xtl="{a}" ytl="{b}" xbr="{c}" ybr="{d}"/>' for a, b, c, d in drawn)
            )
        },
        "labelme": {"a.json": labelme(*({"shape_type": "rectangle", "points": [x[2:], x[:2]]} for x in drawn))},
        "label-studio": {
            "x.json": studio([{"x": x, "y": y / 0.8, "width": w, "height": h / 0.8} for x, y, w, h in sized])
        },
        "crowdhuman": {"x.odgt": json.dumps({"ID": "a", "gtboxes": [{"tag": "car", "vbox": x} for x in sized]})},
        "visdrone": {"a.txt": lines(f"{x},{y},{w},{h},1,4,0,0" for x, y, w, h in sized)},
        "parquet": {"x.parquet": parquet([{"image": {"bytes": PNG, "path": "a.png"}, "objects": objects}], named)},
        "imagefolder": {
            "metadata.jsonl": json.dumps({"file_name": "a.png", "objects": objects}),
            "README.md": card
            + "        class_label:\n          names:\n            '0': bus\n            '1': car\n---\n",
        },
        "csv": {
            "x.csv": "filename,class,xmin,ymin,xmax,ymax\n"
            + lines(f"a.png,car,{a},{b},{c},{d}" for a, b, c, d in drawn)
        },
    }


def span(side):
    return st.lists(st.integers(0, side // 2), min_size=2, max_size=2, unique=True).map(
        lambda x: (2 * min(x), 2 * max(x))
    )


@settings(max_examples=12)
@given(
    st.lists(st.builds(lambda x, y: (x[0], y[0], x[1], y[1]), span(100), span(80)), min_size=1, unique=True, max_size=4)
)
def test_the_same_labels_give_the_same_sample_in_all_formats(drawn):
    for format, files in in_every_format(drawn).items():
        with TemporaryDirectory() as scratch:
            report, samples = load(Path(scratch), {"a.png": PNG} | files)
        (sample,) = samples.values()
        assert (report.format, report.dropped, sample.images) == (format, [], (PNG,))
        assert boxes(sample) == [("car", box) for box in sorted(drawn)]


@pytest.mark.parametrize(
    "format", ["yolo", "open-images", "cvat", "labelme", "label-studio", "crowdhuman", "visdrone", "imagefolder", "csv"]
)
def test_every_format_as_windows_saves_it(tmp_path, format):
    files = in_every_format([(10, 20, 40, 60)])[format]
    saved = {name.upper(): "\ufeff" + text.replace("\n", "\r\n") + "\r\n\r\n" for name, text in files.items()}
    _, samples = load(tmp_path, {f"Фото/{name}": content for name, content in (saved | {"A.PNG": PNG}).items()})
    assert boxes(samples["Фото/A.PNG"]) == CAT


@pytest.mark.parametrize(
    "files",
    [
        {"x.csv": "My boxes\n\nFile Name;Class;X Min;Y Min;X Max;Y Max\n;;;;;\na.png;car;10,0;20;40,00;60\n"},
        {"x.tsv": "image\tlabel\tx_center\ty_center\twidth\theight\nC:\\me\\a.png\tcar\t0.25\t0.5\t0.3\t0.5"},
        {"x.csv": 'image,label,bbox\nhttps://example.org/a.png?s=1,car,"[10, 20, 30, 40]"'},
        {
            "x.json": json.dumps(
                [{"image": "a", "objects": [{"names": ["car", "auto"], "x": 10, "y": 20, "w": 30, "h": 40}]}]
            )
        },
        {"x.xml": cvat('<box label="car" xtl="5" ytl="25" xbr="45" ybr="55" rotation="90"/><tag label="day"/>')},
        {"x.xml": cvat('<ellipse label="car" cx="25" cy="40" rx="20" ry="15" rotation="90"/>')},
        {"x.xml": cvat('<polygon label="car" points="10,20;40,30;20,60"/>')},
        {"x.json": studio([{"x": 40, "y": 25, "width": 40, "height": 37.5, "rotation": 90}])},
        {"x.json": studio([{"points": [[10, 25], [40, 30], [20, 75]]}])},
        {"a.json": labelme(*({"group_id": 0, "points": [[n, 20], [n + 5, 60]]} for n in (10, 35)))},
        {"a.json": coco({"keypoints": [10, 20, 2, 0, 0, 0, 40, 60, 1]}).replace('"cat"', '"car"')},
    ],
)
def test_other_ways_to_draw_the_same_box(tmp_path, files):
    report, samples = load(tmp_path, {"a.png": PNG} | files)
    assert (boxes(samples["a.png"]), report.dropped) == (CAT, [])


@given(st.floats(1, 50), st.floats(1, 50), st.floats(-360, 360))
def test_the_box_around_a_turned_ellipse_touches_it(a, b, degrees):
    outline = [(a * math.cos(n / 100), b * math.sin(n / 100)) * 2 for n in range(629)]
    turned = [at for point in outline for at in shapes.around_turned(point, degrees, (0, 0))[:2]]
    assert shapes.around_ellipse(0, 0, a, b, degrees) == pytest.approx(shapes.around(turned), abs=0.01)


def test_what_is_no_object_is_listed(tmp_path):
    box = {"x": 10, "y": 25, "width": 30, "height": 50}
    report, samples = load(tmp_path / "studio", {"a.png": PNG, "x.json": studio([box | {"x": 1}], [box])})
    assert (boxes(samples["a.png"]), len(report.dropped)) == (CAT, 1)
    line, rectangle = ({"shape_type": kind, "points": [[10, 20], [40, 60]]} for kind in ("line", "rectangle"))
    inside = labelme(line, rectangle, imageData=base64.b64encode(PNG).decode())
    report, samples = load(tmp_path / "labelme", {"a.json": inside})
    assert ([boxes(one) for one in samples.values()], report.dropped[0].reason) == ([CAT], "a line encloses no object")


def test_an_ignored_region_of_no_class_makes_every_class_unsure(tmp_path):
    files = {"a.png": PNG, "b.png": PNG, "a.txt": "1,1,9,9,0,0,0,0", "b.txt": "1,1,9,9,1,4,0,0"}
    report, samples = load(tmp_path, files)
    assert (report.ignored, samples["a.png"].truth.incomplete) == (1, ("car", "ignored region"))


def test_points_yield_point_questions_only_and_no_negatives(tmp_path):
    rows = [
        {
            "image_url": f"https://example.org/{name}.png",
            "image_sha256": "0",
            "label": label,
            "points": [{"x": 25, "y": 1}],
        }
        for name, label in (("a", "nose"), ("b", "tail"))
    ]
    _, samples = load(tmp_path, {"a.png": PNG, "b.png": PNG, "points.parquet": parquet(rows)})
    assert boxes(samples["a.png"]) == [("nose", (25, 0.8, 25, 0.8))]
    asked = {
        x: PhotoSubjects(GroundingOptions(primitive=x), "eval", [Dataset(tmp_path / "out")], False)
        for x in ("box", "point")
    }
    assert (asked["box"].available(9), asked["point"].available(9)) == (0, 2)
    assert asked["point"].pick(None, 0).targets.boxes[0].centre == pytest.approx((250, 10), abs=1)


ODD = {
    "a.png": PNG,
    "README.md": "t is 0 for a car.",
    "x.jsonl": '{"f": "a.png", "t": [0], "q": [[250, 100, 750, 400]]}',
}
MAPPING = {"picture": "f", "label": "t", "coordinates": ["q"], "layout": "yxyx", "scale": "thousandths"}


def test_an_endpoint_proposes_a_mapping_that_is_checked_saved_and_editable(tmp_path):
    with pytest.raises(VprimError, match="Its fields are f, t, q"):
        load(tmp_path, ODD)
    with serving(Chat, reply=MAPPING | {"names": {"0": "car"}}) as server:
        _, samples = load(tmp_path, ODD, endpoint=EndpointSettings(url=server.url, model="reader"))
        assert boxes(samples["a.png"]) == CAT
        assert ODD["README.md"] in server.requests[0][1]["content"]
        for number, wrong in enumerate(({"scale": "pixels"}, {"label": "__import__('os')"}, {"picture": "t"})):
            server.reply = MAPPING | wrong
            with pytest.raises(VprimError, match="no labels that vprim recognises"):
                load(tmp_path / "wrong", ODD, endpoint=EndpointSettings(url=server.url, model=f"wrong-{number}"))
    saved = tmp_path / "out" / FieldMapping.FILE
    saved.write_text(saved.read_text().replace('"car"', '"van"'))
    assert load(tmp_path / "edited", ODD, mapping=saved)[0].per_class == {"van": 1}


def test_a_tables_layout_is_told_from_all_of_its_boxes(tmp_path):
    table = "image,label,bbox\na.png,car,10 20 40 60"
    assert "fit equally as xywh and as xyxy" in load(tmp_path / "one", {"a.png": PNG, "x.csv": table})[0].notes[0]
    _, samples = load(tmp_path, {"a.png": PNG, "x.csv": table + "\na.png,car,60 30 90 70"})
    assert boxes(samples["a.png"])[0] == CAT[0]


def test_a_table_loses_and_misreads_nothing_silently(tmp_path):
    table = "image,label,x,y,w,h\na.png,car,10,20,30,40\nb.png,,,,,\na.png,bus,,,,\n"
    report, samples = load(tmp_path, {"a.png": PNG, "b.png": PNG, "x.csv": table})
    assert ([loss.where for loss in report.dropped], boxes(samples["b.png"])) == (["x.csv: line 4"], [])
    with pytest.raises(VprimError, match="line 5: 1,240 may be thousands or decimals"):
        load(tmp_path / "grouped", {"a.png": PNG, "x.csv": table + 'a.png,car,"1,240",20,30,40'})


def test_classes_are_renamed_and_merged(tmp_path):
    files = {"a.png": PNG, "a.json": coco([10, 20, 5, 5], {"bbox": [50, 20, 5, 5], "category_id": 3})}
    assert load(tmp_path, files, rename={"cat": "pet", "dog": "pet"})[0].per_class == {"pet": 2}
    with pytest.raises(VprimError, match="Did you mean 'cat'"):
        load(tmp_path / "misspelt", files, rename={"Cat": "pet"})
    assert not (tmp_path / "misspelt/out").exists()


@pytest.mark.parametrize(
    ("name", "counts", "license"),
    [
        ("safety-hf-imagefolder", ("imagefolder", 126, 0, 0), "apache-2.0"),
        ("labelme-examples", ("labelme", 21, 2, 0), "gpl-3.0"),
        ("taco-coco-labels", ("coco", 4784, 0, 0), "mit"),
        ("coco-panoptic-labels", ("coco", 707, 5, 366), "unknown"),
        ("visdrone-txt", ("visdrone", 1398, 42, 0), "unknown"),
        ("crowdhuman-odgt", ("crowdhuman", 6, 1, 0), "unknown"),
        ("openimages-csv", ("open-images", 1, 0, 0), "unknown"),
    ],
)
def test_public_labels_give_their_true_counts(shared_data, tmp_path, name, counts, license):
    report = count_labels(shared_data / name, ImportOptions())
    assert (report.format, report.boxes, report.ignored, len(report.dropped), report.license) == (*counts, license)
    if next((shared_data / name).rglob("*.jpg"), None):
        assert import_source(shared_data / name, tmp_path, name).per_class == report.per_class
    else:
        with pytest.raises(VprimError, match=f"labels but no pictures: {counts[1]:,} boxes"):
            import_source(shared_data / name, tmp_path, name)


def test_a_coco_picture_carries_its_own_licence(tmp_path):
    document = json.loads(coco([10, 20, 5, 5])) | {"licenses": [{"id": 4, "name": "CC BY 2.0"}]}
    document["images"].append({"id": 1, "file_name": "b.png", "license": 4})
    put(tmp_path / "source", {"README.txt": "Cats\nLicense: Public Domain\n", "a.png": PNG, "b.png": PNG})
    _, samples = load(tmp_path, {"a.json": json.dumps(document)})
    assert [one.provenance.license for one in samples.values()] == ["Public Domain", "CC BY 2.0"]
