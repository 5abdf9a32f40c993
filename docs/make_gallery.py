"""Writes gallery.md and its pictures beside this file: python docs/make_gallery.py"""

from pathlib import Path
from typing import Any

from PIL import Image

from vprim.evaluation.overlay import draw_overlay
from vprim.primitives import parse_reply
from vprim.tasks.registry import task_named

DOCS = Path(__file__).parent
SIDE, ACROSS = 600, 3
SQUARE = {"aspect": [1, 1]}
SOLVABLE, UNSOLVABLE = 0, 1


def maze(
    topology: str, level: str, algorithm: str, walls: str, background: str, index: int, dark: int = 0
) -> tuple[str, str, int, dict[str, Any]]:
    lists = {
        "topologies": topology,
        "levels": level,
        "algorithms": algorithm,
        "walls": walls,
        "backgrounds": background,
    }
    caption = f"{topology}, {level}, {algorithm}; {walls} walls on {background}"
    return caption, "maze", index, {name: [value] for name, value in lists.items()} | SQUARE | {"dark": dark}


def tracing(
    level: str, layout: str, stroke: str, label: str, uniform: int, dark: int = 0
) -> tuple[str, str, int, dict[str, Any]]:
    lists = {"levels": level, "layouts": layout, "strokes": stroke, "labels": label}
    caption = f"{level}, {layout}, {stroke}, {label}s" + (", uniform style" if uniform else "")
    options = {name: [value] for name, value in lists.items()} | {
        "uniform": uniform,
        "dark": dark,
        "aspect": [1.25, 1.25],
    }
    return caption, "tracing", 0, options


SECTIONS = {
    "Mazes": [
        maze("hexagonal", "easy", "kruskal", "solid", "plain", SOLVABLE),
        maze("rectangular", "medium", "dfs", "gradient", "dots", SOLVABLE),
        maze("circular", "medium", "prim", "thick", "gradient", SOLVABLE),
        maze("rectangular", "easy", "prim", "thick", "checks", UNSOLVABLE),
        maze("circular", "hard", "dfs", "gradient", "clouds", UNSOLVABLE, dark=1),
        maze("hexagonal", "medium", "dfs", "thin", "stripes", UNSOLVABLE),
        maze("rectangular", "nightmare", "kruskal", "solid", "grid", SOLVABLE),
        maze("hexagonal", "hard", "prim", "gradient", "plain", SOLVABLE, dark=1),
        ("the plain style, with a terse trace", "maze", SOLVABLE, {"style": "plain", "wording": "terse"}),
    ],
    "Path tracing": [
        tracing("easy", "across", "solid", "letter", 0),
        tracing("medium", "around", "outlined", "icon", 0),
        tracing("medium", "down", "dashed", "number", 0),
        tracing("medium", "across", "solid", "icon", 1),
        tracing("hard", "around", "solid", "letter", 0, dark=1),
        tracing("nightmare", "across", "solid", "number", 1),
    ],
    "Counting": [
        ("fine-grained, by boxes", "counting", 0, {"fine": 1, "absent": 0}),
        ("coarse, by boxes", "counting", 0, {"fine": 0, "absent": 0}),
        ("coarse, by points", "counting", 0, {"fine": 0, "absent": 0, "primitive": "point"}),
        ("fine-grained, by points", "counting", 0, {"fine": 1, "absent": 0, "primitive": "point"}),
        ("a count of zero", "counting", 0, {"fine": 1, "absent": 1}),
        ("flat scenes, with a terse trace", "counting", 0, {"pictures": "scenes", "wording": "terse", "absent": 0}),
    ],
    "Spatial reasoning": [
        (
            "two hops, multiple choice",
            "spatial",
            0,
            {"hops": [2], "true_or_false": 0, "multiple_choice": 1, "absent": 0},
        ),
        ("true or false", "spatial", 0, {"hops": [1], "true_or_false": 1}),
        ("a faithful refusal", "spatial", 0, {"hops": [1], "true_or_false": 0, "multiple_choice": 0, "absent": 1}),
    ],
}


def section(title: str) -> str:
    """The first sample of each setting. None is picked for how it looks."""
    cells, traces = [], []
    for number, (caption, name, index, options) in enumerate(SECTIONS[title], 1):
        kind, file = task_named(name), f"gallery/{name}-{number}.webp"
        sample = kind(kind.Options.model_validate(options)).generate(f"gallery-{number}", index)
        kind.verify(sample)
        Image.fromarray(draw_overlay(sample, parse_reply(sample.reply), SIDE)).save(DOCS / file, quality=88)
        question = sample.prompt.partition("\n")[0]
        cells.append(f"![{caption}]({file})<br>*{caption}*<br>{question} **{sample.answer}**")
        traces.append(f"{sample.prompt}\n\n{sample.reply}")
    rows = ["| " + " | ".join(cells[first : first + ACROSS]) + " |" for first in range(0, len(cells), ACROSS)]
    table = "\n".join(["|" + " |" * ACROSS, "|" + " --- |" * ACROSS, *rows])
    return f"## {title}\n\n{table}\n\nThe first of them in full:\n\n```text\n{traces[0]}\n```\n"


if __name__ == "__main__":
    (DOCS / "gallery").mkdir(exist_ok=True)
    introduction = (
        "# Gallery\n\nGenerated samples with their reference traces drawn on top. "
        "Pink is what a reply points at, and its final path;\n"
        "orange is its search, and what it looks at and passes over. [Tasks](tasks.md) explains the settings.\n"
        "`python docs/make_gallery.py` writes this page.\n"
    )
    (DOCS / "gallery.md").write_text("\n".join([introduction, *map(section, SECTIONS)]), encoding="utf-8")
