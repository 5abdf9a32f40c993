"""The parts of DeepSeek-V4's attention: shared keys and values with a sink, the compressor and the indexer."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# Longer than this, holding all the scores costs more than PyTorch's tiled kernel loses in bf16.
_SHORT_SEQUENCE = 1024


class _SinkAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, bias: Tensor, sinks: Tensor) -> Tensor:
        batch, tokens, heads, width = queries.shape
        rows = queries.reshape(batch, tokens * heads, width)
        scores = torch.bmm(rows, (keys * width**-0.5).mT)
        by_head = scores.view(batch, tokens, heads, -1).add_(bias.unsqueeze(2))
        by_head[..., 0] = sinks
        weights = scores.softmax(-1)
        ctx.save_for_backward(rows, keys, weights)
        return torch.bmm(weights, keys).view_as(queries)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, Tensor]:
        rows, keys, weights = ctx.saved_tensors
        heads, scale = grad.shape[2], grad.shape[3] ** -0.5
        grad_rows = grad.reshape(rows.shape)
        grad_scores = torch._softmax_backward_data(torch.bmm(grad_rows, keys.mT), weights, -1, weights.dtype)
        grad_keys = torch.bmm(weights.mT, grad_rows).add_(torch.bmm(grad_scores.mT, rows), alpha=scale)
        grad_sinks = grad_scores[..., 0].reshape(-1, heads).float().sum(0)
        return torch.bmm(grad_scores, keys * scale).view_as(grad), grad_keys, None, grad_sinks


def sink_attention(queries: Tensor, keys: Tensor, bias: Tensor, sinks: Tensor) -> Tensor:
    """One softmax over `keys`, which are also the values and are shared by all heads.

    queries [B, T, H, D]; keys [B, K, D]; bias [B, T, K] of 0 or -inf; sinks [H].
    Key 0 must be zero: it stands for the sink, which takes weight and adds nothing.
    """
    return _SinkAttention.apply(queries, keys, bias, sinks)


def full_attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Every token sees every other. All are [B, H, T, D]."""
    if queries.is_cpu and queries.dtype == torch.bfloat16 and queries.shape[2] <= _SHORT_SEQUENCE:
        return (queries * queries.shape[-1] ** -0.5 @ keys.mT).softmax(-1) @ values
    return F.scaled_dot_product_attention(queries, keys, values)


def compress(values: Tensor, gates: Tensor, slot_bias: Tensor, overlap: bool) -> Tensor:
    """Pools each finished group of tokens into one entry, with a softmax for each channel.

    values and gates [B, T, C]; slot_bias [group size, C] -> [B, T // group size, C].
    With `overlap`, an entry pools the first half of the previous group's channels with the second half of its own
    group's, and is half as wide.
    """
    batch, tokens, channels = values.shape
    size = len(slot_bias)
    shape = (batch, tokens // size, size, channels)
    values = values[:, : tokens // size * size].reshape(shape).to(slot_bias.dtype)
    gates = gates[:, : tokens // size * size].reshape(shape) + slot_bias
    if overlap:
        values, gates = _with_previous_group(values, 0.0), _with_previous_group(gates, -torch.inf)
    return (gates.softmax(2) * values).sum(2)


def _with_previous_group(groups: Tensor, before_first: float) -> Tensor:
    for_next, for_own = groups.chunk(2, dim=-1)
    return torch.cat([F.pad(for_next, (0, 0, 0, 0, 1, 0), value=before_first)[:, :-1], for_own], dim=2)


def select_entries(queries: Tensor, keys: Tensor, head_weights: Tensor, visible: Tensor, top_k: int) -> Tensor:
    """The lightning indexer: which of its visible entries each token attends to.

    queries [B, T, H, D]; keys [B, J, D]; head_weights [B, T, H]; visible [B, T, J] -> [B, T, J].
    The published constant factors are left out, because they change no ranking.
    """
    matches = torch.einsum("bthd,bjd->bthj", queries.float(), keys.float()).relu_()
    scores = torch.einsum("bthj,bth->btj", matches, head_weights.float()).masked_fill_(~visible, -torch.inf)
    best = scores.topk(min(top_k, scores.shape[-1]), sorted=False).indices
    return torch.zeros_like(visible).scatter_(-1, best, True) & visible
