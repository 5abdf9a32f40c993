import pytest

from curation.folders import Warnings, labelled, texture
from vprim.curation.crawl import CrawlSettings, crawl
from vprim.curation.review import ReviewReport, ReviewSettings, review
from vprim.curation.writers import write_voc
from vprim.data.images import decode
from vprim.data.sample import LabelledObject, Labels
from vprim.data.scenes import Shape, canvas, draw_shape
from vprim.judges.review import Evidence, LabelledPicture
from vprim.judges.review_boxes import check_boxes
from vprim.judges.review_labels import check_labels, defect_of
from vprim.progress import SILENT

SQUARES = [(10, 10, 40, 40), (60, 10, 90, 40), (10, 60, 40, 90)]
MEGA = (0, 0, 99, 99)


def failed_checks(source):
    checks = source.semantic.checks | source.geometric.checks
    return [name for name, check in checks.items() if check.status == "failed"]


def test_each_demo_defect_fails_its_own_check(tmp_path):
    crawl({}, CrawlSettings(demo_pictures=20), tmp_path / "crawl", SILENT)
    report = review(tmp_path / "crawl", ReviewSettings(), tmp_path / "review", SILENT)
    assert {name: (source.kept, failed_checks(source)) for name, source in report.sources.items()} == {
        "demo-shapes": (True, []),
        "demo-more-shapes": (True, []),
        "demo-machine-codes": (False, ["machine_codes"]),
        "demo-private-names": (False, ["private_entities"]),
        "demo-vague-labels": (False, ["ambiguous_labels"]),
        "demo-missing-boxes": (False, ["missing_annotations"]),
        "demo-offset-boxes": (False, ["truncation_and_offset"]),
        "demo-mega-boxes": (False, ["mega_boxes"]),
    }
    assert ReviewReport.load(tmp_path / "review") == report
    drawn = [decode((tmp_path / "review" / path).read_bytes()) for path in report.sources["demo-shapes"].pictures]
    assert [pixels.shape for pixels in drawn] == [(336, 336, 3)] * 3


@pytest.mark.parametrize("strict", [False, True])
def test_a_named_source_is_discarded_only_when_strict(tmp_path, strict):
    write_voc(tmp_path / "mine", [labelled(0, ["OK", "NG"])])
    crawl({"demo-mine": tmp_path / "mine"}, CrawlSettings(), tmp_path / "crawl", SILENT)
    warnings = Warnings()
    source = review(tmp_path / "crawl", ReviewSettings(strict=strict), tmp_path / "out", warnings).sources["demo-mine"]
    assert (source.semantic.verdict, source.semantic.score, source.semantic.judge) == ("DISCARD", 0, "rules")
    assert source.kept != strict
    assert "'NG'" in warnings.heard[0]


@pytest.mark.parametrize(
    ("defect", "labels"),
    [
        (
            "machine_codes",
            ["0", "17", "class_3", "obj12", "A", "c4", "/m/0cmf2", "9f3a77c1", "asdfg", "xxx", "-", "typeB"],
        ),
        ("private_entities", ["MyRoommate", "ID_Card_1", "our dog", "person_12", "Mr Smith"]),
        ("ambiguous_labels", ["OK", "NG", "not good", "Bad", "low_quality", "other", "object"]),
        (
            None,
            [
                "cat",
                "tv",
                "white-pawn",
                "RBC",
                "猫",
                "id card",
                "traffic light",
                "no helmet",
                "t-shirt",
                "myna",
                "7up can",
            ],
        ),
    ],
)
def test_class_names(defect, labels):
    assert {label: defect_of(label) for label in labels} == dict.fromkeys(labels, defect)


def test_bad_names_count_by_their_boxes_and_abbreviations_are_not_passed():
    assert check_labels({"cat": 8, "OK": 2}, 0.3)["ambiguous_labels"].status == "passed"
    assert check_labels({"cat": 6, "OK": 2, "0": 2}, 0.3)["ambiguous_labels"].status == "failed"
    assert check_labels({"RBC": 8, "Platelets": 2}, 0.3)["ambiguous_labels"].status == "not checked"


def statuses(*boxes_of_each, pixels=None):
    if pixels is None:
        pixels = canvas(100, 100, (240, 240, 240))
        for box in SQUARES:
            draw_shape(pixels, Shape("red", "square", box))
        draw_shape(pixels, Shape("blue", "circle", (60, 60, 90, 90)))
    labels = [[LabelledObject(label="square", box=box) for box in boxes] for boxes in boxes_of_each]
    pictures = [LabelledPicture(pixels, Labels(width=100, height=100, objects=objects)) for objects in labels]
    return [check.status for check in check_boxes(Evidence({}, pictures)).values()]


def test_only_lookalikes_count_as_missing():
    assert statuses(SQUARES[:2]) == ["passed", "passed", "passed"]
    assert statuses(SQUARES[:1]) == ["failed", "passed", "passed"]


def test_loose_boxes_pass_and_truncated_ones_fail():
    assert statuses([(a - 6, b - 6, c + 6, d + 6) for a, b, c, d in SQUARES])[1] == "passed"
    assert statuses([(a, b + 12, c, d) for a, b, c, d in SQUARES])[1] == "failed"


def test_mega_boxes_fail_only_in_all_three_samples():
    assert statuses([MEGA], [MEGA], SQUARES)[2] == "passed"
    assert statuses([MEGA], [MEGA], [MEGA], SQUARES)[2] == "failed"


def test_cluttered_pictures_are_not_checked():
    assert statuses(SQUARES, pixels=texture(0, 100, 100)) == ["not checked", "not checked", "passed"]
