"""Writes labelled pictures as COCO, YOLO and Pascal VOC folders, so that demo sources take the path of real ones."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import yaml

from vprim.curation.layout import Split, stem
from vprim.data.sample import Labels
from vprim.primitives import area


class Picture(NamedTuple):
    file: str
    encoded: bytes
    labels: Labels
    split: Split


def _write(path: Path, content: bytes | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def _classes(pictures: Sequence[Picture]) -> list[str]:
    return sorted({one.label for picture in pictures for one in picture.labels.objects})


def _by_split(pictures: Sequence[Picture]) -> dict[Split, list[Picture]]:
    splits = sorted({picture.split for picture in pictures})
    return {split: [picture for picture in pictures if picture.split == split] for split in splits}


def write_coco(folder: Path, pictures: Sequence[Picture]) -> None:
    classes = _classes(pictures)
    for split, members in _by_split(pictures).items():
        images, annotations = [], []
        for number, (file, encoded, labels, _) in enumerate(members):
            _write(folder / split / file, encoded)
            images.append({"id": number, "file_name": file, "width": labels.width, "height": labels.height})
            for one in labels.objects:
                left, top, right, bottom = one.box
                annotations.append(
                    {
                        "image_id": number,
                        "category_id": classes.index(one.label) + 1,
                        "bbox": [left, top, right - left, bottom - top],
                        "area": area(one.box),
                    }
                )
        categories = [{"id": number, "name": name} for number, name in enumerate(classes, 1)]
        document = {"images": images, "annotations": annotations, "categories": categories}
        _write(folder / split / "_annotations.coco.json", json.dumps(document))


def write_yolo(folder: Path, pictures: Sequence[Picture]) -> None:
    classes = _classes(pictures)
    config: dict[str, str] = {split: f"images/{split}" for split in _by_split(pictures)}
    _write(folder / "data.yaml", yaml.safe_dump({"names": classes, **config}))
    for file, encoded, labels, split in pictures:
        rows = []
        for one in labels.objects:
            left, top, right, bottom = one.box
            x, y = (left + right) / 2 / labels.width, (top + bottom) / 2 / labels.height
            width, height = (right - left) / labels.width, (bottom - top) / labels.height
            rows.append(f"{classes.index(one.label)} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n")
        _write(folder / "images" / split / file, encoded)
        _write(folder / "labels" / split / f"{stem(file)}.txt", "".join(rows))


def _add_fields(parent: Element, **fields: object) -> Element:
    for tag, value in fields.items():
        SubElement(parent, tag).text = str(value)
    return parent


def write_voc(folder: Path, pictures: Sequence[Picture]) -> None:
    for file, encoded, labels, _ in pictures:
        root = _add_fields(Element("annotation"), filename=file)
        _add_fields(SubElement(root, "size"), width=labels.width, height=labels.height)
        for one in labels.objects:
            element = _add_fields(SubElement(root, "object"), name=one.label)
            _add_fields(
                SubElement(element, "bndbox"), xmin=one.box[0], ymin=one.box[1], xmax=one.box[2], ymax=one.box[3]
            )
        _write(folder / "JPEGImages" / file, encoded)
        _write(folder / "Annotations" / f"{stem(file)}.xml", tostring(root))
    for split, members in _by_split(pictures).items():
        _write(folder / "ImageSets" / "Main" / f"{split}.txt", "".join(f"{stem(one.file)}\n" for one in members))
