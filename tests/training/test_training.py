import subprocess
import sys
from collections import Counter
from itertools import chain

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tiny import mixed_samples, tiny_bundle
from vprim.data import dataset
from vprim.data.dataset import write_dataset
from vprim.data.sample import Sample
from vprim.errors import VprimError
from vprim.model.sequence import TokenSequence
from vprim.model.settings import TuningSettings
from vprim.progress import SILENT, Progress
from vprim.training.config import TrainSettings
from vprim.training.mixture import Mixture, by_size, in_turn
from vprim.training.muon import orthogonalize
from vprim.training.steps import micro_batches
from vprim.training.supervised import train_supervised


@pytest.fixture
def shares(tmp_path):
    return by_size([write_dataset(tmp_path / "data", mixed_samples())])


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_the_loss_falls(shares, optimizer):
    settings = TrainSettings(steps=25, batch_size=4, learning_rate=0.02, optimizer=optimizer)
    curve = train_supervised(tiny_bundle(), shares, settings, SILENT)
    assert curve[-1]["loss"] < curve[0]["loss"] / 2


class Warnings(Progress):
    heard = ()

    def warn(self, message):
        self.heard += (message,)


def test_long_samples_are_left_out_whole_and_counted(shares):
    bundle, progress = tiny_bundle(), Warnings()
    examples = sorted(map(bundle.chat.example, mixed_samples()), key=len)
    settings = TrainSettings(steps=2, batch_size=6, max_length=len(examples[3]))
    curve = train_supervised(bundle, shares, settings, progress)
    assert curve[0]["reply_tokens"] == sum(len(example.reply) for example in examples[:4]) / 4
    assert progress.heard == ("4 of 12 samples were left out for their length.",)
    with pytest.raises(VprimError, match="Every sample is longer"):
        train_supervised(bundle, shares, TrainSettings(steps=2, max_length=2))


def test_lora_and_a_frozen_tower_leave_the_rest_alone(shares):
    bundle = tiny_bundle().tune(TuningSettings(lora_rank=2, freeze_tower=True))
    before = {weight: weight.clone() for weight in bundle.model.parameters()}
    train_supervised(bundle, shares, TrainSettings(steps=2, batch_size=4))
    changed = {weight for weight, first in before.items() if not torch.equal(weight, first)}
    assert changed
    assert all(weight.requires_grad for weight in changed)


def test_one_process_imports_no_deepspeed():
    check = "import sys, vprim.training.grpo, vprim.training.distillation; assert 'deepspeed' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)


@given(
    st.lists(st.tuples(st.integers(1, 40), st.lists(st.integers(1, 30), min_size=1, max_size=5))), st.integers(1, 300)
)
def test_micro_batches_hold_each_sequence_once_and_split_a_group_only_if_they_must(groups, tokens):
    sequences = [
        TokenSequence((n,) * size, (), (0,) * reply) for n, (size, replies) in enumerate(groups) for reply in replies
    ]
    batches = micro_batches(sequences, tokens)
    assert sorted(chain(*batches)) == list(range(len(sequences)))
    assert all(len(batch) == 1 or len(batch) * max(len(sequences[at]) for at in batch) <= tokens for batch in batches)
    for n, (size, replies) in enumerate(groups):
        holding = [batch for batch in batches if any(sequences[at].prompt[0] == n for at in batch)]
        assert len(holding) == 1 or len(replies) * (size + max(replies)) > tokens


def test_newton_schulz_gives_the_polar_factor():
    matrices = torch.randn(3, 16, 40, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    torch.testing.assert_close(orthogonalize(matrices, 10), left @ right, atol=0.01, rtol=0)


@pytest.fixture(scope="module")
def lettered(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dataset, "SHARD_ROWS", 4)
        return [
            write_dataset(tmp_path_factory.mktemp(name), (Sample(id=f"{name}{n}", task=name) for n in range(size)))
            for name, size in (("a", 10), ("b", 3), ("c", 7))
        ]


@given(weights=st.tuples(*[st.floats(0.01, 1)] * 3), size=st.integers(1, 9))
def test_a_mixture_keeps_its_shares_and_uses_every_sample_before_repeating(lettered, weights, size):
    mixture = Mixture(list(zip(lettered, weights, strict=True)), seed=0)
    batches = [mixture.batch(step, size) for step in range(20)]
    assert {len(batch) for batch in batches} == {size}
    for source, name, weight in zip(lettered, "abc", weights, strict=True):
        drawn = Counter(sample.id for batch in batches for sample in batch if sample.task == name)
        assert drawn.total() == pytest.approx(20 * size * weight / sum(weights), abs=1)
        uses = [drawn[sample.id] for sample in source]
        assert max(uses) - min(uses) <= 1


def test_a_mixture_takes_endless_streams_and_its_parts_make_the_whole(lettered):
    mixture = Mixture([(lettered[0], 0.3), (lambda at: Sample(id=f"fresh{at}", task="fresh"), 0.7)], seed=0)
    whole = mixture.batch(2, 10)
    assert {sample.id for sample in whole if sample.task == "fresh"} == {f"fresh{at}" for at in range(14, 21)}
    assert mixture.batch(2, 10, range(4)) + mixture.batch(2, 10, range(4, 10)) == whole


def test_opening_samples_come_first_lesson_by_lesson_once_each_and_never_again(tmp_path):
    first, second, beside, then = (
        write_dataset(tmp_path / name, (Sample(id=f"{name}{number}", task=name) for number in range(12)))
        for name in "abcd"
    )
    mixture = Mixture(in_turn([[first], [], [second, beside]], by_size([then]), 0), 0)
    drawn = [sample for step in range(15) for sample in mixture.batch(step, 4)]
    assert sorted(one.id for one in drawn[:12]) == sorted(one.id for one in first)
    assert sorted(one.id for one in drawn[12:36]) == sorted(one.id for one in [*second, *beside])
    assert {one.task for one in drawn[12:16]} == {"b", "c"}
    assert Counter(one.id for one in drawn[36:]) == {one.id: 2 for one in then}
