import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from curation.folders import PNG, boxes, coco, contents, load, put, saved, voc, zipped
from vprim.curation.headers import read_header
from vprim.curation.importing import import_source
from vprim.data.images import decode
from vprim.errors import VprimError


def test_bad_boxes_are_listed_and_the_rest_is_kept(tmp_path):
    labels = coco(
        [10, 20, 30, 40],
        [90, 70, 11, 11],
        {"bbox": [0, 0, 50, 50], "iscrowd": 1},
        {"bbox": [5, 5, 0, 9], "category_id": 3},
        {"bbox": [90, 5, 60, 9], "category_id": 3},
        {"bbox": [5, 5, 9, 9], "image_id": 9},
    )
    report, samples = load(tmp_path, {"a.png": PNG, "a.json": labels})
    assert (report.per_class, report.ignored, report.clipped) == ({"cat": 2}, 1, 1)
    assert {loss.where: loss.reason for loss in report.dropped} == {
        "a.json: annotation 4": "it has no area",
        "a.json: annotation 5": "it lies far outside the picture",
        "a.json: annotation 6": "its image_id is not among the images",
    }
    truth = samples["a.png"].truth
    assert [(one.box, one.ignore) for one in truth.objects] == [
        ((0, 0, 50, 50), True),
        ((10, 20, 40, 60), False),
        ((90, 70, 100, 80), False),
    ]
    assert truth.incomplete == ("dog",)


def test_difficult_objects_are_ignore_regions_and_accents_have_one_spelling(tmp_path):
    files = {f"{name}.png": PNG for name in "abc"}
    files["a.xml"] = voc((1, 1, 9, 9), name="caf\u00e9")
    files["b.xml"] = voc((1, 1, 9, 9), name="cafe\u0301")
    files["c.xml"] = voc((1, 1, 9, 9), extra="<difficult>1</difficult>")
    report, _ = load(tmp_path, files)
    assert (report.per_class, report.ignored) == ({"caf\u00e9": 2}, 1)


def marked_photo(orientation):
    """Stored as 100x80, with a white patch at 10,20 to 40,30."""
    pixels = np.zeros((80, 100, 3), np.uint8)
    pixels[20:30, 10:40] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return saved(pixels, "JPEG", exif=exif, quality=95)


def patch_in(photo):
    ys, xs = np.nonzero(decode(photo)[..., 0] > 128)
    return int(xs.min()), int(ys.min()), int(xs.max()) + 1, int(ys.max()) + 1


@pytest.mark.parametrize("labelled_upright", [True, False])
def test_boxes_match_the_upright_pixels_in_all_eight_orientations(tmp_path, labelled_upright):
    files = {}
    for orientation in range(1, 9):
        files[f"{orientation}.jpg"] = photo = marked_photo(orientation)
        left, top, right, bottom = patch_in(photo) if labelled_upright else (10, 20, 40, 30)
        size = decode(photo).shape[1::-1] if labelled_upright else (100, 80)
        bbox = [left, top, right - left, bottom - top]
        files[f"{orientation}.json"] = coco(bbox, file=f"{orientation}.jpg", size=size)
    _, samples = load(tmp_path, files, "coco-xywh")
    assert len(samples) == 8
    for sample in samples.values():
        assert boxes(sample) == [("cat", patch_in(sample.images[0]))]
        assert (sample.truth.height, sample.truth.width) == decode(sample.images[0]).shape[:2]


@pytest.mark.parametrize(
    ("declared", "bbox", "box", "note"),
    [
        ((50, 50), [60, 20, 30, 10], (60, 20, 90, 30), "taken as they are"),
        ((200, 160), [120, 40, 60, 20], (60, 20, 90, 30), "scaled to it"),
    ],
)
def test_a_wrong_declared_size_is_reported(tmp_path, declared, bbox, box, note):
    report, samples = load(tmp_path, {"a.png": PNG, "a.json": coco(bbox, size=declared)})
    assert (boxes(samples["a.png"]), samples["a.png"].truth.width) == ([("cat", box)], 100)
    assert f"real size is 100x80; its boxes were {note}" in report.notes[0]


def test_a_picture_turned_without_a_tag_is_not_guessed_at(tmp_path):
    with pytest.raises(VprimError, match="turned after it was labelled"):
        load(tmp_path, {"a.png": PNG, "a.json": coco([10, 70, 5, 28], size=(80, 100))})


def test_damaged_files_are_skipped_with_their_boxes_listed(tmp_path):
    files = {"a.png": PNG, "b.png": b"oops", "c.png": PNG, "c.xml": "<annotation><object>"}
    report, samples = load(tmp_path, files | {"a.xml": voc((1, 1, 9, 9)), "b.xml": voc((1, 1, 9, 9))})
    assert list(samples) == ["a.png"]
    assert [loss.where for loss in report.dropped] == ["b.xml: object 1"]
    assert [loss.where for loss in report.skipped] == ["c.xml", "b.xml", "c.png"]


