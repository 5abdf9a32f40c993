"""Grounding the other way round, for pretraining: point at everything in a picture, and say what each thing is."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from random import Random
from typing import Any, Literal

from vprim.data.sample import Inventory, Sample
from vprim.primitives import Box, Primitive, Reply, format_boxes, format_points
from vprim.settings import Settings, Share
from vprim.tasks.objects import Matches, match
from vprim.tasks.rewards import Accuracy, RewardSettings
from vprim.tasks.scenes.generated import SolidSettings, generate_scene
from vprim.tasks.task import LARGE_PICTURE_ROWS, Task
from vprim.tasks.tracing.puzzle import TracingOptions, make_puzzle


class InventoryOptions(Settings):
    pictures: Literal["solids", "tracing"] = "solids"
    """Solids are boxed, and the markers of a tracing puzzle are pointed at."""
    solids: SolidSettings = SolidSettings()
    tracing: TracingOptions = TracingOptions()
    shuffled: Share = 0
    """The share that are listed in any order, where only a thing's place tells its name. The rest go left to right."""


def _named(sample: Sample, reply: Reply) -> Iterator[tuple[str, Any]]:
    """A box has its name before it, and a point after it. Points that outnumber the names have none."""
    said = reply.response
    if sample.primitive == "box":
        yield from ((group.label, box) for group in said.box_groups for box in group.boxes)
    else:
        names = iter(said.prose.split())
        yield from ((next(names, ""), point) for point in said.points)


def _by_name(things: Iterable[tuple[str, Any]]) -> dict[str, list[Any]]:
    places = defaultdict(list)
    for name, place in things:
        places[name].append(place)
    return places


class TakingInventory(Task[InventoryOptions]):
    name = "inventory"
    Options = InventoryOptions
    shard_rows = LARGE_PICTURE_ROWS

    @property
    def primitive(self) -> Primitive:
        return "box" if self.options.pictures == "solids" else "point"

    def _picture(self, rng: Random) -> tuple[bytes, list[tuple[str, Box]]]:
        if self.options.pictures == "tracing":
            puzzle = make_puzzle(rng, self.options.tracing)
            return puzzle.image, list(puzzle.markers)
        scene = generate_scene(rng, self.options.solids)
        return scene.image, [(thing.name, thing.box) for thing in scene.things]

    def _generate(self, identifier: str, rng: Random, index: int) -> Sample:
        image, things = self._picture(rng)
        things.sort(key=lambda thing: thing[1])
        if shuffled := rng.random() < self.options.shuffled:
            rng.shuffle(things)
        if self.primitive == "box":
            what, entries = "object", [format_boxes(name, [box]) for name, box in things]
        else:
            what, entries = "marker", [format_points([box.centre]) + name for name, box in things]
        return Sample(
            id=identifier,
            task=self.name,
            images=(image,),
            prompt=f"Name every {what}{'' if shuffled else ' from left to right'}.",
            primitive=self.primitive,
            response="".join(entries),
            truth=Inventory(things=tuple(things)),
        )

    @classmethod
    def _accuracy(cls, sample: Sample, reply: Reply, rewards: RewardSettings) -> Accuracy:
        """A hit has the right place and the right name."""
        assert isinstance(sample.truth, Inventory)
        given, true = _by_name(_named(sample, reply)), _by_name(sample.truth.things)
        hits = sum(match(given[name], boxes).hits for name, boxes in true.items())
        found = Matches(hits, sum(map(len, given.values())), len(sample.truth.things))
        return Accuracy(found.f1 == 1, found.f1, {"f1": found.f1}, {"f1": found.tally})
