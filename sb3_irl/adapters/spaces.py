"""Gymnasium's spaces and Stable-Baselines3's extractors, in the package's own terms."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor, NatureCNN
from torch import nn

from sb3_irl.deploy.layers import Branches
from sb3_irl.units.actuator import Actions
from sb3_irl.units.sensor import Field

#: Wider bounds than this stand for "unbounded".
WIDEST = 1e30


def actions_of(space: spaces.Space) -> Actions:
    if isinstance(space, spaces.Discrete) and space.n == 2:
        return Actions((float(space.start),), (float(space.start + 1),), (), str(space.dtype), discrete=True)
    if not isinstance(space, spaces.Box):
        raise ValueError(
            f"IRL supports Box and Discrete(2) action spaces; got {space}. "
            "Map a Box onto these actions with a gymnasium.ActionWrapper, or use PPO or DQN."
        )
    bounds = np.array([space.low.ravel(), space.high.ravel()], float)
    if not np.all(np.abs(bounds) < WIDEST):
        raise ValueError(
            f"IRL needs finite action bounds, under {WIDEST:g} in size; got {space}. "
            "Set the Box's low and high to the actuator's real limits."
        )
    low, high = map(tuple, bounds.tolist())
    return Actions(low, high, tuple(space.shape), str(space.dtype))


def scale_actions(actions: Any, space: spaces.Space) -> np.ndarray:
    """Actions (..., *space.shape) as rows (-1, m) in [-1, 1]. A dimension of zero width gives 0."""
    return actions_of(space).scale(actions)


def fields_of(space: spaces.Space) -> tuple[Field, ...]:
    parts = space.items() if isinstance(space, spaces.Dict) else [(None, space)]
    return tuple(_field(key, part) for key, part in parts)


def _field(key: str | None, space: spaces.Space) -> Field:
    if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        raise ValueError(f"IRL reads an array, or a Dict of arrays; got {space}. Use gymnasium.wrappers.FlattenObservation.")
    if np.any(getattr(space, "start", 0)):
        raise ValueError(f"IRL reads discrete observations that start at 0; got {space}. Shift them in a wrapper.")
    classes = np.ravel(space.n if isinstance(space, spaces.Discrete) else getattr(space, "nvec", ())).tolist()
    return Field(key, tuple(map(int, space.shape or ())), str(space.dtype), tuple(classes), bool(is_image_space(space)))


def learned_features(space: spaces.Space, extractor: BaseFeaturesExtractor) -> list[bool] | None:
    """For each feature, whether weights of `extractor` make it. None if that only flattens."""
    if type(extractor) is CombinedExtractor:
        assert isinstance(space, spaces.Dict)
        parts = [
            (part, part.features_dim if isinstance(part, NatureCNN) else get_flattened_obs_dim(space[key]))
            for key, part in extractor.extractors.items()
        ]
    else:
        parts = [(extractor, extractor.features_dim)]
    if all(type(part) in (FlattenExtractor, nn.Flatten) for part, _ in parts):
        return None
    return [flag for part, size in parts for flag in [any(each.requires_grad for each in part.parameters())] * size]


def portable(extractor: nn.Module | None) -> nn.Module | None:
    """Stable-Baselines3's own extractors as plain torch layers with the same weights, and any other as it is."""
    if type(extractor) is NatureCNN:
        return Branches([nn.Sequential(*extractor.cnn, *extractor.linear)])
    if type(extractor) is CombinedExtractor:
        parts = extractor.extractors.values()
        return Branches(
            nn.Sequential(*([*each.cnn, *each.linear] if isinstance(each, NatureCNN) else [each])) for each in parts
        )
    return extractor
