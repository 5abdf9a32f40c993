"""CLEVR's scenes and questions, as its release and its generator write them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AliasChoices, BaseModel, Field, FiniteFloat, StrictBool, TypeAdapter, model_validator
from pydantic.dataclasses import dataclass

from vprim.data import images
from vprim.data.sample import Pool, Provenance, pool_of
from vprim.errors import VprimError
from vprim.tasks.scenes.files import Word, label_files, pictures_in, read_json
from vprim.tasks.scenes.scene import FAMILIES, SIDES, Scene
from vprim.tasks.scenes.solids import Camera, Solid

_Triple = tuple[FiniteFloat, FiniteFloat, FiniteFloat]


@dataclass(frozen=True, slots=True)
class Step:
    """One operator of a program. `inputs` are the numbers of earlier steps."""

    function: Annotated[str, Field(validation_alias=AliasChoices("function", "type"))]
    inputs: tuple[int, ...]
    value_inputs: Annotated[tuple[Word, ...], Field(validation_alias=AliasChoices("value_inputs", "side_inputs"))] = ()


@dataclass(frozen=True, slots=True)
class StoredQuestion:
    image_filename: str
    question: str
    program: tuple[Step, ...] = ()
    answer: StrictBool | int | str | None = None
    """Like the program, absent in the test split."""


class _Object(BaseModel):
    shape: Literal["cube", "sphere", "cylinder"]
    size: Word
    color: Word
    material: Word
    rotation: FiniteFloat
    """CLEVR draws it from 0 to 360, and hands it to Blender as radians."""
    centre: _Triple = Field(alias="3d_coords")
    pixel_coords: _Triple

    @model_validator(mode="after")
    def _has_known_attributes(self) -> Self:
        for family, known in FAMILIES.items():
            if getattr(self, family) not in known:
                raise ValueError(f"{getattr(self, family)!r} is not a {family}; these are: {', '.join(known)}")
        return self


class StoredScene(BaseModel):
    image_filename: str
    split: str | None = None
    objects: list[_Object] = Field(min_length=1)
    relationships: dict[str, list[list[int]]]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        numbers = set(range(len(self.objects)))
        for side in SIDES:
            lists = self.relationships.get(side, [])
            if len(lists) != len(numbers) or not all(map(numbers.issuperset, lists)):
                raise ValueError(f"its {side!r} relationships do not fit its objects")
        return self

    def scene(self, image: bytes, width: int, height: int) -> Scene:
        solids = [Solid(o.shape, o.size, o.color, o.material, o.centre, o.rotation) for o in self.objects]
        centres, seen = np.array([o.centre for o in self.objects]), np.array([o.pixel_coords for o in self.objects])
        camera = Camera.recover(centres, seen, width, height)
        if abs(camera.project(centres) - seen[:, :2]).max() > width / 100:
            raise VprimError(f"{self.image_filename} is not the size that its scene was rendered at. Use the original.")
        provenance = Provenance(source="clevr", item=self.image_filename, license="CC BY 4.0")
        return Scene(image, camera.things(solids), self.relationships, provenance)


class _Scenes(BaseModel):
    scenes: list[StoredScene]


class _Questions(BaseModel):
    questions: list[StoredQuestion]


def read_scenes(folder: Path) -> dict[str, StoredScene]:
    """By the picture's file name."""
    files = label_files(folder, "scenes.json")
    if not files:
        raise VprimError(f"{folder} has no file such as scenes/CLEVR_train_scenes.json. Give CLEVR's own folder.")
    form = TypeAdapter(_Scenes)
    return {one.image_filename: one for path in files for one in read_json(path, form, "CLEVR scenes").scenes}


def read_questions(folder: Path) -> list[StoredQuestion]:
    files, form = label_files(folder, "questions.json"), TypeAdapter(_Questions)
    return [one for path in files for one in read_json(path, form, "CLEVR questions").questions if one.program]


class Clevr:
    """The scenes of one pool whose pictures are there."""

    def __init__(self, folder: Path, pool: Pool) -> None:
        stored, self._pictures = read_scenes(folder), pictures_in(folder)
        pictured = {name: scene for name, scene in stored.items() if Path(name).stem in self._pictures}
        if not pictured:
            raise VprimError(f"{folder} holds CLEVR scenes but none of their pictures. Put them under images/.")
        self._stored: Mapping[str, StoredScene] = pictured
        self.names = sorted(name for name, scene in pictured.items() if pool_of(name, scene.split) == pool)

    def scene(self, name: str) -> Scene:
        image = self._pictures[Path(name).stem].read_bytes()
        height, width = images.decode(image).shape[:2]
        return self._stored[name].scene(image, width, height)
