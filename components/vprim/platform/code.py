"""A digest of the source that a module depends on, so that editing the report retrains nothing."""

import ast
import hashlib
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path


def _imported_names(source: bytes, package: str) -> Iterator[str]:
    """Imports inside functions count too: stages import torch only when they run."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = package.rsplit(".", node.level - 1)[:1] if node.level else []
            module = ".".join(filter(None, [*parents, node.module]))
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)


def _file_of(module: str) -> Path | None:
    """Finds a module without importing it."""
    top, *rest = module.split(".")
    spec = PathFinder.find_spec(top)
    if spec is None or spec.origin is None:
        return None
    stem = Path(spec.origin).parent.joinpath(*rest) if spec.submodule_search_locations else Path(spec.origin)
    return next((path for path in (stem / "__init__.py", stem.with_suffix(".py")) if path.is_file()), None)


def source_files(modules: Iterable[str], packages: Iterable[str]) -> dict[str, Path]:
    """`modules` and all that they import from `packages`, with the files that share their names, such as templates."""
    pending, packages = list(modules), set(packages)
    seen: set[str] = set()
    files: dict[str, Path] = {}
    while pending:
        module = pending.pop()
        if module in seen or module.partition(".")[0] not in packages:
            continue
        seen.add(module)
        if path := _file_of(module):
            files |= {module + "".join(twin.suffixes): twin for twin in path.parent.glob(f"{path.stem}.*")}
            package = module if path.stem == "__init__" else module.rpartition(".")[0]
            pending += _imported_names(path.read_bytes(), package)
    return files


def digest_code(modules: Iterable[str], packages: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for name, path in sorted(source_files(modules, packages).items()):
        digest.update(name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()
