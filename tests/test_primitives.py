import pytest
from hypothesis import given
from hypothesis import strategies as st

from vprim.primitives import (
    Box,
    Point,
    format_answer,
    format_boxes,
    format_points,
    format_reply,
    iou,
    parse_passage,
    parse_reply,
    plain,
)

COORDINATES = st.integers(0, 999)
POINTS = st.builds(Point, COORDINATES, COORDINATES)
BOXES = st.builds(lambda a, b: Box(min(a.x, b.x), min(a.y, b.y), max(a.x, b.x), max(a.y, b.y)), POINTS, POINTS)
LABELS = st.lists(
    st.text(max_size=4) | st.sampled_from(["<|/ref|>", "</think>", "\\boxed{1}", "<\uff5cbox\uff5c>"])
).map("".join)


@given(LABELS, st.lists(BOXES), st.lists(POINTS))
def test_what_is_written_is_read_back_whatever_the_label(label, boxes, points):
    reply = parse_reply(format_reply(format_boxes(label, boxes), format_points(points) + format_answer(label)))
    assert reply.thought and not reply.thinking.malformed and not reply.response.malformed
    assert (reply.thinking.boxes, reply.response.points, reply.answer) == (boxes, points, plain(label))


@given(st.floats(0, 1), st.floats(0, 1), st.integers(1, 9000), st.integers(1, 9000))
def test_pixels_survive_the_grid_to_half_a_step(x, y, width, height):
    back = Point.from_pixels(x * width, y * height, width, height).to_pixels(width, height)
    assert abs(back[0] / width - x) <= 0.5001 / 999 and abs(back[1] / height - y) <= 0.5001 / 999


def test_the_grid_runs_from_0_to_999():
    assert Box.from_pixels((-3, 120, 640, 500), 640, 480) == (0, 250, 999, 999)


@given(BOXES, BOXES)
def test_iou_is_symmetric_and_bounded(a, b):
    assert 0 <= iou(a, b) == iou(b, a) <= 1


@pytest.mark.parametrize("bar", ["|", "\uff5c"])
@pytest.mark.parametrize("payload", ["[[1,2,30,40]]", "1,2,30,40", "[1, 2, 30, 40]", " [\n [1,2, 30,40 ] ]\n"])
def test_the_spellings_in_the_papers_figures(bar, payload):
    passage = parse_passage(f"a <|ref|>bear<|/ref|><|box|>{payload}<|/box|> up there".replace("|", bar))
    assert (passage.boxes, passage.malformed, passage.prose.split()) == (
        [(1, 2, 30, 40)],
        0,
        ["a", "bear", "up", "there"],
    )


@pytest.mark.parametrize(
    "payload",
    ["", "[[1,2]", "[[1,2,3]]", "[[1,1000]]", "[[-1,2]]", "[[1.5,2]]", "[[1 2,3]]", "[[\u0663,2]]", "[[1,2],]"],
)
def test_anything_else_is_malformed(payload):
    passage = parse_passage(f"<|point|>{payload}<|/point|>")
    assert (passage.points, passage.malformed) == ([], 1)


@pytest.mark.parametrize("text", [r"<think>\boxed{1}", r"<think>\boxed{1}</think>", r"\boxed{1} or \boxed{2}"])
def test_cut_off_and_hedged_replies_have_no_answer(text):
    assert parse_reply(text).answer is None
