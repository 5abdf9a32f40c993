"""The work of `vprim data import`, done with Datumaro or supervision. `import_cost.py` runs this.

Each loads the labels as pixel boxes. Then each picture's bytes and real size are read, and written with its boxes to
Parquet shards. Neither checks or clips a box, which vprim does besides.
"""

import io
import resource
import sys
import time
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image


def with_supervision(source, format):
    from supervision import DetectionDataset

    pictures = str(source / "images/train")
    if format == "coco":
        loaded = DetectionDataset.from_coco(pictures, str(source / "annotations/instances_train.json"))
    else:
        loaded = DetectionDataset.from_yolo(pictures, str(source / "labels/train"), str(source / "data.yaml"))
    return (
        (path, found.xyxy.tolist(), [loaded.classes[number] for number in found.class_id.tolist()])
        for path, found in loaded.annotations.items()
    )


def with_datumaro(source, format):
    from datumaro import AnnotationType, Dataset

    loaded = Dataset.import_from(str(source), "coco_instances" if format == "coco" else "yolo")
    loaded.init_cache()
    names = [label.name for label in loaded.categories()[AnnotationType.label]]
    return (
        (item.media.path, [list(one.points) for one in item.annotations], [names[x.label] for x in item.annotations])
        for item in loaded
    )


def row(path, boxes, labels):
    encoded = Path(path).read_bytes()
    width, height = Image.open(io.BytesIO(encoded)).size
    return {"id": path, "image": encoded, "width": width, "height": height, "boxes": boxes, "labels": labels}


if __name__ == "__main__":
    peer, format, source, out = sys.argv[1:]
    pictures = {"supervision": with_supervision, "datumaro": with_datumaro}[peer](Path(source), format)
    loading = f"{time.process_time():.1f} CPU-s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB"
    boxes = 0
    while rows := [row(*picture) for picture in islice(pictures, 2048)]:
        boxes += sum(len(one["boxes"]) for one in rows)
        pq.write_table(pa.Table.from_pylist(rows), f"{out}/{boxes}.parquet", use_dictionary=False)
    print(f"{boxes} boxes; loading the labels alone: {loading}")
