"""GQA's scene graphs."""

from pathlib import Path

from pydantic import BaseModel, FiniteFloat, PositiveInt, TypeAdapter

from vprim.data.sample import Pool, Provenance, pool_of
from vprim.errors import VprimError
from vprim.primitives import Box, area, iou
from vprim.tasks.scenes.files import Word, label_files, pictures_in, read_json
from vprim.tasks.scenes.scene import SIDES, Scene, Thing

_SAME_OBJECT_IOU = 0.8
_SPELLINGS = {"grey": "gray", "wooden": "wood", "metallic": "metal", "big": "large", "little": "small"}
_VAGUE = ("", SIDES["left"], SIDES["right"], "near", "next to", "beside", "by", "of", "with")


class _Relation(BaseModel):
    name: Word
    object: str


class _Object(BaseModel):
    name: Word
    x: FiniteFloat
    y: FiniteFloat
    w: FiniteFloat
    h: FiniteFloat
    attributes: list[Word] = []
    relations: list[_Relation] = []


class _Graph(BaseModel):
    width: PositiveInt
    height: PositiveInt
    objects: dict[str, _Object]


def _things(graph: _Graph) -> dict[str, Thing]:
    """Without boxes that have no area, and without a second box on the same object."""
    kept: dict[str, Thing] = {}
    for key, one in sorted(graph.objects.items()):
        box = Box.from_pixels((one.x, one.y, one.x + one.w, one.y + one.h), graph.width, graph.height)
        attributes = dict.fromkeys(_SPELLINGS.get(word, word) for word in one.attributes if word)
        thing = Thing(one.name, tuple(attributes), box)
        twins = (o.box == box or (o.noun == thing.noun and iou(o.box, box) > _SAME_OBJECT_IOU) for o in kept.values())
        if thing.noun and area(box) and not any(twins):
            kept[key] = thing
    return kept


def _scene(name: str, graph: _Graph, image: bytes) -> Scene:
    kept = _things(graph)
    things, numbers = tuple(kept.values()), {key: number for number, key in enumerate(kept)}
    # GQA labels only some pairs as left and right, so boxes decide: wholly beside, or neither.
    sides = {
        "left": [[n for n, one in enumerate(things) if one.box.x2 <= at.box.x1] for at in things],
        "right": [[n for n, one in enumerate(things) if one.box.x1 >= at.box.x2] for at in things],
    }
    interactions = {
        (number, relation.name, numbers[relation.object])
        for key, number in numbers.items()
        for relation in graph.objects[key].relations
        if relation.object in numbers and relation.object != key and relation.name not in _VAGUE
    }
    return Scene(image, things, sides, Provenance(source="gqa", item=name), tuple(sorted(interactions)))


class Gqa:
    """The scenes of one pool whose pictures are there."""

    def __init__(self, folder: Path, pool: Pool) -> None:
        files, form = label_files(folder, "sceneGraphs.json"), TypeAdapter(dict[str, _Graph])
        if not files:
            raise VprimError(f"{folder} has no file such as train_sceneGraphs.json. Give GQA's own folder.")
        self._pictures = pictures_in(folder)
        self._graphs: dict[str, _Graph] = {}
        splits: dict[str, str] = {}
        for path in files:
            graphs = {k: v for k, v in read_json(path, form, "GQA scene graphs").items() if k in self._pictures}
            self._graphs |= graphs
            splits |= dict.fromkeys(graphs, path.name.lower().partition("_")[0])
        if not self._graphs:
            raise VprimError(f"{folder} holds GQA scene graphs but none of their pictures. Put them under images/.")
        self.names = sorted(name for name, split in splits.items() if pool_of(name, split) == pool)

    def scene(self, name: str) -> Scene:
        return _scene(name, self._graphs[name], self._pictures[name].read_bytes())
