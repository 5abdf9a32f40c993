"""Which fields of a table hold the pictures, classes and coordinates. It is data: nothing in it is ever run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, ValidationError, model_validator

from vprim.curation.formats import shapes
from vprim.data.versioned import Versioned
from vprim.errors import VprimError
from vprim.primitives import PixelBox
from vprim.settings import explain

Layout = Literal["xywh", "xyxy", "cxcywh", "yxyx", "xy"]
Scale = Literal["pixels", "fractions", "percent", "thousandths"]
_SIDE: dict[Scale, int] = {"pixels": 1, "fractions": 1, "percent": 100, "thousandths": 1000}


class FieldMapping(Versioned):
    """Fields are named in lower case, with dots between nested ones, such as objects.bbox."""

    FILE = "mapping.json"

    picture: str = Field(description="Holds the picture itself, or its file's name.")
    label: str = Field(description="Holds the class: one for the row, or one for each object.")
    coordinates: list[str] = Field(description="One field that holds all of an object's numbers, or one for each.")
    layout: Layout = Field(description="The order of the numbers. c is the centre, and xy a point.")
    scale: Scale = Field("pixels", description="Other than pixels, they are shares of the picture's sides.")
    names: dict[str, str] = Field(default_factory=dict, description="The name of each class number.")
    ignore: str | None = Field(None, description="Marks crowd and ignore regions.")
    split: str | None = Field(None, description="Holds train, validation or test.")
    exhaustive: bool = Field(True, description="Every class was looked for in every picture.")

    @property
    def width(self) -> int:
        return 2 if self.layout == "xy" else 4

    @model_validator(mode="after")
    def _as_many_as_the_layout_has(self) -> Self:
        if len(self.coordinates) not in (1, self.width):
            raise ValueError(f"the layout {self.layout} takes 1 or {self.width} fields of coordinates")
        return self

    @classmethod
    def read(cls, path: Path) -> Self:
        """From a file that a person may have edited."""
        try:
            mapping = cls.model_validate_json(path.expanduser().read_text("utf-8-sig"))
        except ValidationError as error:
            raise VprimError(f"{path} is no field mapping. {explain(error, 'mapping')}") from None
        except (OSError, UnicodeDecodeError) as error:
            raise VprimError(f"The field mapping {path} cannot be read as UTF-8 text: {error}") from None
        if mapping.format_version != cls.VERSION:
            raise VprimError(f"{path} has format {mapping.format_version}, which is not {cls.VERSION}. Upgrade vprim.")
        return mapping

    def box(self, numbers: Sequence[float]) -> PixelBox:
        """From four numbers, of which a point repeats its two. In pixels, or else in fractions."""
        a, b, c, d = (number / _SIDE[self.scale] for number in numbers)
        if self.layout in ("xywh", "cxcywh"):
            return shapes.from_size(a, b, c, d) if self.layout == "xywh" else shapes.from_centre(a, b, c, d)
        return (b, a, d, c) if self.layout == "yxyx" else (a, b, c, d)
