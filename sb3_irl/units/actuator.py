"""The map between an environment's actions and the latent action in [-1, 1]."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sb3_irl.config.checks import Rate

#: A measured action may pass a bound by this share of half the range. Further out, it must be in other units.
OVERSHOOT = 0.5


@dataclass(frozen=True)
class Actions:
    """The actions that a plant takes, with flat bounds. If `discrete`, it takes the two bounds and nothing between."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    shape: tuple[int, ...]
    dtype: str
    discrete: bool = False

    def scale(self, actions: Any) -> np.ndarray:
        """Actions (..., *shape) as rows (-1, m) in [-1, 1]. A dimension of zero width gives 0."""
        low, high = np.array([self.low, self.high])
        centred = 2 * np.asarray(actions, float).reshape(-1, len(low)) - low - high
        return np.divide(centred, high - low, out=np.zeros_like(centred), where=high > low)

    def rest(self) -> np.ndarray:
        """The action nearest to zero, from which an episode starts."""
        return np.array(self.low) if self.discrete else np.clip(0, self.low, self.high)


class Actuator(nn.Module):
    """Turns latent actions into the environment's. `Discrete(2)` takes its second action when the latent is positive."""

    middle: Tensor
    radius: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, actions: Actions) -> None:
        super().__init__()
        self.actions, self.bounds = actions, np.array([actions.low, actions.high])
        self.discrete, self.dtype = actions.discrete, np.dtype(actions.dtype)
        low, high = self.bounds
        self.size = len(low)
        # Rounded inwards, so that a float32 action lies inside float64 bounds.
        low32, high32 = low.astype(np.float32), high.astype(np.float32)
        low32 = np.where(low32 < low, np.nextafter(low32, np.float32(np.inf)), low32)
        high32 = np.where(high32 > high, np.nextafter(high32, np.float32(-np.inf)), high32)
        for name, value in {"middle": (low + high) / 2, "radius": (high - low) / 2, "low": low32, "high": high32}.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32), persistent=False)

    def forward(self, latent: Tensor) -> Tensor:
        """(B, m) in the environment's units, in float32."""
        if self.discrete:
            return self.low + (latent > 0)
        if self.dtype.kind != "f":
            return torch.addcmul(self.middle, self.radius, latent).round()
        return torch.addcmul(self.middle, self.radius, latent).clamp(self.low, self.high)

    def command(self, latent: Tensor) -> np.ndarray:
        """A batch of actions with the space's own shape and dtype."""
        action = self.forward(latent).numpy(force=True)
        if self.dtype != np.float32:
            action = action.clip(*self.bounds).astype(self.dtype)
        return action.reshape(-1, *self.actions.shape)

    def latent(self, name: str, actions: Any) -> Tensor:
        """A user's actions (..., *shape) as latent rows (-1, m)."""
        values, shape = np.asarray(actions, float), self.actions.shape
        if values.shape[max(values.ndim - len(shape), 0) :] != shape and self.size > 1:
            raise ValueError(f"{name} must end in the action shape {shape}; got shape {values.shape}")
        latent = self.actions.scale(values)
        if not np.all(np.abs(latent) <= 1 + 1e-5):
            raise ValueError(f"{name} must be finite and lie from {self.actions.low} to {self.actions.high}; got {actions!r}")
        return self.middle.new_tensor(latent.clip(-1, 1))

    def applied(self, name: str, actions: Any, n_rows: int) -> Tensor:
        """Where an actuator really is, as latent rows (n_rows, m). A measurement a little past a bound is at the bound."""
        with suppress(TypeError, ValueError):
            latent = self.actions.scale(actions)
            if len(latent) in (1, n_rows) and np.all(np.abs(latent) <= 1 + OVERSHOOT):
                return self.middle.new_tensor(latent.clip(-1, 1)).expand(n_rows, -1)
        raise ValueError(
            f"{name} must be an action of shape {self.actions.shape}, finite and from {self.actions.low} to "
            f"{self.actions.high}; got {actions!r}"
        )

    def inverse(self, actions: Tensor) -> Tensor:
        """The latents of (B, m) in the environment's units, as a graph takes them: NaN stays, and the rest is clipped."""
        latent = ((actions - self.middle) / self.radius.clamp(min=torch.finfo().tiny)).clamp(-1, 1)
        return torch.where(actions.abs() <= torch.finfo().max, latent, torch.nan)

    def rest(self) -> Tensor:
        """The latent from which an episode starts. Between two discrete actions it leans to neither."""
        return self.middle.new_tensor([0.0] if self.discrete else self.actions.scale(self.actions.rest())[0])

    def reach(self, max_rate: Rate | None, dt: float) -> Tensor | None:
        """The farthest latent move in `dt` seconds, less a margin that keeps rounding from breaking the limit."""
        if max_rate is None:
            return None
        if self.dtype.kind != "f":
            raise ValueError(f"max_rate={max_rate!r} needs continuous actions, and this plant's are not. Leave it out.")
        rate = np.asarray(max_rate)
        try:
            rate = rate if rate.shape == (self.size,) else np.broadcast_to(rate, self.actions.shape).ravel()
        except ValueError:
            raise ValueError(
                f"max_rate must be one number, or one for each of {self.size} actions; got {rate.tolist()}"
            ) from None
        low, high = self.bounds
        moves = high > low
        rounding = 4 * max(np.finfo(self.dtype).eps, np.finfo(np.float32).eps) * np.maximum(abs(low), abs(high)).astype(float)
        if np.any(moves & (rate * dt < 2 * rounding)):
            raise ValueError(
                f"max_rate={max_rate!r} allows less in one step of {dt:g} s than float32 resolves "
                f"at {abs(self.bounds).max():g}. Raise it, or centre the action's bounds on zero."
            )
        reach = np.divide(rate * dt - rounding, (high - low) / 2, out=np.zeros(self.size), where=moves)
        return self.middle.new_tensor(np.minimum(reach, 2))
