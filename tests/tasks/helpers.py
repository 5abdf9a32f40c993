"""Tasks with their real defaults, and pictures read without any of vprim's drawing or parsing code."""

import io
import json
import re
from itertools import pairwise

import numpy as np
from PIL import Image
from typer.testing import CliRunner

from vprim.tasks.registry import task_named
from vprim_cli.main import app

PAINTS = {
    "red": (220, 45, 45),
    "green": (40, 165, 70),
    "blue": (45, 90, 225),
    "yellow": (235, 200, 30),
    "purple": (150, 60, 200),
    "cyan": (35, 195, 210),
}


def task_of(name, pool="train", photos=(), **options):
    kind = task_named(name)
    return kind(kind.Options.model_validate(options), pool, photos)


def samples(name, count, **options):
    task = task_of(name, **options)
    return [task.generate(0, index) for index in range(task.available(count))]


def rgb(sample):
    return np.asarray(Image.open(io.BytesIO(sample.images[0])).convert("RGB")).astype(np.int16)


def ink(sample, contrast=45):
    """Pixels that are much lighter or darker than the paper."""
    grey = np.asarray(Image.open(io.BytesIO(sample.images[0])).convert("L")).astype(np.int16)
    return abs(grey - int(np.median(grey[::8, ::8]))) > contrast


def point_lists(text, shape):
    """In pixels, as rows of x and y."""
    lists = re.findall(r"<\|point\|>(.*?)<\|/point\|>", text)
    return [np.array(json.loads(found)) / 999 * shape[1::-1] for found in lists]


def along(points, shape):
    """An index of every pixel on the polyline."""
    steps = [np.linspace(a, b, int(2 * np.hypot(*(b - a))) + 2) for a, b in pairwise(points)]
    x, y = np.concatenate(steps).astype(int).T
    return y.clip(0, shape[0] - 1), x.clip(0, shape[1] - 1)


def points(*rows):
    return f"<|point|>{json.dumps(rows)}<|/point|>"


def vprim(*arguments):
    """What the command prints. Its errors are raised."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout
