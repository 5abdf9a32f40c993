import json
import re
import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from tasks.helpers import rgb, samples, task_of
from vprim.data.sample import Provenance
from vprim.errors import VprimError
from vprim.primitives import Box, parse_reply
from vprim.tasks.scenes.clevr import Step, read_questions, read_scenes
from vprim.tasks.scenes.scene import Scene, Thing
from vprim.tasks.spatial.narration import narrate
from vprim.tasks.spatial.programs import answer_text, run

SMALL = {"solids": {"width": 200}}
POOLS = ("train", "rl", "eval")


def edge_errors(picture, things):
    """For each coloured object that stands clear, how far its box's edges are from those of its coloured pixels."""
    height, width = picture.shape[:2]
    coloured = np.ptp(picture, axis=2) > 0.25 * picture.max(2) + 6
    boxes = [np.array(thing.box) / 999 * (width, height, width, height) for thing in things]
    for thing, box in zip(things, boxes, strict=True):
        wide = (box + np.array([-8, -8, 8, 8])).clip(0).astype(int)
        crowded = sum((wide[:2] < other[2:]).all() and (wide[2:] > other[:2]).all() for other in boxes) > 1
        if not crowded and "gray" not in thing.attributes:
            y, x = np.nonzero(ndimage.binary_opening(coloured[wide[1] : wide[3], wide[0] : wide[2]]))
            yield abs(np.array([x.min(), y.min(), x.max() + 1, y.max() + 1]) + np.tile(wide[:2], 2) - box)


def test_programs_reproduce_every_stored_answer(shared_data):
    scenes, questions = read_scenes(shared_data / "clevr"), read_questions(shared_data / "clevr")
    assert len(questions) == 465
    for question in questions:
        scene = scenes[question.image_filename].scene(b"", 480, 320)
        told = narrate(scene, question.question, question.program)
        assert told.answer == answer_text(question.answer) and told.evidence


def test_projected_boxes_hug_the_objects_in_clevrs_pictures(shared_data):
    scenes, pictures = read_scenes(shared_data / "clevr"), sorted(shared_data.glob("clevr/images/train/*.png"))
    errors = []
    for path in pictures:
        picture = np.asarray(Image.open(path).convert("RGB")).astype(int)
        errors += edge_errors(picture, scenes[path.name].scene(b"", 480, 320).things)
    print(len(errors), "objects; mean and worst error in pixels:", np.mean(errors), np.max(errors))
    assert len(pictures) == 16 and len(errors) > 25
    assert np.mean(errors) < 1.5 and np.percentile(errors, 95) < 4


def test_generated_boxes_hug_objects_of_the_named_colour():
    hues = {"red": 0, "brown": 28, "yellow": 52, "green": 127, "cyan": 182, "blue": 226, "purple": 277}
    errors = []
    for sample in samples("counting", 14, fine=1, solids={"width": 400, "objects": [3, 4]}):
        picture, groups = rgb(sample), parse_reply(sample.reply).thinking.box_groups
        hsv = np.asarray(Image.fromarray(picture.astype(np.uint8)).convert("HSV"))
        for group in groups:
            x, y = map(int, group.boxes[0].centre.to_pixels(*picture.shape[1::-1]))
            hue, saturation = hsv[y, x, 0] / 255 * 360, hsv[y, x, 1]
            seen = "gray" if saturation < 30 else min(hues, key=lambda name: abs((hues[name] - hue + 180) % 360 - 180))
            assert seen == group.label.split()[1]
        errors += edge_errors(picture, [Thing("", tuple(g.label.split()), g.boxes[0]) for g in groups])
    assert len(errors) > 10 and np.percentile(errors, 90) < 1.5


def program(text):
    """Steps such as `filter_color(0,red)`."""
    steps = [(name, arguments.split(",")) for name, arguments in re.findall(r"(\w+)\((.*?)\)", text)]
    return [
        Step(name, tuple(int(a) for a in given if a.isdigit()), tuple(a for a in given if a.isalpha()))
        for name, given in steps
    ]


