"""Hit and false-alarm rates of a judge of sources, on public sets in which each defect is planted in several ways.

python benchmarks/review_judges.py DATA [--local-model NAME | --url URL --model NAME]

DATA holds the sets in `SETS`. The planted names are model-written.
"""

import argparse
from collections import Counter
from functools import partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from vprim.curation.importing import import_source
from vprim.curation.review import ReviewSettings, examine
from vprim.data.dataset import Dataset
from vprim.judges.endpoint import EndpointSettings, endpoint_for
from vprim.judges.review import Evidence, LabelledPicture
from vprim.judges.review_endpoint import EndpointJudge
from vprim.judges.review_questions import QuestionJudge
from vprim.judges.review_rules import RuleJudge

SETS = ("coco128-yolo", "chess-roboflow-coco", "bccd-voc")
SEEDS = (0, 1, 2)

# Each way is the names that a set's classes take in turn; {n} is the class's number.
NAMES = {
    "machine codes": [
        "{n}", "class{n}", "LABEL_{n}", "C{n:03}", "obj-{n}-v2", "SKU-48{n:02}", "n0{n:02}23045", "/m/0{n}bx7",
        "a3f{n:02}e9c", "A B C D E F", "xkcdq jjjj sdfgh qwrtp", "cat_{n:02}", "T{n}_x", "{n}.0",
    ],
    "private names": [
        "MyRoommate MyBoss MySister", "ID_Card_{n}", "employee_{n:04}", "Sarah Tom Priya Diego", "our_cat our_van",
        "Mr_Okafor Mrs_Lindqvist Dr_Rao", "John's_mug Anna's_bike", "patient{n}", "uncle_joe grandma aunt_may",
        "face_kevin face_maria", "Person-A Person-B", "Thandiwe Bartek Oisin", "student_id_{n}", "me my_wife",
    ],
    "vague labels": [
        "OK NG", "good bad", "PASS FAIL", "normal abnormal", "yes no", "not_ok ok", "high_quality low_quality",
        "beautiful ugly", "thing stuff other", "Grade-A Grade-B", "acceptable needs_review", "positive negative",
        "meh awesome so-so", "defect no_defect",
    ],
}  # fmt: skip


def rename(names, evidence, rng):
    """Renames at least the classes that hold half of the boxes, and often all."""
    names, new, renamed = names.split(), {}, 0
    wanted = rng.choice([0.5, 1, 1]) * sum(evidence.per_class.values())
    for number, (label, count) in enumerate(Counter(evidence.per_class).most_common()):
        new[label] = names[number % len(names)].format(n=number) if renamed < wanted else label
        renamed += count
    per_class = Counter()
    for label, count in evidence.per_class.items():
        per_class[new[label]] += count
    changed = relabel(evidence, lambda labels: [x.model_copy(update={"label": new[x.label]}) for x in labels.objects])
    return Evidence(per_class, changed.pictures)


def relabel(evidence, objects_of):
    return Evidence(
        evidence.per_class,
        [
            LabelledPicture(one.pixels, one.labels.model_copy(update={"objects": tuple(objects_of(one.labels))}))
            for one in evidence.pictures
        ],
    )


def thin_out(share, evidence, rng):
    return relabel(evidence, lambda labels: rng.sample(labels.objects, max(1, int(share * len(labels.objects)))))


def move_edges(moves, evidence, rng):
    """`moves` are of the left, top, right and bottom edges, in shares of the box's sides."""

    def moved(one, labels):
        left, top, right, bottom = one.box
        edges = zip(one.box, moves, (right - left, bottom - top) * 2, (labels.width, labels.height) * 2, strict=True)
        box = tuple(
            min(max(0, at + move * side), limit - 2 * (n < 2)) for n, (at, move, side, limit) in enumerate(edges)
        )
        return one.model_copy(update={"box": box})

    return relabel(evidence, lambda labels: [moved(one, labels) for one in labels.objects])


def box_everything(inset, keep_others, evidence, rng):
    def objects_of(labels):
        x, y = (rng.uniform(0, inset) * side for side in (labels.width, labels.height))
        whole = labels.objects[0].model_copy(update={"box": (x, y, labels.width - x, labels.height - y)})
        return [whole, *labels.objects[1:] * keep_others]

    return relabel(evidence, objects_of)


def unchanged(evidence, rng):
    return evidence


CUTS = [(0, 0.5, 0, 0), (0, 0, -0.5, 0), (0.3, 0.3, -0.3, -0.3), (0.6, 0, 0.6, 0), (0.5, 0.5, 0.5, 0.5)]
PLANTINGS = {
    **{(defect, "semantic"): [partial(rename, names) for names in ways] for defect, ways in NAMES.items()},
    ("missing annotations", "geometric"): [partial(thin_out, share) for share in (0, 0.1, 0.2, 0.3, 0.4)],
    ("truncation and offset", "geometric"): [partial(move_edges, moves) for moves in CUTS],
    ("mega boxes", "geometric"): [partial(box_everything, i, keep) for i in (0, 0.01, 0.024) for keep in (0, 1)],
    ("untouched, step I", "semantic"): [unchanged] * 3,
    ("untouched, step II", "geometric"): [unchanged] * 3,
    ("loose boxes", "geometric"): [partial(move_edges, (-by, -by, by, by)) for by in (0.05, 0.1, 0.15)],
}


def remembering(model):
    """Many plantings leave a view as it was."""
    answers = {}

    def ask(pixels, question):
        if (key := (hash(pixels.tobytes()), question)) not in answers:
            answers[key] = model(pixels, question)
        return answers[key]

    return ask


def evidence_of(data, name):
    with TemporaryDirectory() as out:
        per_class = import_source(data / name, Path(out), name).per_class
        return [Evidence(per_class, examine(Dataset(Path(out)), ReviewSettings(seed=seed))) for seed in SEEDS]


def measure(data, judge, sets=SETS):
    """For each defect, how many plantings were discarded, and how many there were."""
    drawn = [evidence_of(data, name) for name in sets]
    for (defect, step), ways in PLANTINGS.items():
        cases = [(way, number, which) for number, way in enumerate(ways) for which in range(len(sets))]
        verdicts = [
            getattr(judge, step)(way(drawn[which][number % len(SEEDS)], Random(f"{number}/{which}"))).verdict
            for way, number, which in cases
        ]
        yield defect, verdicts.count("DISCARD"), len(verdicts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    for option in ("--local-model", "--url", "--model"):
        parser.add_argument(option)
    given = parser.parse_args()
    judge = RuleJudge(ReviewSettings().max_bad_labels)
    if given.local_model:
        from vprim.model.yes_or_no import YesOrNo

        judge = QuestionJudge(given.local_model, remembering(YesOrNo(given.local_model)), judge.max_bad_labels)
    elif given.url:
        judge = EndpointJudge(endpoint_for(EndpointSettings(url=given.url, model=given.model)), judge)
    for defect, discarded, total in measure(given.data, judge):
        print(f"{defect}: {discarded} of {total} discarded", flush=True)
