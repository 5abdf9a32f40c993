"""Losses over the whole vocabulary, from hidden states, holding only a chunk of the logits at a time."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

LOGITS_AT_ONCE = 2**25


def _logits(hidden: Tensor, head: Tensor) -> Tensor:
    return F.linear(hidden, head.to(hidden.dtype)).float()


def _in_chunks(per_token: Callable[..., Tensor], vocabulary: int, *rows: Tensor) -> Tensor:
    size = max(1, LOGITS_AT_ONCE // vocabulary)
    if len(rows[0]) <= size:
        return per_token(*rows)
    chunks = zip(*(tensor.split(size) for tensor in rows), strict=True)
    return torch.cat([checkpoint(per_token, *chunk, use_reentrant=False) for chunk in chunks])


def token_log_probs(hidden: Tensor, head: Tensor, targets: Tensor) -> Tensor:
    """hidden [N, D]; head [V, D]; targets [N] -> log p(target) [N]."""

    def per_token(hidden: Tensor, targets: Tensor) -> Tensor:
        return -F.cross_entropy(_logits(hidden, head), targets, reduction="none")

    return _in_chunks(per_token, len(head), hidden, targets)


def reverse_kl(hidden: Tensor, head: Tensor, teacher_hidden: Tensor, teacher_head: Tensor) -> Tensor:
    """The exact KL(student || teacher) at each of N positions. No gradient reaches the teacher."""

    def per_token(hidden: Tensor, teacher_hidden: Tensor) -> Tensor:
        student = _logits(hidden, head).log_softmax(-1)
        with torch.no_grad():
            teacher = _logits(teacher_hidden, teacher_head).log_softmax(-1)
        return (student.exp() * (student - teacher)).sum(-1)

    return _in_chunks(per_token, len(head), hidden, teacher_hidden)
