"""Recipes: YAML files of settings, each of which may extend another."""

import json
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from vprim.errors import VprimError
from vprim.settings import explain, require_known
from vprim.stages.catalog import SECTIONS

Tree = dict[str, Any]

RECIPES = Path(__file__).parent / "recipes"
MAX_BYTES = 2**20
MAX_SETTINGS = 100_000

_SHARED = {
    "training": ("pretrain", "sft-box", "sft-point", "grpo-box", "grpo-point", "rft", "opd"),
    "sft": ("sft-box", "sft-point", "rft"),
    "select": ("select-box", "select-point"),
    "grpo": ("grpo-box", "grpo-point"),
    "rewards": ("grpo-box.rewards", "grpo-point.rewards", "rft-data.rewards"),
}
"""Shorthand for several sections at once, the widest first."""


def _merge(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    merged = base | {name: _merge(base.get(name), value) for name, value in changes.items()}
    # Null takes out what an earlier layer set: a setting then has its default. Any other null is left to be checked.
    return {name: value for name, value in merged.items() if value is not None or name not in base}


def _nest(path: str, value: Any) -> Tree:
    return reduce(lambda inner, name: {name: inner}, reversed(path.split(".")), value)


def _apply(settings: Tree, layer: Tree) -> Tree:
    """Within a layer, the narrower section wins. Between layers, the later one does."""
    require_known(layer, [*SECTIONS, *_SHARED], "The recipe", "section")
    layer = {name: section for name, section in layer.items() if section is not None}
    for name, targets in _SHARED.items():
        for target in targets if name in layer else ():
            settings = _merge(settings, _nest(target, layer[name]))
    return _merge(settings, {name: value for name, value in layer.items() if name in SECTIONS})


def _parse(text: str | bytes, where: str) -> Any:
    try:
        tree = yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError) as error:
        raise VprimError(f"{where} is not valid YAML: {' '.join(str(error).split())}") from error
    # Aliases can make a short file stand for an endless one.
    pending = [tree]
    for seen, node in enumerate(pending):
        if seen > MAX_SETTINGS:
            raise VprimError(f"{where} holds more than {MAX_SETTINGS:,} settings.")
        if isinstance(node, dict | list) and len(pending) <= 2 * MAX_SETTINGS:
            pending += node.values() if isinstance(node, dict) else node
    return tree


def _read(recipe: str, folder: Path, extended_by: tuple[Path, ...] = ()) -> Tree:
    built_in = {path.stem: path for path in sorted(RECIPES.glob("*.yaml"))}
    path = (built_in.get(recipe) or folder / Path(recipe).expanduser()).resolve()
    if not path.is_file():
        raise VprimError(f"There is no recipe {recipe!r}. Give a YAML file or one of: {', '.join(built_in)}.")
    if path in extended_by:
        raise VprimError(f"{path} extends itself.")
    if path.stat().st_size > MAX_BYTES:
        raise VprimError(f"{path} is larger than {MAX_BYTES:,} bytes, which no recipe needs.")
    layer = _parse(path.read_bytes(), str(path))
    if not isinstance(layer, dict):
        raise VprimError(f"{path} must hold sections of settings, such as `extends: nano`.")
    parent = layer.pop("extends", None)
    return _apply(_read(str(parent), path.parent, (*extended_by, path)) if parent else {}, layer)


def override(settings: Tree, assignments: Sequence[str]) -> Tree:
    """Applies `section.name=value` assignments, checks everything, and fills in the defaults."""
    for assignment in assignments:
        path, equals, value = assignment.partition("=")
        if not equals:
            raise VprimError(f"--set takes section.name=value, such as grpo.steps=50, and not {assignment!r}.")
        settings = _apply(settings, _nest(path.strip(), _parse(value, f"The value of {path}")))
    resolved = {}
    for section, model in SECTIONS.items():
        try:
            resolved[section] = json.loads(model.model_validate(settings.get(section, {})).model_dump_json())
        except ValidationError as error:
            raise VprimError(explain(error, f"{section}.")) from error
    return resolved


def load_recipe(recipe: str, assignments: Sequence[str] = ()) -> Tree:
    """`recipe` is a built-in recipe's name or a file's path."""
    return override(_read(recipe, Path.cwd()), assignments)
