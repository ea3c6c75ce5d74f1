"""Running statistics that free the networks from the task's units."""

import torch
from torch import Tensor, nn

#: The statistics follow the replay buffer with a memory of at most this many batches.
MEMORY = 1_000


class Moments(nn.Module):
    """Each column's mean and spread, or without `centre` its root mean square, estimated from batches.

    No absolute epsilon appears, so every scale is treated alike. A column that has never varied has gain 0.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    shift: Tensor
    scale: Tensor
    gain: Tensor

    def __init__(self, size: int, centre: bool) -> None:
        super().__init__()
        self.centre = centre
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))
        self.register_buffer("gain", torch.ones(size))

    def update(self, batch: Tensor, population: int) -> None:
        """Take in `batch`, (B, size), which was drawn from `population` rows."""
        batch = batch.detach().double()
        rate = max(2 / (float(self.count) + 2), 1 / MEMORY)
        self.count.add_(1)
        if self.centre:
            batch = batch - self.mean.lerp_(batch.mean(0), rate)
        squares = batch.square()
        # One row bounds the population's variance from below, so a rare event rescales at once.
        self.variance.lerp_(squares.mean(0), rate).clamp_(min=squares.amax(0) / population)
        self.shift.copy_(self.mean)
        self.scale.copy_(self.variance.sqrt())
        varies = self.scale > self.shift.abs() * 1e-9 + torch.finfo().tiny
        self.gain.copy_(torch.where(varies, self.scale.reciprocal(), 0.0))
