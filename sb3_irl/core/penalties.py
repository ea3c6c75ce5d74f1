"""The paper's regularisers."""

from collections.abc import Callable

import torch
from torch import Tensor

PROBE = 1e-2


def lipschitz_penalty(
    coefficients: Callable[[Tensor], tuple[Tensor, Tensor]], point: Tensor, direction: Tensor, bound: float
) -> Tensor:
    """(‖∂drift‖ + ‖∂diffusion‖ − D)⁺ (eq. 8, 9). (B,).

    ∂ is the Jacobian J in the input. Its Frobenius norm is estimated by |Jv|, a central difference along
    `direction` v, because E|Jv|² = ‖J‖² for standard normal v.
    """
    pairs = coefficients(torch.cat([point + PROBE * direction, point - PROBE * direction]))
    drift, diffusion = (torch.sub(*pair.flatten(1).chunk(2)).norm(dim=1) / (2 * PROBE) for pair in pairs)
    return (drift + diffusion - bound).relu()


def range_penalty(unclipped: Tensor) -> Tensor:
    """|(a' − 1)⁺|² + |(−1 − a')⁺|² (the action's part of eq. 68). (B,)."""
    return (unclipped.abs() - 1).relu().square().sum(1)
