"""Itô diffusions dy = F dt + G dB: their noise and their likelihood."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor

HALF_LOG_TAU = 0.5 * math.log(math.tau)


class Diffusion(NamedTuple):
    """A batch of matrices G = diag(exp(log_scale))·mixing.

    :param log_scale: (B, k)
    :param mixing: unit lower triangular (B, k, k), which spans every covariance; None for diagonal
    """

    log_scale: Tensor
    mixing: Tensor | None = None

    @staticmethod
    def n_outputs(size: int, full: bool) -> int:
        return size + full * size * size

    @classmethod
    def from_outputs(cls, outputs: Tensor, size: int, low: float, high: float) -> Self:
        """Read `n_outputs` network outputs, keeping each log scale between `low` and `high`."""
        if outputs.shape[1] == size:
            return cls(outputs.sigmoid() * (high - low) + low)
        below = outputs[:, size:].tanh().unflatten(1, (size, size)).tril(-1)
        diagonal = cls.from_outputs(outputs[:, :size], size, low, high)
        return cls(diagonal.log_scale, below + torch.eye(size, device=outputs.device))

    def apply(self, noise: Tensor) -> Tensor:
        """G·noise."""
        mixed = noise if self.mixing is None else (self.mixing * noise[:, None]).sum(2)
        return self.log_scale.exp() * mixed

    def whiten(self, change: Tensor) -> Tensor:
        """G⁻¹·change."""
        scaled = change / self.log_scale.exp()
        if self.mixing is None:
            return scaled
        return torch.linalg.solve_triangular(self.mixing, scaled[..., None], upper=False, unitriangular=True)[..., 0]

    def matrix(self) -> Tensor:
        scale = self.log_scale.exp()
        return scale.diag_embed() if self.mixing is None else scale[..., None] * self.mixing


def surprise(change: Tensor, diffusion: Diffusion, h: float) -> Tensor:
    """|G⁻¹·change|²/(2h) + ln det G: minus the log density of G·ΔB over a time h, less a constant. (B,)."""
    return torch.add(diffusion.log_scale, diffusion.whiten(change).square(), alpha=0.5 / h).sum(1)
