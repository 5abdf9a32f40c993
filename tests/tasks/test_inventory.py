import re

import pytest

from tasks.helpers import rgb, samples, task_of
from vprim.data.sample import Inventory, Sample
from vprim.data.scenes import COLOURS
from vprim.primitives import Box, format_boxes
from vprim.tasks.registry import score
from vprim.tasks.rewards import RewardSettings

MARKERS = {"pictures": "tracing", "tracing": {"levels": ["easy"], "labels": ["colour"], "encoding": "png"}}
LEFT, RIGHT = Box(0, 0, 100, 100), Box(500, 0, 600, 100)


def listed(sample):
    return [(int(x), int(y), name) for x, y, name in re.findall(r"\[\[(\d+),(\d+)]]<\|/point\|>(\w+)", sample.response)]


@pytest.mark.parametrize("options", [{}, MARKERS, {"pictures": "tracing"}, MARKERS | {"shuffled": 1}])
def test_reference_replies_get_the_top_score(options):
    task = task_of("inventory", **options)
    for index in range(8):
        task.verify(task.generate(0, index))


def test_every_marker_is_named_by_the_colour_under_its_point():
    for sample in samples("inventory", 8, **MARKERS):
        picture = rgb(sample)
        height, width = picture.shape[:2]
        for x, y, name in listed(sample):
            assert tuple(picture[y * height // 999, x * width // 999]) == COLOURS[name]
        drawn = {name for name, colour in COLOURS.items() if (picture == colour).all(2).sum() > 100}
        assert drawn == {name for _, _, name in listed(sample)}


def test_the_prompt_says_when_the_order_is_from_left_to_right():
    in_order = {True: [], False: []}
    for sample in samples("inventory", 30, shuffled=0.5, **MARKERS):
        places = [x for x, _, _ in listed(sample)]
        in_order["left to right" in sample.prompt].append(places == sorted(places))
    assert in_order[True] and all(in_order[True]) and not all(in_order[False])


@pytest.mark.parametrize(
    ("primitive", "reply", "f1"),
    [
        ("point", "<|point|>[[550,50]]<|/point|>blue<|point|>[[50,50]]<|/point|>red", 1),
        ("point", "<|point|>[[50,50]]<|/point|>blue<|point|>[[550,50]]<|/point|>red", 0),
        ("point", "<|point|>[[50,50],[550,50]]<|/point|>red", 0.5),
        ("point", "<|point|>[[50,50],[51,50],[550,50]]<|/point|>red red blue", 0.8),
        ("box", format_boxes("red", [LEFT]) + format_boxes("blue", [RIGHT]), 1),
        ("box", format_boxes("red", [LEFT, RIGHT]), 0.5),
        ("box", "red blue", 0),
    ],
)
def test_a_hit_needs_the_place_and_the_name(primitive, reply, f1):
    truth = Inventory(things=(("red", LEFT), ("blue", RIGHT)))
    sample = Sample(id="two", task="inventory", primitive=primitive, truth=truth)
    scored = score(sample, reply, RewardSettings())
    assert scored.accuracy == pytest.approx(f1) and scored.correct == (f1 == 1)
