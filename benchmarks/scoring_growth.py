"""How scoring time grows when hostile text is made 8 times as long. Linear is 8, and quadratic 64.

python benchmarks/scoring_growth.py
"""

import gc
import time
from random import Random

from vprim.data.sample import Sample
from vprim.tasks.registry import score, task_named
from vprim.tasks.rewards import RewardSettings

PIECES = [
    *("<|point|>", "<|/point|>", "<|box|>", "<|/box|>", "<|ref|>", "<think>", "\\boxed{", "\\text{", "}", "[", "]"),
    *("[#,#],", "#", "9", "1,", " ", ".", "\n", "a", "skip", "<|point|>[[#,#],[#,#]]<|/point|>", "\\boxed{#}"),
    "<|ref|>cube<|/ref|><|box|>[[#,#,999,999]]<|/box|>",
]
FRAMES = ["<think>@</think>@\\boxed{1}", "<think><|point|>[@[1,1]]<|/point|></think>\\boxed{@}", "<think>a</think>@"]
SHORT = 20_000


def text_of(pieces: list[str], frame: str, length: int) -> str:
    rng, unit = Random(0), "".join(pieces)
    body = "".join(str(rng.randrange(999)) if c == "#" else c for c in unit * (length // len(unit)))
    return frame.replace("@", body)


def seconds(sample: Sample, text: str) -> float:
    began = time.process_time()
    score(sample, text, RewardSettings())
    return time.process_time() - began


if __name__ == "__main__":
    gc.disable()
    rng = Random(0)
    cases = [([piece], frame) for piece in PIECES for frame in FRAMES]
    cases += [(rng.choices(PIECES, k=3), rng.choice(FRAMES)) for _ in range(30)]
    pairs = [[text_of(*case, length) for length in (SHORT, 8 * SHORT)] for case in cases]
    for name in ("counting", "spatial", "maze", "tracing"):
        sample = task_named(name)(task_named(name).Options()).generate(0, 0)
        times = [[min(seconds(sample, text) for _ in range(2)) for text in pair] for pair in pairs]
        growth, slowest = max(long / short for short, long in times), max(long for _, long in times)
        print(f"{name:9} {len(cases)} texts: worst growth {growth:.1f}, slowest {1000 * slowest:.0f} ms")
