"""From observations to the standardised state that all three networks read."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, preprocess_obs
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import Tensor, nn

from sb3_irl.core.moments import Moments
from sb3_irl.core.state_estimator import STATE_LIMIT


def _is_learned(module: nn.Module) -> bool:
    return any(parameter.requires_grad for parameter in module.parameters())


def _learned_columns(extractor: BaseFeaturesExtractor, space: spaces.Space) -> list[bool]:
    if type(extractor) is not CombinedExtractor:
        return [_is_learned(extractor)] * extractor.features_dim
    assert isinstance(space, spaces.Dict)
    columns = []
    for key, part in extractor.extractors.items():
        size = part.features_dim if isinstance(part, NatureCNN) else get_flattened_obs_dim(space[key])
        columns += [_is_learned(part)] * size
    return columns


class Encoder(nn.Module):
    """Extracts features, and brings them to unit size.

    Fixed features are standardised by running statistics. Learned ones move too fast for those, so they are
    divided by √(1 + their mean square).
    """

    learned: Tensor

    def __init__(self, space: spaces.Space, extractor: BaseFeaturesExtractor, normalize_images: bool) -> None:
        super().__init__()
        self.space, self.extractor, self.normalize_images = space, extractor, normalize_images
        self.size = extractor.features_dim
        self.moments = Moments(self.size, centre=True)
        columns = _learned_columns(extractor, space)
        self.n_learned = sum(columns)
        self.register_buffer("learned", torch.tensor(columns), persistent=False)
        #: Whether the features are the observation's own numbers.
        self.is_plain = type(extractor) is FlattenExtractor and isinstance(space, spaces.Box) and space.dtype != np.uint8

    def features(self, observation: Any) -> Tensor:
        if self.is_plain:
            return observation.float().reshape(-1, self.size)
        return self.extractor(preprocess_obs(observation, self.space, self.normalize_images))

    def standardise(self, features: Tensor) -> Tensor:
        moments = self.moments
        state = (features - moments.shift) * moments.gain
        if self.n_learned:
            power = (features * self.learned).square().sum(1, keepdim=True) / self.n_learned
            state = torch.where(self.learned, features * (1 + power).rsqrt(), state)
        return state.clamp(-STATE_LIMIT, STATE_LIMIT)

    def forward(self, observation: PyTorchObs) -> Tensor:
        return self.standardise(self.features(observation))

    def restore(self, state: Tensor, spread: Tensor) -> tuple[Tensor, Tensor]:
        """A state and its spread in the fixed features' own units."""
        scale = torch.where(self.learned, 1.0, self.moments.scale)
        return state * scale + self.moments.shift * ~self.learned, spread * scale
