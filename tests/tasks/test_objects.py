"""Grounding, general data, and questions about photos."""

import numpy as np
import pytest
from scipy import ndimage

from tasks.helpers import PAINTS, rgb, samples, task_of
from vprim.data.dataset import write_dataset
from vprim.data.images import encode
from vprim.data.sample import Labels, Provenance, Sample
from vprim.primitives import Box, Point, parse_reply
from vprim.tasks.objects import match


def blobs(picture, colour, tolerance):
    regions = ndimage.label(abs(picture - colour).sum(2) < tolerance)[0]
    return sorted((x.start, y.start, x.stop, y.stop) for y, x in ndimage.find_objects(regions) if x.stop - x.start > 3)


def assert_on_blobs(sample, found, pixels):
    height, width = rgb(sample).shape[:2]
    reply = parse_reply(sample.reply)
    boxes = np.array(reply.thinking.boxes + reply.response.boxes).reshape(-1, 4) / 999 * (width, height, width, height)
    assert len(boxes) == len(found)
    assert all(abs(boxes - blob).max(1).min() <= pixels for blob in found)


@pytest.mark.parametrize(
    ("name", "options"), [("grounding", {}), ("counting", {"pictures": "scenes", "wording": "terse"})]
)
def test_boxes_in_flat_scenes_are_the_shapes_of_that_colour(name, options):
    for sample in samples(name, 40, **options):
        task_of(name).verify(sample)
        assert_on_blobs(sample, blobs(rgb(sample), PAINTS[sample.truth.label.split()[-1]], 40), 2)


def test_general_answers_agree_with_the_pixels():
    made = samples("general", 60)
    for sample in made:
        task_of("general").verify(sample)
        if sample.prompt.startswith("Is there"):
            assert bool(blobs(rgb(sample), PAINTS[sample.prompt.split()[3]], 10)) == (sample.answer == "Yes.")
    assert {"Yes.", "No."} <= {sample.answer for sample in made} and not all(sample.images for sample in made)


def photo(name, objects, incomplete=(), split=None):
    pixels = np.zeros((120, 200, 3), np.uint8)
    for _, (left, top, right, bottom), *_ in objects:
        pixels[top:bottom, left:right] = (250, 0, 0)
    labelled = [{"label": label, "box": box, "ignore": bool(crowd)} for label, box, *crowd in objects]
    truth = Labels(width=200, height=120, objects=labelled, incomplete=incomplete)
    return Sample(
        id=name, task="detection", images=(encode(pixels),), truth=truth, provenance=Provenance(item=name, split=split)
    )


def test_augmented_boxes_stay_on_their_objects(tmp_path):
    photos = [write_dataset(tmp_path, [photo("a", [("brick", (4, 10, 40, 30)), ("brick", (120, 60, 150, 112))])])]
    made = samples("grounding", 40, photos=photos, pictures="photos", augment={"quarter_turns": True})
    assert len({sample.response for sample in made}) == 40 and len({rgb(sample).shape for sample in made}) == 2
    for sample in made:
        assert_on_blobs(sample, blobs(rgb(sample), (250, 0, 0), 150), 1.5)


def test_counts_skip_dense_small_and_incompletely_labelled_classes(tmp_path):
    square = (10, 10, 50, 50)
    objects = [
        ("dog", square),
        ("flea", (60, 10, 62, 12)),
        ("cell", square),
        ("fan", square),
        ("fan", (0, 60, 200, 120), "crowd"),
    ]
    objects += [("ant", (20 * n, 70, 20 * n + 15, 90)) for n in range(4)]
    photos = [write_dataset(tmp_path, [photo("a", objects, incomplete=("cell",))])]
    made = samples("counting", 20, photos=photos, pictures="photos", max_objects=3, min_object_side=0.05)
    assert {(sample.truth.label, sample.answer) for sample in made} == {("dog", "1")}


def test_pools_share_no_picture_and_a_test_split_is_never_trained_on(tmp_path):
    pictures = [photo(str(n), [("dog", (10, 10, 50, 50))], split="test" if n < 8 else None) for n in range(40)]
    options = {"photos": [write_dataset(tmp_path, pictures)], "pictures": "photos", "split_photos": True}
    items = [
        {s.provenance.item for s in samples("grounding", 40, pool=pool, **options)} for pool in ("train", "rl", "eval")
    ]
    assert sum(map(len, items)) == len(set.union(*items)) == 40 and items[2] >= set(map(str, range(8)))
    scenes = [{sample.images for sample in samples("grounding", 50, pool=pool)} for pool in ("train", "rl", "eval")]
    assert len(set.union(*scenes)) == 150


def test_matching_is_one_to_one():
    true = (Box(0, 0, 100, 100), Box(50, 0, 150, 100))
    assert match([Point(75, 50), Point(10, 50)], true).hits == 2
    assert match([Point(10, 50), Point(20, 50)], true).hits == 1
    assert match([Box(0, 0, 100, 50), Box(50, 0, 150, 49)], true).hits == 1
