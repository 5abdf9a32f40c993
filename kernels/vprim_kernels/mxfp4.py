"""MXFP4: E2M1 values that share a power-of-two scale in blocks of 32 along the last dimension.

The scale is rounded up, as DeepSeek does, so no value is clipped.
"""

import torch
from torch import Tensor

BLOCK = 32
_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_SIGN = 8
_EXPONENT_BIAS = 127


def _quantize(x: Tensor) -> tuple[Tensor, Tensor]:
    """[..., D] -> E2M1 values [..., D / 32, 32] and their scales' exponents [..., D / 32, 1]."""
    blocks = x.float().unflatten(-1, (-1, BLOCK))
    fraction, exponent = torch.frexp(blocks.abs().amax(-1, keepdim=True) / _MAGNITUDES[-1])
    exponent = (exponent - (fraction == 0.5).int()).clamp(1 - _EXPONENT_BIAS, _EXPONENT_BIAS)
    scaled = blocks * torch.exp2(-exponent.float())
    # Neighbouring values lie 0.5 apart below 2, 1 apart below 4 and 2 apart above; ties go to the even one.
    spacing = torch.exp2(scaled.abs().mul_(0.5).floor_().clamp_(max=2).sub_(1))
    return scaled.div_(spacing).round_().mul_(spacing), exponent


def simulate(x: Tensor) -> Tensor:
    """The values that `unpack(*pack(x))` gives. Gradients pass straight through."""
    values, exponent = _quantize(x.detach())
    rounded = values.mul_(torch.exp2(exponent.float())).flatten(-2).to(x.dtype)
    return rounded + (x - x.detach()) if x.requires_grad else rounded


def pack(x: Tensor) -> tuple[Tensor, Tensor]:
    """[..., D] -> bytes of two codes each, the first in the low half [..., D / 2], and E8M0 scales [..., D / 32]."""
    values, exponent = _quantize(x)
    codes = torch.bucketize(values.abs(), torch.tensor(_MAGNITUDES, device=x.device)) + _SIGN * values.signbit()
    codes = codes.flatten(-2).to(torch.uint8)
    return codes[..., 0::2] | codes[..., 1::2] << 4, (exponent.squeeze(-1) + _EXPONENT_BIAS).to(torch.uint8)


def unpack(packed: Tensor, scales: Tensor) -> Tensor:
    magnitudes = torch.tensor(_MAGNITUDES, device=packed.device)
    codes = torch.stack([packed & 15, packed >> 4], dim=-1).flatten(-2).long()
    values = torch.cat([magnitudes, -magnitudes])[codes].unflatten(-1, (-1, BLOCK))
    return (values * torch.exp2(scales.float() - _EXPONENT_BIAS).unsqueeze(-1)).flatten(-2)
