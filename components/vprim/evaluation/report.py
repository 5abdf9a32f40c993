"""One HTML page that needs no other file and runs no script."""

from collections.abc import Mapping
from pathlib import Path

from vprim.data.curve import Curve
from vprim.data.dataset import Dataset
from vprim.evaluation import charts
from vprim.evaluation.examples import examples_of, templates
from vprim.evaluation.funnel import funnel_of
from vprim.evaluation.scores import Replies, Scores


def render_report(
    evaluations: Mapping[str, Path],
    benchmarks: Mapping[str, Dataset],
    crawled: Path,
    reviewed: Path,
    balanced: Path,
    examples: int,
) -> str:
    """`evaluations` are by checkpoint, and the last one's replies are drawn."""
    final = list(evaluations)[-1]
    replies = Replies.load(evaluations[final]).benchmarks
    samples = {name: examples_of(dataset, replies[name], examples) for name, dataset in benchmarks.items()}
    # Tasks that ask for thinking come first, and of those the generated ones.
    order = sorted(samples, key=lambda name: (not samples[name][0].sample.think, "." in name, name))
    curves = {name: Curve.load(folder) for name, folder in evaluations.items() if (folder / Curve.FILE).exists()}
    return (
        templates()
        .get_template("report.html.j2")
        .render(
            final=final,
            scores={name: Scores.load(folder) for name, folder in evaluations.items()},
            examples={name: samples[name] for name in order},
            charts=[charts.chart_of(name, curve.points) for name, curve in curves.items()],
            chart_size=(charts.WIDTH, charts.HEIGHT),
            **funnel_of(crawled, reviewed, balanced),
        )
    )
