"""A page of a data set's pictures, with their labels or traces drawn."""

from itertools import islice
from pathlib import Path

from vprim.data.dataset import Dataset
from vprim.errors import VprimError
from vprim.evaluation.examples import example_of, templates

_LONGEST_SIDE = 840
_SIGNATURE = b'<meta name="generator" content="vprim data show">'


def write_page(dataset: Dataset, page: Path, limit: int) -> None:
    """Replaces only a page that it wrote itself."""
    if page.exists():
        with page.open("rb") as existing:
            if _SIGNATURE not in existing.read(200):
                raise VprimError(f"{page} is another file, which is left as it is. Name a new one with --out.")
    examples = [example_of(sample, None, _LONGEST_SIDE) for sample in islice(dataset, limit)]
    template = templates().get_template("show.html.j2")
    html = template.render(name=dataset.folder.resolve().name, total=len(dataset), examples=examples)
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text(html, encoding="utf-8")
