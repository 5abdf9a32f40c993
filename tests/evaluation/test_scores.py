import pytest
from scipy.stats import binomtest

from tiny import samples_of
from vprim.evaluation.scores import Answered, constant_answer, pooled_ratio, summarize, wilson
from vprim.tasks.registry import task_named


@pytest.mark.parametrize(("hits", "n"), [(0, 10), (7, 10), (10, 10), (431, 500)])
def test_intervals_are_wilsons(hits, n):
    estimate = wilson(hits, n)
    assert (estimate.low, estimate.high) == pytest.approx(binomtest(hits, n).proportion_ci(method="wilson"), abs=1e-6)


def test_ratios_are_pooled_and_not_averaged():
    estimate = pooled_ratio([(2, 2), (0, 0), (4, 18)] * 50)
    assert estimate.value == pytest.approx(0.3)
    assert 0.2 < estimate.low < 0.3 < estimate.high < 0.4
    assert pooled_ratio([(0, 0)]) is None


def test_the_baseline_is_what_the_best_constant_reply_scores():
    samples = samples_of("grounding", 200, absent=0.4)
    nothing = "<|ref|>shape<|/ref|><|box|>[]<|/box|>"
    scores = [task_named("grounding").score(sample, nothing) for sample in samples]
    replies = [Answered(id=s.id, text=nothing, correct=False, truncated=False, reward=0) for s in samples]
    result = summarize([constant_answer(sample) for sample in samples], scores, replies)
    assert 0.3 < result.baseline == result.accuracy.value < 0.5
    assert result.measures["f1"].value == 0
