import re
from itertools import product

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree

from tasks.helpers import PAINTS, along, ink, point_lists, rgb, samples, task_of

TOPOLOGIES = ("rectangular", "circular", "hexagonal")


def check_against_pixels(sample):
    walls = ink(sample, 70)
    lists = point_lists(sample.thinking, walls.shape)
    start, goal = (lists[1][0], lists[0][0]) if sample.thinking.startswith("Goal") else (lists[0][0], lists[1][0])
    centres = np.array(sample.truth.centres) / 999 * walls.shape[::-1]
    pitch = np.percentile(KDTree(centres).query(centres, 2)[0][:, 1], 90)
    y, x = np.ogrid[: walls.shape[0], : walls.shape[1]]
    picture = rgb(sample)
    for place, colour in zip((start, goal), re.findall(rf"the ({'|'.join(PAINTS)}) ", sample.prompt), strict=True):
        # The plain style's square marker has corners; the others fit a circle.
        offsets = abs(x + 0.5 - place[0]), abs(y + 0.5 - place[1])
        marker = (
            np.maximum(*offsets) < 0.3 * pitch if sample.difficulty == "4x4" else np.hypot(*offsets) < 0.3 * pitch + 1.5
        )
        assert (abs(picture[marker] - PAINTS[colour]).sum(1) < 150).mean() > 0.1, "no such marker there"
        walls[marker] = False
    regions = ndimage.label(~walls)[0]
    at_start, at_goal = (regions[int(place[1]), int(place[0])] for place in (start, goal))
    assert str(at_start == at_goal) == sample.answer
    assert at_start != regions[0, 0], "the maze leaks"
    walks = [walk for walk in point_lists(sample.reply, walls.shape) if len(walk) > 1]
    assert walks and not any(walls[along(walk, walls.shape)].any() for walk in walks)
    if sample.answer == "True":
        assert np.allclose(walks[-1][[0, -1]], [start, goal])


@pytest.mark.parametrize(("topology", "walls"), list(product(TOPOLOGIES, ("thin", "solid", "thick", "gradient"))))
def test_a_flood_fill_agrees_and_no_move_crosses_a_wall(topology, walls):
    task = task_of("maze", topologies=[topology], walls=[walls])
    options = [
        ("plain", "easy"),
        ("gradient", "medium"),
        ("grid", "hard"),
        ("dots", "nightmare"),
        ("stripes", "easy"),
        ("checks", "medium"),
        ("clouds", "medium"),
    ]
    for seed, (background, level) in enumerate(options):
        task.options = task.options.model_copy(update={"backgrounds": (background,), "levels": (level,)})
        for index in (0, 1):
            sample = task.generate(f"{topology}{walls}{seed}", index)
            task.verify(sample)
            check_against_pixels(sample)


def test_plain_mazes_are_small_terse_and_true_to_their_pixels():
    for sample in samples("maze", 30, style="plain", wording="terse"):
        assert rgb(sample).shape == (168, 168, 3)
        assert re.fullmatch(
            r"Goal# Explore#( Back#)* (Found|Exhausted)", re.sub(r"<\|point.*?/point\|>", "#", sample.thinking)
        )
        check_against_pixels(sample)


def test_the_pixel_check_catches_a_wrong_picture():
    first, second = samples("maze", 2, levels=["medium"], side=600, aspect=[1, 1])
    with pytest.raises(AssertionError):
        check_against_pixels(first.model_copy(update={"images": second.images}))
    with pytest.raises(AssertionError):
        check_against_pixels(first.model_copy(update={"answer": "False"}))


def test_each_level_keeps_its_minimum_resolution():
    for level, side in {"easy": 384, "medium": 560, "hard": 756, "nightmare": 1024}.items():
        for sample in samples("maze", 2, levels=[level], side=256):
            assert ink(sample).size >= side**2


def test_pools_share_no_wall_layout():
    layouts = [
        {sample.truth.passages for name in ("maze", "route") for sample in samples(name, 150, pool=pool, style="plain")}
        for pool in ("train", "rl", "eval")
    ]
    assert len(set.union(*layouts)) == sum(map(len, layouts))


def test_a_route_ends_at_the_square_or_in_a_dead_end_and_crosses_no_wall():
    task = task_of("route", style="plain")
    at_square = []
    for sample in samples("route", 20, style="plain"):
        task.verify(sample)
        picture = rgb(sample)
        walls = (picture == picture[0, 0]).all(2)
        (walk,) = point_lists(sample.response, walls.shape)
        assert not walls[along(walk, walls.shape)].any()
        rays = [
            along(np.array([walk[-1], walk[-1] + step]), walls.shape) for step in ((42, 0), (-42, 0), (0, 42), (0, -42))
        ]
        square = PAINTS[re.search(r"(\w+) square", sample.prompt)[1]]
        on_square = [tuple(picture[round(y), round(x)]) == square for x, y in walk]
        at_square.append(on_square[-1])
        assert not any(on_square[:-1])
        assert on_square[-1] or sum(not walls[ray].any() for ray in rays) == 1
        assert not task.score(sample, re.sub(r",\[\d+,\d+\]\]", "]", sample.response)).correct
    assert 10 < sum(at_square) < 20


def test_a_setting_without_effect_is_refused():
    with pytest.raises(ValueError, match="rows has no effect"):
        task_of("maze", rows=9)
    with pytest.raises(ValueError, match="levels has no effect"):
        task_of("maze", style="plain", levels=["hard"])
