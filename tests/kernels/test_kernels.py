import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_mx

from vprim_kernels import losses, mxfp4
from vprim_kernels.attention import full_attention, sink_attention
from vprim_kernels.hyper import sinkhorn
from vprim_kernels.norm import inverse_rms, rms_norm


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_same_with_gradients(ours, naive, *inputs):
    inputs = [tensor.requires_grad_() for tensor in inputs]
    results = [function(*inputs) for function in (ours, naive)]
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)
    upstream = torch.randn_like(results[0])
    torch.testing.assert_close(*(torch.autograd.grad(r, inputs, upstream) for r in results), atol=1e-5, rtol=1e-4)


def test_norms():
    x = torch.randn(5, 3, 16)
    assert_same_with_gradients(lambda x: rms_norm(x, 1e-6), lambda x: torch.rms_norm(x, (16,), eps=1e-6), x)
    assert_same_with_gradients(lambda x: inverse_rms(x, 0.1), lambda x: (x.square().mean(-1, True) + 0.1).rsqrt(), x)


def test_the_sink_adds_to_the_denominator_only():
    hidden = torch.rand(2, 5, 7) < 0.3

    def naive(queries, keys, sinks):
        weights = (torch.einsum("bthd,bkd->bthk", queries, keys) / 8**0.5).exp() * ~hidden.unsqueeze(2)
        return torch.einsum("bthk,bkd->bthd", weights, keys) / (weights.sum(-1) + sinks.exp()).unsqueeze(-1)

    def ours(queries, keys, sinks):
        bias = torch.cat([torch.zeros(2, 5, 1), torch.where(hidden, -torch.inf, 0)], dim=-1)
        return sink_attention(queries, torch.cat([torch.zeros(2, 1, 8), keys], dim=1), bias, sinks)

    assert_same_with_gradients(ours, naive, torch.randn(2, 5, 3, 8), torch.randn(2, 7, 8), torch.randn(3))


def test_full_attention_in_bf16_is_that_of_fp32():
    inputs = torch.randn(3, 2, 2, 9, 8).bfloat16()
    torch.testing.assert_close(full_attention(*inputs).float(), full_attention(*inputs.float()), atol=0.03, rtol=0)


def test_sinkhorn_makes_rows_and_columns_sum_to_one():
    matrices = sinkhorn(torch.randn(4, 4, 50), 20, 1e-6)
    for axis in (0, 1):
        torch.testing.assert_close(matrices.sum(axis), torch.ones(4, 50), atol=1e-3, rtol=0)


@pytest.mark.parametrize("at_once", [2**25, 40])
def test_losses_whole_and_in_chunks(at_once, monkeypatch):
    monkeypatch.setattr(losses, "LOGITS_AT_ONCE", at_once)
    targets, teacher, teacher_head = torch.randint(13, (10,)), torch.randn(10, 6), torch.randn(13, 6)
    assert_same_with_gradients(
        lambda hidden, head: losses.token_log_probs(hidden, head, targets),
        lambda hidden, head: (hidden @ head.T).log_softmax(-1)[range(10), targets],
        torch.randn(10, 4),
        torch.randn(13, 4),
    )

    def naive_kl(hidden, head):
        student = torch.distributions.Categorical(logits=hidden @ head.T)
        return torch.distributions.kl_divergence(
            student, torch.distributions.Categorical(logits=teacher @ teacher_head.T)
        )

    assert_same_with_gradients(
        lambda hidden, head: losses.reverse_kl(hidden, head, teacher, teacher_head),
        naive_kl,
        torch.randn(10, 4),
        torch.randn(13, 4),
    )


def test_mxfp4_rounds_ties_to_even_and_never_clips():
    x = torch.zeros(2, 32)
    x[0, :9] = torch.tensor([6, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, -2.9])
    x[1, :2] = torch.tensor([6.5, 1.4])
    rounded = mxfp4.simulate(x)
    assert rounded[0, :9].tolist() == [6, 0, 1, 1, 2, 2, 4, 4, -3]
    assert rounded[1, :2].tolist() == [6, 1]


@given(seed=st.integers(0, 2**31), exponent=st.integers(-20, 20))
def test_mxfp4_is_torchaos_byte_for_byte(seed, exponent):
    x = torch.randn(3, 64, generator=torch.Generator().manual_seed(seed)) * 2.0**exponent
    scales, codes = to_mx(x, torch.float4_e2m1fn_x2, 32, ScaleCalculationMode.RCEIL)
    packed, our_scales = mxfp4.pack(x)
    assert torch.equal(packed, codes.view(torch.uint8))
    assert torch.equal(our_scales, scales.view(torch.uint8))
    assert torch.equal(mxfp4.unpack(packed, our_scales), mxfp4.simulate(x))
    assert torch.equal(mxfp4.simulate(mxfp4.simulate(x)), mxfp4.simulate(x))


def test_mxfp4_passes_gradients_straight_through():
    x, upstream = torch.randn(2, 32, requires_grad=True), torch.randn(2, 32)
    rounded = mxfp4.simulate(x)
    assert torch.equal(rounded, mxfp4.simulate(x.detach()))
    assert torch.equal(torch.autograd.grad(rounded, x, upstream)[0], upstream)
