from itertools import product

import numpy as np
import pytest
from scipy import ndimage

from tasks.helpers import along, ink, point_lists, rgb, samples, task_of
from vprim.tasks.tracing.tangle import waypoints


def drawn(sample):
    picture = rgb(sample)
    return abs(picture - np.median(picture[::8, ::8], (0, 1))).max(2) > 75


@pytest.mark.parametrize(
    ("stroke", "level"), list(product(("solid", "outlined", "dashed"), ("easy", "medium", "hard", "nightmare")))
)
def test_waypoints_lie_on_the_drawn_line(stroke, level):
    task = task_of("tracing", strokes=[stroke], levels=[level])
    for index in range(3):
        sample = task.generate(stroke + level, index)
        task.verify(sample)
        lines = drawn(sample)
        side, to_ink = lines.size**0.5, ndimage.distance_transform_edt(~lines)
        _, walk, _ = point_lists(sample.thinking, lines.shape)
        # Markers cover the line's ends.
        x, y = walk[np.minimum(*(np.hypot(*(walk - walk[end]).T) for end in (0, -1))) > 0.05 * side].astype(int).T
        assert len(x) > 3
        assert to_ink[y, x].max() <= (0.009 * side if stroke == "dashed" else 1)
        assert np.percentile(to_ink[along(walk, lines.shape)], 90) <= 0.01 * side


def test_a_line_followed_by_its_colour_joins_the_start_to_the_answer_and_to_no_other_end():
    for sample in samples("tracing", 12, uniform=0, strokes=["solid"], levels=["easy", "medium"], encoding="png"):
        picture = rgb(sample)
        side, (_, walk, _) = (picture.size / 3) ** 0.5, point_lists(sample.thinking, picture.shape)
        colours, counts = np.unique(picture[along(walk, picture.shape)], axis=0, return_counts=True)
        y, x = np.nonzero((picture == colours[counts.argmax()]).all(2))

        def touches(place, x=x, y=y, side=side):
            return np.hypot(x - place[0], y - place[1]).min() < 0.052 * side

        ends = {label: np.array(end) / 999 * picture.shape[1::-1] for label, end in sample.truth.ends.items()}
        assert touches(walk[0]) and touches(ends[sample.answer])
        assert min(ends, key=lambda label: np.hypot(x - ends[label][0], y - ends[label][1]).min()) == sample.answer


def test_one_line_alone_touches_each_end():
    options = {"strokes": ["solid"], "backgrounds": ["plain"], "labels": ["number"], "encoding": "png", "uniform": 1}
    for sample in samples("tracing", 16, **options):
        picture = rgb(sample)
        _, walk, _ = point_lists(sample.thinking, picture.shape)
        colours, counts = np.unique(picture[along(walk, picture.shape)], axis=0, return_counts=True)
        lines = abs(picture - colours[counts.argmax()]).sum(2) < 12
        reach = int(0.06 * lines.size**0.5)
        for end in [walk[0], *(np.array(end) / 999 * picture.shape[1::-1] for end in sample.truth.ends.values())]:
            patch = np.pad(lines, reach)[int(end[1]) :, int(end[0]) :][: 2 * reach + 1, : 2 * reach + 1]
            away = np.hypot(*np.ogrid[-reach : reach + 1, -reach : reach + 1])
            touching = np.argwhere(patch & (away < away[patch].min() + 3))
            assert np.ptp(touching, axis=0).max() < reach / 4


def test_the_uniform_style_has_one_colour_of_line():
    options = {
        "strokes": ["solid"],
        "backgrounds": ["plain"],
        "labels": ["letter"],
        "encoding": "png",
        "levels": ["medium"],
    }

    def solid_colours(sample):
        counts = np.unique(
            rgb(sample)[ndimage.binary_erosion(ink(sample, 20), iterations=1)], axis=0, return_counts=True
        )[1]
        return (counts > 0.08 * counts.sum()).sum()

    # The markers' ink may be a second.
    assert all(solid_colours(sample) <= 2 for sample in samples("tracing", 4, uniform=1, **options))
    assert all(solid_colours(sample) >= 4 for sample in samples("tracing", 4, uniform=0, **options))


def test_waypoints_are_denser_at_bends_and_crossings():
    straight = np.linspace(20 + 300j, 580 + 300j, 300)
    crossed = waypoints(straight, [np.linspace(300 + 20j, 300 + 580j, 300)], (600, 600))
    gaps, middles = abs(np.diff(crossed)), (crossed[1:] + crossed[:-1]).real / 2
    assert abs(middles[gaps.argmin()] - 300) < 40 and gaps.min() < 0.7 * gaps.max()
    hook = np.concatenate([straight[:200], straight[200] + 40j - 40j * np.exp(1j * np.linspace(0, np.pi, 100))])
    gaps = abs(np.diff(waypoints(hook, [], (600, 600))))
    assert gaps[-2] < gaps[1] / 3


def test_a_stride_spaces_waypoints_evenly_on_the_same_drawing():
    options = {"strokes": ["solid"], "levels": ["easy"], "aspect": [1, 1]}
    for sample, usual in zip(
        samples("tracing", 8, stride=0.1, **options), samples("tracing", 8, **options), strict=True
    ):
        walk, lines = np.array(sample.truth.waypoints), drawn(sample)
        assert sample.images == usual.images and sample.answer == usual.answer
        assert (walk[[0, -1]] == np.array(usual.truth.waypoints)[[0, -1]]).all()
        gaps = np.hypot(*np.diff(walk, axis=0).T)
        # A chord is shorter than its arc.
        assert gaps.max() < 108 and np.median(gaps) > 90
        x, y = (walk[1:-1] / 999 * len(lines)).astype(int).T
        assert ndimage.distance_transform_edt(~lines)[y, x].max() <= 1
