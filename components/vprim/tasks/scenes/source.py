"""Scenes by index, generated or read."""

from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Self, TypeVar

from pydantic import model_validator

from vprim.data.sample import Pool
from vprim.errors import VprimError
from vprim.judges.endpoint import EndpointSettings
from vprim.settings import Settings
from vprim.tasks.scenes.clevr import Clevr
from vprim.tasks.scenes.generated import SolidSettings, generate_scene
from vprim.tasks.scenes.gqa import Gqa
from vprim.tasks.scenes.scene import Scene

_QuestionT = TypeVar("_QuestionT")
_READERS: dict[str, type[Clevr | Gqa]] = {"clevr": Clevr, "gqa": Gqa}
_SCENES_TRIED = 50
_TRIES_ON_A_SCENE = 60


class SceneGraphOptions(Settings):
    pictures: str = "solids"
    solids: SolidSettings = SolidSettings()
    source: Path | None = None
    """CLEVR's or GQA's folder."""
    writer: EndpointSettings | None = None
    """Writes the questions and traces. Without one, templates do."""

    @model_validator(mode="after")
    def _source_goes_with_its_format(self) -> Self:
        if (self.source is not None) != (self.pictures in _READERS):
            raise ValueError("pictures=clevr and pictures=gqa need source=FOLDER, and no other pictures take one")
        return self


class SceneSource:
    def __init__(self, options: SceneGraphOptions, pool: Pool) -> None:
        self.options = options
        self.stored = _READERS[options.pictures](options.source.expanduser(), pool) if options.source else None
        self._once_each = pool == "eval"

    def available(self, wanted: int) -> int:
        """Training goes round stored scenes with fresh questions. Evaluation asks one about each."""
        if self.stored is None:
            return wanted
        return min(wanted, len(self.stored.names)) if self._once_each or not self.stored.names else wanted

    def ask(self, rng: Random, index: int, asker: Callable[[Scene], _QuestionT | None]) -> tuple[Scene, _QuestionT]:
        """`asker` gives None when its luck fails. A scene that yields no question is passed over."""
        for tried in range(_SCENES_TRIED):
            if self.stored is None:
                scene = generate_scene(rng, self.options.solids)
            else:
                names = self.stored.names
                scene = self.stored.scene(rng.choice(names) if tried else names[index % len(names)])
            for _ in range(_TRIES_ON_A_SCENE if scene.things else 0):
                if (question := asker(scene)) is not None:
                    return scene, question
        raise VprimError(
            f"{_SCENES_TRIED} scenes in a row yield no such question. Give more scenes, or loosen the filters."
        )
