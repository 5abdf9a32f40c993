from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tiny import mixed_samples, tiny_bundle
from vprim.data import dataset
from vprim.data.dataset import write_dataset
from vprim.data.sample import Sample
from vprim.errors import VprimError
from vprim.progress import SILENT, Progress
from vprim.training import loop
from vprim.training.config import TrainSettings
from vprim.training.mixture import Mixture, by_size
from vprim.training.muon import orthogonalize
from vprim.training.supervised import train_supervised


@pytest.fixture
def shares(tmp_path):
    return by_size([write_dataset(tmp_path / "data", mixed_samples())])


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_the_loss_falls(shares, optimizer):
    settings = TrainSettings(steps=25, batch_size=4, learning_rate=0.02, optimizer=optimizer)
    curve = train_supervised(tiny_bundle(), shares, settings, SILENT)
    assert curve[-1]["loss"] < curve[0]["loss"] / 2


def test_interrupted_and_resumed_equals_uninterrupted(shares, tmp_path, monkeypatch):
    class Interrupt(Progress):
        def advance(self, done, total):
            if done == 5:
                raise KeyboardInterrupt

    class Steps(Progress):
        seen = ()

        def advance(self, done, total):
            self.seen += (done,)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    settings, checkpoint = TrainSettings(steps=7, batch_size=4), tmp_path / "checkpoint.pt"
    whole, resumed, steps = tiny_bundle(), tiny_bundle(), Steps()
    curve = train_supervised(whole, shares, settings, SILENT)
    with pytest.raises(KeyboardInterrupt):
        train_supervised(tiny_bundle(), shares, settings, Interrupt(), checkpoint)
    assert train_supervised(resumed, shares, settings, steps, checkpoint) == curve
    assert steps.seen == (5, 6, 7)
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), atol=0, rtol=0)


def test_a_gradient_that_is_not_finite_stops_training(shares):
    bundle = tiny_bundle()
    bundle.model.head.data[0, 0] = torch.nan
    with pytest.raises(VprimError, match="not finite at step 1"):
        train_supervised(bundle, shares, TrainSettings(steps=2, batch_size=2), SILENT)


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
