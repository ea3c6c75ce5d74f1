"""Dealings with `VecNormalize`: carrying its statistics into a controller, and shielding them from bad data."""

from collections.abc import Callable
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor

#: For each normalised key ("" for a plain observation): its mean, its deviation and the clip.
Stats = dict[str, tuple[Any, Any, float]]


def _observation_moments(wrapper: VecNormalize) -> dict[str, Any]:
    if not wrapper.norm_obs:
        return {}
    return wrapper.obs_rms if isinstance(wrapper.obs_rms, dict) else {"": wrapper.obs_rms}


def require_outermost(wrapper: VecNormalize | None, space: spaces.Space) -> None:
    """Off-policy algorithms store `VecNormalize`'s raw observations, which skip any wrapper outside it."""
    if wrapper is not None and get_obs_shape(wrapper.observation_space) != get_obs_shape(space):
        raise ValueError(
            f"A wrapper outside VecNormalize changes its observations from {wrapper.observation_space} to {space}. "
            "Put VecNormalize outermost, or drop it: IRL standardises observations and rewards itself."
        )


def observation_stats(wrapper: VecNormalize) -> Stats:
    return {
        key: (moments.mean.tolist(), ((moments.var + wrapper.epsilon) ** 0.5).tolist(), float(wrapper.clip_obs))
        for key, moments in _observation_moments(wrapper).items()
    }


class Normalizer:
    """Does to a batch of raw observations what `VecNormalize` did in training."""

    def __init__(self, stats: Stats) -> None:
        self.stats = {key: (torch.tensor(mean), torch.tensor(std), clip) for key, (mean, std, clip) in stats.items()}

    def __call__(self, observation: Any, key: str = "") -> Tensor | dict[str, Any]:
        if isinstance(observation, dict):
            return {key: self(part, key) for key, part in observation.items()}
        if key not in self.stats:
            return observation
        mean, std, clip = self.stats[key]
        return ((observation - mean) / std).clamp(-clip, clip)


def checkpoint(wrapper: VecNormalize | None) -> Callable[[], None]:
    """A function that returns `wrapper`'s statistics to their present values. Their updates replace arrays."""
    moments = [] if wrapper is None else [wrapper.ret_rms, *_observation_moments(wrapper).values()]
    saved = [dict(vars(each)) for each in moments]

    def restore() -> None:
        for each, values in zip(moments, saved, strict=True):
            vars(each).update(values)

    return restore
