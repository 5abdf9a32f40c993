"""Manifold-constrained hyper-connections (mHC): reading from and writing to several residual streams."""

import torch
from torch import Tensor

from vprim_kernels.norm import inverse_rms


def stream_logits(streams: Tensor, projection: Tensor, eps: float) -> Tensor:
    """streams [N, S, D]; projection [M, S * D] -> [M, N] in fp32.

    Tokens come last, so that the many small operations on these logits run over contiguous memory.
    """
    flat = streams.flatten(1)
    return projection.to(flat.dtype) @ flat.T * inverse_rms(flat, eps).T


def sinkhorn(logits: Tensor, rounds: int, eps: float) -> Tensor:
    """[S, S, N] -> N matrices whose rows and columns sum to about one."""
    matrix = logits.softmax(1) + eps
    for turn in range(2 * rounds - 1):
        matrix = matrix / (matrix.sum(turn % 2, keepdim=True) + eps)
    return matrix


def mix_streams(streams: Tensor, weights: Tensor) -> Tensor:
    """streams [N, S, D]; weights [R, S, N] -> R weighted sums of the streams, [N, R, D]."""
    return torch.bmm(weights.permute(2, 0, 1).to(streams.dtype, memory_format=torch.contiguous_format), streams)


def spread(streams: Tensor, update: Tensor, weights: Tensor) -> Tensor:
    """Adds update [N, D] to each of streams [N, S, D], times weights [S, N]."""
    weights = weights.T.to(streams.dtype, memory_format=torch.contiguous_format)
    return torch.addcmul(streams, weights.unsqueeze(2), update.unsqueeze(1))
