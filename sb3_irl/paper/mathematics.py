"""The exact generator, the objectives that use it, and the regularisers."""

from collections.abc import Callable

import torch
from torch import Tensor

from sb3_irl.core.actor import Increment
from sb3_irl.core.sde import surprise

PROBE = 1e-2


def generator(function: Callable[[Tensor], Tensor], point: Tensor, drift: Tensor, diffusion: Tensor) -> Tensor:
    """AQ = F·∇Q + ½ tr(GGᵀ∇²Q), exactly (eq. 24, 65).

    The trace is Σⱼ Gⱼ·(∇²Q Gⱼ) over G's columns: one batched Hessian-vector product, and no Hessian.
    The result is differentiable in F and G, and never in the point or in Q's weights.

    :param function: Q, row by row, from (B, k) to (B,)
    :param point: y, (B, k)
    :param drift: F, (B, k)
    :param diffusion: G, (B, k, j)
    :return: (B,)
    """
    columns = diffusion.permute(2, 0, 1)
    with torch.enable_grad():
        copies = point.detach().repeat(len(columns), 1).requires_grad_()
        (slope,) = torch.autograd.grad(function(copies).sum(), copies, create_graph=True)
        # The second summand keeps a Q that is linear, and so has a constant slope, in the graph.
        (bend,) = torch.autograd.grad((slope * columns.detach().flatten(0, 1) + 0 * copies).sum(), copies)
    # v·Hv/2 has the gradient Hv, so this has both its value and its gradient with Hv held fixed.
    curvature = ((columns - 0.5 * columns.detach()) * bend.view(columns.shape)).sum((0, 2))
    return (drift * slope[: len(point)].detach()).sum(1) + curvature


def kolmogorov_residual(
    value: Callable[[Tensor], Tensor], point: Tensor, drift: Tensor, diffusion: Tensor, reward_rate: Tensor, rho: float
) -> Tensor:
    """δ = r − ρQ + AQ (eq. 36-38), with the exact generator and ρ = −ln γ for a unit of time. (B,)."""
    return reward_rate - rho * value(point) + generator(value, point, drift, diffusion)


def generator_loss(value: Callable[[Tensor], Tensor], action: Tensor, drift: Tensor, sigma: Tensor, cost: Tensor) -> Tensor:
    """c − μ·∂Q/∂a − ½ tr(σσᵀ ∂²Q/∂a²) (eq. 67), which only the cost rate c keeps bounded. (B,)."""
    return cost - generator(value, action, drift, sigma)


def score_loss(increment: Increment, latent: Tensor, advantage: Tensor) -> Tensor:
    """−ln π(a'|s, a)·advantage (eq. 62, with its ln det σ and with a' in the weight), for a fixed draw. (B,)."""
    return surprise(latent - increment.centre, increment.diffusion, increment.time) * advantage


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
