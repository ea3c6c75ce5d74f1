"""Dealings with `VecNormalize`, whose statistics are part of what the networks have learned."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize

from sb3_irl.deploy.step import Stats


def _observation_moments(wrapper: VecNormalize | None) -> dict[str, RunningMeanStd]:
    if wrapper is None or not wrapper.norm_obs:
        return {}
    return wrapper.obs_rms if isinstance(wrapper.obs_rms, dict) else {"": wrapper.obs_rms}


def require_outermost(wrapper: VecNormalize | None, space: spaces.Space) -> None:
    """Off-policy algorithms store `VecNormalize`'s raw observations, which skip any wrapper outside it."""
    if wrapper is not None and get_obs_shape(wrapper.observation_space) != get_obs_shape(space):
        raise ValueError(
            f"A wrapper outside VecNormalize changes its observations from {wrapper.observation_space} to {space}. "
            "Put VecNormalize outermost, or drop it: IRL standardises observations and rewards itself."
        )


def require_raw(name: str, wrapper: VecNormalize | None) -> None:
    if _observation_moments(wrapper):
        raise ValueError(
            f"{name} needs observations in the plant's own units. Remove VecNormalize, or pass it norm_obs=False: "
            "IRL standardises them itself."
        )


def observation_stats(wrapper: VecNormalize | None) -> Stats:
    return {
        key: (moments.mean.tolist(), ((moments.var + wrapper.epsilon) ** 0.5).tolist(), float(wrapper.clip_obs))
        for key, moments in _observation_moments(wrapper).items()
        if wrapper
    }


def require_alike(trained: Any, wrapper: VecNormalize | None) -> None:
    """Refuse to show trained networks raw observations in place of normalised ones, or the reverse.

    :param trained: whether, or under which keys, observations were normalised in training
    """
    present = _observation_moments(wrapper)
    if trained and not (present.keys() == trained.keys() if isinstance(trained, dict) else present):
        raise ValueError(
            "This model was trained on observations from VecNormalize, and this environment does not normalise them alike. "
            "Wrap it as in training. To act on raw observations, load without an environment and use model.controller()."
        )
    if present and not trained:
        raise ValueError("This model was trained on raw observations. Remove VecNormalize, or pass it norm_obs=False.")


def hand_over(stats: Stats, count: int, wrapper: VecNormalize | None) -> None:
    """Give the statistics of training to a wrapper that has seen next to nothing."""
    for key, moments in _observation_moments(wrapper).items():
        if wrapper and key in stats and moments.count < count / 10:
            mean, std, _ = stats[key]
            moments.mean, moments.var = np.array(mean), np.maximum(np.square(std) - wrapper.epsilon, 0)
            moments.count = count
