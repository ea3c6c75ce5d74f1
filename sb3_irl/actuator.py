"""The map between an environment's actions and the latent action in [-1, 1]."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

#: Wider bounds than this stand for "unbounded".
WIDEST = 1e30


def action_bounds(space: spaces.Space) -> tuple[np.ndarray, np.ndarray]:
    """The flat lower and upper bounds of a supported action space."""
    if isinstance(space, spaces.Discrete) and space.n == 2:
        return np.array([space.start], float), np.array([space.start + 1], float)
    if not isinstance(space, spaces.Box):
        raise ValueError(
            f"IRL supports Box and Discrete(2) action spaces; got {space}. "
            "Map a Box onto these actions with a gymnasium.ActionWrapper, or use PPO or DQN."
        )
    low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
    if not np.all(np.abs([low, high]) < WIDEST):
        raise ValueError(
            f"IRL needs finite action bounds, under {WIDEST:g} in size; got {space}. "
            "Set the Box's low and high to the actuator's real limits."
        )
    return low, high


def scale_actions(actions: Any, space: spaces.Space) -> np.ndarray:
    """Actions (..., *space.shape) as rows (-1, m) in [-1, 1]. A dimension of zero width gives 0."""
    low, high = action_bounds(space)
    centred = 2 * np.asarray(actions, float).reshape(-1, len(low)) - low - high
    return np.divide(centred, high - low, out=np.zeros_like(centred), where=high > low)


class Actuator(nn.Module):
    """Turns latent actions into the environment's. `Discrete(2)` takes its second action when the latent is positive."""

    middle: Tensor
    radius: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, space: spaces.Space) -> None:
        super().__init__()
        self.space, self.bounds = space, action_bounds(space)
        self.discrete = isinstance(space, spaces.Discrete)
        self.dtype = np.dtype(space.dtype)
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
        return action.reshape(-1, *self.space.shape or ())

    def latent(self, name: str, actions: Any) -> Tensor:
        """A user's actions (..., *space.shape) as latent rows (-1, m)."""
        values, shape = np.asarray(actions, float), self.space.shape or ()
        if values.shape[max(values.ndim - len(shape), 0) :] != shape and self.size > 1:
            raise ValueError(f"{name} must end in the action shape {shape}; got shape {values.shape}")
        latent = scale_actions(values, self.space)
        if not np.all(np.abs(latent) <= 1 + 1e-5):
            raise ValueError(f"{name} must be finite and lie inside {self.space}; got {actions!r}")
        return self.middle.new_tensor(latent.clip(-1, 1))

    def rest(self) -> Tensor:
        """The latent of the action nearest to zero, from which an episode starts."""
        return (
            torch.zeros(1) if self.discrete else self.middle.new_tensor(scale_actions(np.clip(0, *self.bounds), self.space)[0])
        )

    def reach(self, max_rate: Any, dt: float) -> Tensor | None:
        """The farthest latent move in `dt` seconds, less a margin that keeps rounding from breaking the limit."""
        if max_rate is None:
            return None
        if self.dtype.kind != "f":
            raise ValueError(f"max_rate={max_rate!r} needs continuous actions, and {self.space} has none. Leave it out.")
        try:
            rate = np.asarray(max_rate, float)
            rate = rate if rate.shape == (self.size,) else np.broadcast_to(rate, self.space.shape or ()).ravel()
        except (TypeError, ValueError):
            rate = np.array(np.nan)
        if not np.all(rate > 0) or isinstance(max_rate, bool):
            raise ValueError(f"max_rate must be a positive number, or one for each of {self.size} actions; got {max_rate!r}")
        low, high = self.bounds
        moves = high > low
        rounding = 4 * max(np.finfo(self.dtype).eps, np.finfo(np.float32).eps) * np.maximum(abs(low), abs(high)).astype(float)
        if np.any(moves & (rate * dt < 2 * rounding)):
            raise ValueError(
                f"max_rate={max_rate!r} allows less in one step of {dt:g} s than float32 resolves in {self.space}. "
                "Raise it, or centre the action's bounds on zero."
            )
        reach = np.divide(rate * dt - rounding, (high - low) / 2, out=np.zeros(self.size), where=moves)
        return self.middle.new_tensor(np.minimum(reach, 2))
