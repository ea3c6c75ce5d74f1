"""The shifts and scales that free the networks from the task's units. No one number can own them."""

import torch
from torch import Tensor, nn

#: This share of a sample at either end, and that of a few distinct rows more, is pulled in to the rest.
TAIL, FEW = 0.01, 3
#: A scale is at least this share of the range that is left, so that a value seen now and then stays within reach.
RANGE_SHARE = 0.2
#: A scale this many times its new measure came from a glitch in a column that had been constant.
STALE = 1_000


def usual_range(sample: Tensor, population: int) -> tuple[Tensor, Tensor]:
    """Each column's lowest and highest value but for its tails. `sample`, (B, size), was drawn from `population` rows."""
    rank = 1 + int(len(sample) * min(TAIL + FEW / population, 0.25))
    return sample.topk(rank, 0, largest=False).values[-1], sample.topk(rank, 0).values[-1]


def measure(sample: Tensor, population: int, centre: bool = True) -> tuple[Tensor, Tensor]:
    """Each column's mean and spread, or without `centre` zero and its root mean square, with the tails pulled in.

    No absolute epsilon appears, so every scale is treated alike.
    """
    sample = sample.detach().cpu().double()
    low, high = usual_range(sample, population)
    usual = sample.clamp(low, high)
    if not centre:
        return torch.zeros_like(low), usual.square().mean(0).sqrt()
    # A column that seldom moves, such as a contact flag or a set point, is scaled by how far it moves when it does.
    distance = (sample - low).abs()
    extent = torch.where(high > low, high - low, distance.where(distance > 0, torch.nan).nanmedian(0).values.nan_to_num())
    return torch.where(high > low, usual.mean(0), low), usual.std(0, correction=0).maximum(RANGE_SHARE * extent)


class Moments(nn.Module):
    """A shift and a scale for each column. A column that has never varied has gain 0."""

    count: Tensor
    shift: Tensor
    scale: Tensor
    gain: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))
        self.register_buffer("gain", torch.ones(size))

    def update(self, shift: Tensor, scale: Tensor, rate: float, whole: bool = True) -> None:
        """Move toward new measures. The first are taken as they are, and a scale that has leapt is followed at once.

        :param whole: whether the measures stand for all experience, without which a scale may only leap up
        """
        shift, scale, rate = shift.float().to(self.shift), scale.float().to(self.scale), rate if self.count else 1.0
        self.count.add_(1)
        self.shift.lerp_(shift, rate)
        stale = (self.scale > STALE * scale) & (scale > 0) & whole
        self.scale.copy_(torch.where(stale, scale, self.scale.lerp(scale, rate).maximum(scale / 2)))
        varies = self.scale > self.shift.abs() * 1e-9 + torch.finfo().tiny
        self.gain.copy_(torch.where(varies, self.scale.reciprocal(), 0.0))
