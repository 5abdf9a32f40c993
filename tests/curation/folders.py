"""Small sources for the curation tests."""

import io
import json
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from vprim.curation.importing import ImportOptions, import_source
from vprim.curation.writers import Picture
from vprim.data.dataset import Dataset
from vprim.data.images import encode, resize
from vprim.data.sample import LabelledObject, Labels
from vprim.progress import Progress


class Warnings(Progress):
    def __init__(self):
        self.heard = []

    def warn(self, message):
        self.heard.append(message)


def texture(seed, width=100, height=80):
    return resize(np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8), width, height)


def saved(pixels, kind="PNG", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue()


PNG = encode(texture(0))


def labelled(seed, labels=("cat",), split="train", encoded=None):
    objects = tuple(LabelledObject(label=label, box=(10 + n, 10, 40, 40)) for n, label in enumerate(labels))
    return Picture(
        f"{seed}.png", encoded or encode(texture(seed)), Labels(width=100, height=80, objects=objects), split
    )


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def coco(*annotations, file="a.png", size=(100, 80)):
    rows = [row if isinstance(row, dict) else {"bbox": row} for row in annotations]
    return json.dumps(
        {
            "images": [{"id": 0, "file_name": file, "width": size[0], "height": size[1]}],
            "categories": [{"id": 7, "name": "cat"}, {"id": 3, "name": "dog"}],
            "annotations": [{"image_id": 0, "category_id": 7} | row for row in rows],
        }
    )


def voc(*boxes, file="a.png", name="cat", extra=""):
    objects = "".join(
        f"<object><name>{name}</name>{extra}<bndbox><xmin>{a}</xmin><ymin>{b}</ymin><xmax>{c}</xmax><ymax>{d}</ymax>"
        "</bndbox></object>"
        for a, b, c, d in boxes
    )
    return f"<annotation><filename>{file}</filename>{objects}</annotation>"


def load(folder, files, format=None, **options):
    """The report and the samples, by picture, of a source made of `files`."""
    report = import_source(put(folder / "source", files), folder / "out", "s", ImportOptions(format=format, **options))
    return report, {sample.provenance.item: sample for sample in Dataset(folder / "out")}


def boxes(sample):
    return [(one.label, one.box) for one in sample.truth.objects]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def zipped(files):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as packing:
        for name, content in files.items():
            packing.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return archive.getvalue()


def parquet(rows, features=None):
    table, file = pa.Table.from_pylist(rows), io.BytesIO()
    metadata = {"huggingface": json.dumps({"info": {"features": features or {}}})}
    pq.write_table(table.replace_schema_metadata(metadata), file)
    return file.getvalue()