def test_a_link_that_leaves_the_source_is_refused(tmp_path):
    put(tmp_path, {"secret.png": PNG, "source/a.xml": voc((1, 1, 9, 9))})
    (tmp_path / "source/a.png").symlink_to(tmp_path / "secret.png")
    with pytest.raises(VprimError, match="link that leaves the source"):
        load(tmp_path, {})


@pytest.mark.parametrize("side", [11_000, 60_000])
def test_a_huge_picture_is_refused_from_its_header(tmp_path, side):
    bitmap = bytearray(saved(np.zeros((1, 1, 3), np.uint8), "BMP"))
    bitmap[18:26] = side.to_bytes(4, "little") * 2
    with pytest.raises(VprimError, match="100 megapixels"):
        load(tmp_path, {"a.bmp": bytes(bitmap), "a.xml": voc((1, 1, 9, 9))})


def test_the_source_is_left_as_it_was(tmp_path):
    source = put(tmp_path / "source", {"a.png": PNG, "a.xml": voc((1, 1, 9, 9)), "manifest.json": "{}"})
    before = contents(source)
    assert load(tmp_path, {})[1]["a.png"].images == (PNG,)
    with pytest.raises(VprimError, match="over its source"):
        import_source(source, source, "s")
    assert contents(source) == before


@pytest.mark.parametrize(
    ("name", "format", "images", "kept", "dropped", "classes", "one_class"),
    [
        ("bccd-voc", "voc", 364, 4886, 2, 3, ("WBC", 372)),
        ("coco128-yolo", "yolo", 33, 208, 12, 41, ("person", 45)),
        ("chess-roboflow-coco", "coco", 29, 376, 0, 12, ("white-pawn", 88)),
    ],
)
def test_public_sets_give_their_true_counts(
    shared_data, tmp_path, name, format, images, kept, dropped, classes, one_class
):
    report = import_source(shared_data / name, tmp_path, name)
    assert (report.format, report.images, report.boxes, len(report.dropped)) == (format, images, kept, dropped)
    assert len(report.per_class) == classes
    assert one_class in report.per_class.items()


def test_labels_without_pictures_say_so(shared_data, tmp_path):
    with pytest.raises(VprimError, match="coco labels but no pictures"):
        import_source(shared_data / "taco-coco-labels", tmp_path, "taco")


@pytest.mark.parametrize(
    ("archive", "cause"),
    [
        (lambda: zipped({"a.png": PNG, "../a.xml": "x"}), "leaves the source"),
        (lambda: zipped({"C:\\a.xml": "x"}), "leaves the source"),
        (lambda: zipped({"a.png": bytes(65 * 2**20)}), "past the limit for an archive"),
        (lambda: zipped({"a.png": PNG})[:-30], "cannot be unpacked"),
        (lambda: zipped({"a.png": PNG, "a.xml": '<!DOCTYPE a [<!ENTITY e "x">]><annotations/>'}), "XML entities"),
        (lambda: zipped({"a.png": PNG, "x.csv": "file,label,x,y\n../../b.png,cat,5,5"}), "outside the source"),
    ],
)
def test_bad_archives_are_refused(tmp_path, archive, cause):
    with pytest.raises(VprimError, match=cause):
        import_source(put(tmp_path, {"a.zip": archive()}) / "a.zip", tmp_path / "out", "s")
    assert [path.name for path in tmp_path.iterdir()] == ["a.zip"]


@pytest.mark.parametrize(
    "picture",
    [
        saved(np.full((80, 100), 200, np.uint8), "JPEG", progressive=True),
        saved(np.full((80, 100, 4), 200, np.uint8)),
        saved(np.full((80, 100), 200 * 257, np.uint16)),
    ],
    ids=["grey", "RGBA", "16-bit"],
)
def test_pictures_of_any_depth_give_the_same_pixels(tmp_path, picture):
    sample = load(tmp_path, {"é/a.JPG": picture, "é/a.xml": voc((10, 20, 40, 60))})[1]["é/a.JPG"]
    assert boxes(sample) == [("cat", (10, 20, 40, 60))]
    assert np.array_equal(decode(sample.images[0]), np.full((80, 100, 3), 200))


@given(st.integers(1, 300), st.integers(1, 300), st.integers(0, 700))
def test_a_jpegs_size_is_right_or_unknown_wherever_it_is_cut(width, height, length):
    photo = saved(np.zeros((height, width), np.uint8), "JPEG", comment=b"\xff\xc0 looks like a frame")
    assert read_header(photo, "a").stored == (width, height)
    assert read_header(photo[:length], "a") in (None, read_header(photo, "a"))
