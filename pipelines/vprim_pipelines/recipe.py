"""Recipes: YAML files of settings, each of which may extend another."""

import json
from collections.abc import Sequence
from difflib import get_close_matches
from functools import reduce
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from vprim.errors import VprimError
from vprim.stages.catalog import SECTIONS

Tree = dict[str, Any]

RECIPES = Path(__file__).parent / "recipes"
MAX_BYTES = 2**20
MAX_SETTINGS = 100_000

_SHARED = {
    "sft": ("sft-box", "sft-point", "rft"),
    "select": ("select-box", "select-point"),
    "grpo": ("grpo-box", "grpo-point"),
    "rewards": ("grpo-box.rewards", "grpo-point.rewards", "rft-data.rewards"),
    "training": ("pretrain", "sft-box", "sft-point", "grpo-box", "grpo-point", "rft", "opd"),
}
"""Shorthand for several sections at once."""


def _merge(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    merged = base | {name: _merge(base.get(name), value) for name, value in changes.items()}
    # Null takes a setting back to its default, or a set out of the recipe.
    return {name: value for name, value in merged.items() if value is not None}


def _nest(path: str, value: Any) -> Tree:
    return reduce(lambda inner, name: {name: inner}, reversed(path.split(".")), value)


def _apply(settings: Tree, layer: Tree) -> Tree:
    """Within a layer, the narrower section wins. Between layers, the later one does."""
    for name in layer:
        if name not in SECTIONS and name not in _SHARED:
            raise VprimError(f"A recipe has no section {name!r}.{_suggest(name, [*SECTIONS, *_SHARED])}")
    for name in ("training", "sft", "select", "grpo", "rewards"):
        for target in _SHARED[name] if name in layer else ():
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


def _suggest(name: object, known: Sequence[str]) -> str:
    close = get_close_matches(str(name).lower(), known, n=1)
    return f" Did you mean {close[0]!r}?" if close else f" It has: {', '.join(known) or 'none'}."


def _explain(section: str, settings: Any, error: ValidationError) -> str:
    problem = error.errors()[0]
    where = [section, *map(str, problem["loc"])]
    if problem["type"] != "extra_forbidden":
        return f"{'.'.join(where)}: {problem['msg'].removeprefix('Value error, ')}."
    # The names that would do are those of the same settings, read leniently.
    try:
        known = SECTIONS[section].model_validate(settings, extra="ignore").model_dump()
        hint = _suggest(where[-1], list(reduce(lambda tree, name: tree[name], problem["loc"][:-1], known)))
    except ValidationError:
        hint = ""
    return f"{'.'.join(where[:-1])} has no setting {where[-1]!r}.{hint}"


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
            raise VprimError(_explain(section, settings.get(section, {}), error)) from error
    return resolved


def load_recipe(recipe: str, assignments: Sequence[str] = ()) -> Tree:
    """`recipe` is a built-in recipe's name or a file's path."""
    return override(_read(recipe, Path.cwd()), assignments)
