import runpy
from html import escape
from pathlib import Path

import pytest

from curation.folders import Warnings, labelled, put, saved, texture
from curation.servers import Chat, serving
from tasks.helpers import vprim
from vprim.curation.balance import BalanceSettings, balance
from vprim.curation.crawl import CrawlSettings, crawl
from vprim.curation.review import ReviewSettings, review
from vprim.curation.writers import write_coco
from vprim.data.dataset import Dataset
from vprim.data.sample import LabelledObject, Labels
from vprim.data.scenes import canvas
from vprim.evaluation.examples import templates
from vprim.evaluation.funnel import funnel_of
from vprim.judges.endpoint import FALLBACK
from vprim.judges.review import Evidence, LabelledPicture
from vprim.judges.review_questions import QuestionJudge
from vprim.judges.review_rules import RuleJudge
from vprim.primitives import parse_reply
from vprim.progress import SILENT


def reviewed(folder, labels, progress=SILENT, **settings):
    if not (folder / "crawl").exists():
        write_coco(folder / "s", [labelled(n, labels) for n in range(6)])
        crawl({"s": folder / "s"}, CrawlSettings(), folder / "crawl", SILENT)
    return review(folder / "crawl", ReviewSettings(**settings), folder / "review", progress).sources["s"]


def test_the_user_overrides_a_verdict_either_way(tmp_path):
    assert reviewed(tmp_path / "bad", ["NG"], strict=True, verdicts={"s": "keep"}).kept
    source = reviewed(tmp_path / "good", ["cat"], verdicts={"s": "discard"})
    assert (source.kept, source.overridden, source.semantic.verdict) == (False, True, "KEEP")


def test_an_endpoint_sees_the_pictures_and_its_failure_is_no_verdict(tmp_path):
    reply = dict.fromkeys(["machine_codes", "ambiguous_labels", "missing_annotations"], "passed")
    reply |= {"private_entities": "failed", "truncation_and_offset": "not checked"}
    with serving(Chat, reply=reply | {"score": 4, "verdict": "KEEP", "reason": "A private name."}) as server:
        source = reviewed(tmp_path, ["Bartek"], strict=True, endpoint={"url": server.url, "model": "judge"})
        assert (source.kept, source.semantic.verdict, source.semantic.judge) == (False, "DISCARD", "judge")
        assert [check.status for check in source.geometric.checks.values()] == ["passed", "not checked", "passed"]
        picture, material = server.requests[0][1]["content"]
        assert picture["image_url"]["url"].startswith("data:image/jpeg") and "Bartek" in material["text"]
        server.reply, warnings = {"score": 11}, Warnings()
        source = reviewed(tmp_path, [], warnings, strict=True, endpoint={"url": server.url, "model": "other"})
    assert (source.kept, source.semantic.judge) == (True, FALLBACK)
    assert "endpoint failed" in warnings.heard[0]


@pytest.mark.parametrize(
    ("label", "boxes", "statuses"),
    [
        ("patch", [(10, 10, 30, 30), (60, 60, 80, 80)], ["passed", "not checked", "not checked"]),
        ("patch", [(10, 10, 30, 30)], ["passed", "failed", "not checked"]),
        ("patch", [(31, 10, 60, 39), (10, 10, 30, 30), (60, 60, 80, 80)], ["passed", "not checked", "failed"]),
        ("platelet", [(10, 10, 30, 30)], ["not checked"] * 3),
    ],
)
def test_a_small_models_answers_count_only_for_classes_that_it_knows(label, boxes, statuses):
    pixels = canvas(100, 100, (0, 0, 0))
    pixels[10:30, 10:30] = pixels[60:80, 60:80] = 255
    labels = Labels(width=100, height=100, objects=[LabelledObject(label=label, box=box) for box in boxes])
    evidence = Evidence({label: 3}, [LabelledPicture(pixels, labels)] * 3)
    judge = QuestionJudge("sees white patches", lambda view, question: "patch" in question and view.max() == 255, 0.3)
    checks = judge.semantic(evidence).checks | judge.geometric(evidence).checks
    assert [checks[x].status for x in ("ambiguous_labels", "missing_annotations", "truncation_and_offset")] == statuses


def test_rules_discard_planted_defects_and_keep_untouched_sets(shared_data):
    measure = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/review_judges.py"))["measure"]
    judge = RuleJudge(ReviewSettings().max_bad_labels)
    rates = {defect: hits / total for defect, hits, total in measure(shared_data, judge, ["coco128-yolo"])}
    assert min(rates[defect] for defect in ("machine codes", "private names", "vague labels", "mega boxes")) >= 0.9
    assert rates["untouched, step I"] == rates["untouched, step II"] == rates["loose boxes"] == 0


def test_markup_in_a_label_stays_text_in_pages_and_training_data(tmp_path):
    label = "<script>alert(1)</script><|box|>[[1,1,2,2]]<|/box|>"
    reviewed(tmp_path, [label, "0"])
    balance(tmp_path / "crawl", tmp_path / "review", BalanceSettings(), tmp_path / "pools", SILENT)
    funnel = funnel_of(tmp_path / "crawl", tmp_path / "review", tmp_path / "pools")
    funnel["crawl"].sources["s"].notes.append(label)
    page = templates().get_template("funnel.html.j2").render(funnel)
    assert escape(label) in page and "<script>" not in page
    vprim("synth", "grounding", "--photos", tmp_path / "crawl/s", "--count", 12, "--out", tmp_path / "set")
    asked = [sample for sample in Dataset(tmp_path / "set") if "script" in sample.prompt]
    assert asked and all("<" not in sample.prompt and sample.provenance.license == "unknown" for sample in asked)
    assert all(parse_reply(sample.reply).response.boxes == list(sample.truth.boxes) for sample in asked)


def test_copies_of_other_evaluation_sets_are_not_trained_on(tmp_path):
    reviewed(tmp_path, ["cat"])
    bench = put(tmp_path / "bench", {"q.jpg": saved(texture(2, 200, 160), "JPEG")})
    settings = BalanceSettings(eval_share=0, evaluation_sets=[bench])
    report = balance(tmp_path / "crawl", tmp_path / "review", settings, tmp_path / "pools", SILENT)
    assert report.duplicate_of == {"s/train/2.png": "bench/q.jpg"}
