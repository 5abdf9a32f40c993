"""Generated sources that stand in when the user names none: two clean ones, and one for each defect of the paper."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

from vprim.curation.layout import Split
from vprim.curation.writers import Picture, write_coco, write_voc, write_yolo
from vprim.data.images import encode
from vprim.data.sample import LabelledObject, Labels
from vprim.data.scenes import draw_scene, scatter

_SIDE = 168
_SHAPE_SIDES = (22, 40)
_FLAWED_PICTURES = 12
_TEST_EVERY = 5
_BRIGHT = (("red", "circle"), ("blue", "square"), ("green", "triangle"))
_OTHERS = (("yellow", "square"), ("purple", "triangle"), ("cyan", "circle"))

Objects = list[LabelledObject]


def _label_only_the_first(objects: Objects) -> Objects:
    return objects[:1]


def _slide_half_off(objects: Objects) -> Objects:
    moved = []
    for one in objects:
        left, top, right, bottom = one.box
        shift = (right - left) // 2 * (1 if left < _SIDE / 2 else -1)
        moved.append(LabelledObject(label=one.label, box=(left + shift, top, right + shift, bottom)))
    return moved


def _box_the_whole_picture(objects: Objects) -> Objects:
    return [LabelledObject(label=objects[0].label, box=(1, 1, _SIDE - 1, _SIDE - 1))]


@dataclass(frozen=True)
class _Source:
    write: Callable[[Path, Sequence[Picture]], None]
    kinds: tuple[tuple[str, str], ...] = _BRIGHT
    names: tuple[str, ...] = ()
    """In place of colour and form, one for each kind."""
    spoil: Callable[[Objects], Objects] = list
    fewest_shapes: int = 1


_CLEAN = {"demo-shapes": _Source(write_coco), "demo-more-shapes": _Source(write_yolo, _OTHERS)}
_FLAWED = {
    "demo-machine-codes": _Source(write_yolo, names=("0", "1", "2")),
    "demo-private-names": _Source(write_voc, names=("MyRoommate", "ID_Card_1", "our_dog")),
    "demo-vague-labels": _Source(write_coco, names=("OK", "NG", "good")),
    "demo-missing-boxes": _Source(write_voc, spoil=_label_only_the_first, fewest_shapes=4),
    "demo-offset-boxes": _Source(write_yolo, spoil=_slide_half_off),
    "demo-mega-boxes": _Source(write_coco, spoil=_box_the_whole_picture),
}


def _picture(rng: Random, source: _Source, number: int) -> Picture:
    kinds = rng.choices(source.kinds, k=rng.randint(source.fewest_shapes, 6))
    shapes = scatter(rng, kinds, _SIDE, _SIDE, _SHAPE_SIDES)
    names = dict(zip(source.kinds, source.names or map(" ".join, source.kinds), strict=True))
    objects = [LabelledObject(label=names[shape.colour, shape.form], box=shape.box) for shape in shapes]
    labels = Labels(width=_SIDE, height=_SIDE, objects=tuple(source.spoil(objects)))
    split: Split = "test" if number % _TEST_EVERY == 0 else "train"
    return Picture(f"{number:05d}.png", encode(draw_scene(rng, shapes, _SIDE, _SIDE)), labels, split)


def write_demo_sources(folder: Path, clean_pictures: int, seed: int) -> dict[str, Path]:
    sources = _CLEAN | _FLAWED
    for name, source in sources.items():
        rng = Random(f"{name}/{seed}")
        count = clean_pictures if name in _CLEAN else _FLAWED_PICTURES
        source.write(folder / name, [_picture(rng, source, number) for number in range(count)])
    return {name: folder / name for name in sources}