ROW = Scene(
    b"",
    (
        Thing("cube", ("small", "red", "metal"), Box(0, 0, 9, 9)),
        Thing("sphere", ("large", "red", "rubber"), Box(10, 0, 19, 9)),
        Thing("cube", ("small", "blue", "rubber"), Box(20, 0, 29, 9)),
    ),
    {"left": [[], [0], [0, 1]], "right": [[1, 2], [2], []]},
    Provenance(),
)
ENDS = "scene() filter_material(0,metal) unique(1) filter_color(0,blue) unique(3) "


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (ENDS + "relate(2,right) relate(4,left) intersect(5,6) unique(7) query_shape(8)", "sphere"),
        (ENDS + "union(1,3) count(5)", "2"),
        (ENDS + "query_shape(2) query_shape(4) equal_shape(5,6)", "yes"),
        (ENDS + "query_size(2) query_size(4) equal_size(5,6)", "yes"),
        (ENDS + "query_color(2) query_color(4) equal_color(5,6)", "no"),
        (ENDS + "query_material(2) query_material(4) equal_material(5,6)", "no"),
        (ENDS + "equal_object(2,4)", "no"),
        (ENDS + "count(1) count(3) equal_integer(5,6)", "yes"),
        (ENDS + "count(1) count(0) less_than(5,6)", "yes"),
        (ENDS + "count(1) count(3) greater_than(5,6)", "no"),
        (ENDS + "same_color(4) exist(5)", "no"),
        (ENDS + "same_size(2) unique(5) query_color(6)", "blue"),
        (ENDS + "same_material(4) count(5)", "1"),
        (ENDS + "same_shape(4) filter_size(5,large) count(6)", "0"),
        ("scene() filter_shape(0,cylinder) unique(1) query_color(2)", "none"),
    ],
)
def test_every_official_operator(text, answer):
    assert narrate(ROW, "?", program(text)).answer == answer


@pytest.mark.parametrize("text", ["scene() unique(0)", "scene() explode(0)", "count(3)", "scene() filter_color(0)"])
def test_a_broken_program_is_a_clear_error(text):
    with pytest.raises(VprimError, match="cannot run"):
        run(ROW, program(text))


def test_the_official_spelling_gives_the_same_samples(shared_data, tmp_path):
    shutil.copytree(shared_data / "clevr", tmp_path / "clevr", copy_function=shutil.copyfile)
    path = tmp_path / "clevr/questions/CLEVR_train_questions.json"
    stored = json.loads(path.read_text())
    for question in stored["questions"]:
        question["answer"] = {"True": "yes", "False": "no"}.get(str(question["answer"]), str(question["answer"]))
        question["program"] = [
            {"function": s["type"], "inputs": s["inputs"], "value_inputs": s["value_inputs"]}
            for s in question["program"]
        ]
    path.write_text(json.dumps(stored), encoding="utf-8-sig")
    pools = [samples("spatial", 99, pool=pool, pictures="clevr", source=shared_data / "clevr") for pool in POOLS]
    assert pools[0] == samples("spatial", 99, pictures="clevr", source=tmp_path / "clevr")
    assert sum(map(len, pools)) == 50
    pictures = [{sample.provenance.item for sample in pool} for pool in pools]
    assert len(set.union(*pictures)) == sum(map(len, pictures))
    for sample in (sample for pool in pools for sample in pool):
        task_of("spatial").verify(sample)


def test_generated_questions_come_in_every_form_and_get_the_top_score():
    made = samples("spatial", 160, **SMALL)
    for sample in made:
        task_of("spatial").verify(sample)
        assert ("no such object" in sample.thinking or sample.answer == "none") == (
            "The picture has no" in sample.response
        )
    answers = Counter(sample.answer for sample in made)
    assert min(answers[answer] for answer in ("True", "False", "none", "A", "B")) >= 5
    assert {sample.difficulty for sample in made} == {"0-hop", "1-hop", "2-hop", "3-hop"}


