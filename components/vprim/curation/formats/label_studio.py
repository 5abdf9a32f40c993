"""Label Studio's JSON and JSON-MIN exports. Coordinates are percentages of the upright picture."""

import posixpath
import re
from typing import Any
from urllib.parse import unquote

from vprim.curation.folder import PICTURE_SUFFIXES, SourceFolder
from vprim.curation.formats import shapes
from vprim.curation.formats.documents import fields, items, load_json
from vprim.curation.formats.reading import Entry, Loss, Reading, Row, declared_size, is_set, numbers, pair
from vprim.curation.layout import Wanted, fold, split_of

_REGION = re.compile(rb"""\b(original_width|(rectangle|polygon|keypoint|ellipse)labels)["']?\s*:""")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


def is_export(start: bytes) -> bool:
    return bool(_REGION.search(start) and re.match(rb"[^{]*\[|.*\bresult\b", start, re.DOTALL))


def find(folder: SourceFolder) -> list[str]:
    return [file for file in folder.ending(".json") if is_export(folder.peek(file))]


def _regions(results: list[Any]) -> list[dict[str, Any]]:
    """A region's shape and its labels may be separate results with one id."""
    regions: dict[str, dict[str, Any]] = {}
    for number, result in enumerate(map(fields, results)):
        region = regions.setdefault(str(result.get("id") or f"#{number}"), {})
        region |= result | fields(result.get("value"))
    return [region for region in regions.values() if region.keys() & {"x", "points", "rle"}]


def _row(region: dict[str, Any], where: str) -> Row:
    labels = [label for key, value in region.items() if key.endswith("labels") for label in items(value)]
    label = str(labels[0]) if labels else None
    width, height = declared_size(region.get("original_width"), region.get("original_height")) or (1, 1)
    # A key point has a width too, which is its marker's.
    sides = ("width", "height") if "height" in region else ("radiusx", "radiusy") if "radiusx" in region else ()
    given = [at for point in items(region.get("points")) for at in items(point)]
    values = numbers(given or [region.get(key) for key in ("x", "y", *sides)])
    turn = numbers([region.get("rotation") or 0])
    if values is None or turn is None or len(values) % 2:
        return Row(where, label, problem="it is no rectangle, ellipse, polygon or point with numbers")
    # Shapes turn in pixels, not in percentages.
    values = [at / 100 * side for at, side in zip(values, (width, height) * len(values), strict=False)]
    if given or not sides:
        box = shapes.around(values)
    elif "height" in region:
        box = shapes.around_turned(shapes.from_size(*values), turn[0], (values[0], values[1]))
    else:
        box = shapes.around_ellipse(*values, *turn)
    return Row(where, label, (box[0] / width, box[1] / height, box[2] / width, box[3] / height), point=len(values) == 2)


def _versions(task: dict[str, Any]) -> list[list[dict[str, Any]]]:
    """Each annotation's regions; the ground truth, or else the latest, comes last. Predictions are not labels."""
    if "data" not in task:
        return [_regions([region for value in task.values() for region in items(value)])]
    made = map(fields, items(task.get("annotations") or task.get("completions")))
    done = [one for one in made if not is_set(one.get("was_cancelled"))]
    return [_regions(items(one.get("result"))) for one in sorted(done, key=lambda one: is_set(one.get("ground_truth")))]


def _picture_name(task: dict[str, Any], present: set[str]) -> str:
    """Its address is on the server, which also puts a prefix before an uploaded file's name."""
    addresses = [
        unquote(value).replace("\\", "/") for value in fields(task.get("data", task)).values() if isinstance(value, str)
    ]
    paths = [path for address in addresses for path in address.split("?") if path.lower().endswith(PICTURE_SUFFIXES)]
    folder, name = posixpath.split(paths[0].removeprefix("d=") if paths else "")
    name = name if fold(name) in present else _UPLOAD_PREFIX.sub("", name)
    return posixpath.join(posixpath.basename(folder).strip("."), name)


def read(folder: SourceFolder, files: list[str]) -> Reading:
    reading, named = Reading(), []
    present = {fold(posixpath.basename(picture)) for picture in folder.pictures}
    for file in files:
        document, split = load_json(folder, file), split_of(posixpath.splitext(file)[0])
        for number, task in enumerate(map(fields, items(document) or [document]), 1):
            where, versions = f"{file}: task {number}", _versions(task)
            if not versions:
                reading.skipped.append(Loss(where=where, reason="nobody has annotated it"))
                continue
            superseded = Loss(where=where, reason="a later annotation of its task, or the ground truth, replaces it")
            reading.dropped += [superseded] * sum(map(len, versions[:-1]))
            rows = [_row(region, f"{where}, region {n}") for n, region in enumerate(versions[-1], 1)]
            wanted = Wanted.named_in(file, _picture_name(task, present), split)
            named.append((Entry(where, None, split, rows, fractions=True), wanted))
    reading.entries = pair(folder, named)
    return reading