@pytest.mark.parametrize("primitive", ["box", "point"])
@pytest.mark.parametrize("wording", ["full", "terse"])
def test_counting_scans_hard_negatives_and_counts_zero(primitive, wording):
    made = samples("counting", 24, primitive=primitive, wording=wording, absent=0.3, **SMALL)
    for sample in made:
        task_of("counting").verify(sample)
        assert bool(sample.truth.others) == (sample.difficulty == "fine")
    assert len({(sample.difficulty, sample.answer == "0") for sample in made}) == 4


def with_pictures(folder, graphs):
    (folder / "images").mkdir()
    (folder / "train_sceneGraphs.json").write_text(json.dumps(graphs))
    for name, graph in graphs.items():
        Image.new("RGB", (graph["width"], graph["height"])).save(folder / "images" / f"{name}.jpg")
    return {"pictures": "gqa", "source": folder}


def test_real_gqa_graphs_yield_verified_questions(shared_data, tmp_path):
    source = with_pictures(tmp_path, json.loads((shared_data / "gqa-scene-graphs/debug_sceneGraphs.json").read_text()))
    for name in ("spatial", "counting"):
        made = samples(name, 60, **source)
        assert len({sample.prompt for sample in made}) > 30
        for sample in made:
            task_of(name).verify(sample)


def test_gqa_asks_only_what_its_labels_settle(tmp_path):
    def thing(name, x, *attributes, relations=()):
        return {"name": name, "x": x, "y": 10, "w": 10, "h": 10, "attributes": attributes, "relations": relations}

    things = [
        thing("dog", 0, "white", relations=[{"name": "looking at", "object": "2"}]),
        thing("dog", 60, "brown"),
        thing("chair", 20, "red"),
        *(thing("cat", 40, "black"), thing("cat", 80)),
        *(thing("cup", 100, "red"), thing("cups", 120)),
    ]
    source = with_pictures(tmp_path, {"1": {"width": 140, "height": 40, "objects": dict(enumerate(things))}})
    asked = {
        name: {s.prompt.partition("\n")[0]: s.answer for s in samples(name, 200, **source, **more)}
        for name, more in (("counting", {}), ("spatial", {"multiple_choice": 0}))
    }
    assert asked["counting"]["How many white dogs are there?"] == "1"
    assert asked["counting"]["How many cats to the left of the chair are there?"] == "0"
    assert asked["spatial"]["What is the white dog looking at?"] == "chair"
    assert asked["spatial"]["What is the color of the dog to the right of the chair?"] == "brown"
    assert asked["spatial"]["What is the color of the cat to the left of the chair?"] == "none"
    # One cat has no colour, and the cups are partly boxed as a group.
    assert not [text for texts in asked.values() for text in texts if re.search(r"black cat|cup|the (dog|cat)\?", text)]


def test_labels_are_read_in_any_spelling_and_unknown_attributes_are_refused(shared_data, tmp_path):
    stored = json.loads((shared_data / "clevr/scenes/CLEVR_train_scenes.json").read_text())["scenes"][0]
    path = tmp_path / "my_scenes.json"
    stored["objects"][0]["color"] = " \uff23YAN. "
    path.write_text(json.dumps({"scenes": [stored]}))
    assert read_scenes(tmp_path)[stored["image_filename"]].objects[0].color == "cyan"
    stored["objects"][0]["color"] = "mauve"
    path.write_text(json.dumps({"scenes": [stored]}))
    with pytest.raises(VprimError, match="'mauve' is not a color"):
        read_scenes(tmp_path)


def test_a_wrong_folder_is_a_clear_error(tmp_path):
    for pictures in ("clevr", "gqa"):
        with pytest.raises(VprimError, match="has no file such as"):
            samples("spatial", 1, pictures=pictures, source=tmp_path)
    (tmp_path / "my_scenes.json").write_text('{"scenes": [{"objects": []}]}')
    with pytest.raises(VprimError, match=r"not CLEVR scenes.*scenes\.0"):
        samples("spatial", 1, pictures="clevr", source=tmp_path)
