"""Small environments and models that the tests share."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_irl import IRL
from sb3_irl.data.replay import Replay
from sb3_irl.learning.targets import path_return


def tiny(env="Pendulum-v1", policy="MlpPolicy", **options):
    """A model that is quick to train, for tests of mechanics."""
    options["policy_kwargs"] = {"net_arch": [16], **options.get("policy_kwargs", {})}
    quick = {"learning_starts": 20, "batch_size": 16, "buffer_size": 2_000, "update_ratio": 1, "seed": 0}
    return IRL(policy, env, **quick | options)


def agitate(model, scale=2.0):
    """Give the actors large random weights, so that they ask for violent moves."""
    generator = torch.Generator().manual_seed(0)
    for actor in (model.policy.networks.actor, model.policy.networks.actor_average):
        for parameter in actor.parameters():
            parameter.data.normal_(0, scale, generator=generator)
    return model


def weights(model):
    return model.policy.parameters_to_vector()


def sample_paths(model, n_steps, gamma):
    """The two ends of replayed windows, and what is earned between them."""
    windows = Replay(model.replay_buffer).sample(1_000, n_steps, gamma)
    length = windows.mask.sum(0)
    first, second, last = windows.observe(np.stack([0 * length, 0 * length + 1, length]))
    reward, discount = path_return(windows.reward, windows.discount * (1 - windows.terminated), windows.mask)
    return SimpleNamespace(
        observation=first,
        next_observation=second,
        last_observation=last,
        last_action=windows.action[length - 1, np.arange(len(length))],
        path_reward=reward,
        path_discount=discount,
    )


class Sampled(gym.Env):
    """Random observations from any space. It checks and keeps the actions that it gets, an episode a list."""

    dt = 0.05

    def __init__(self, observation_space=None, action_space=None, length=10):
        self.observation_space = spaces.Box(-1, 1, (3,)) if observation_space is None else observation_space
        self.action_space = spaces.Box(-1, 1, (2,)) if action_space is None else action_space
        self.observation_space.seed(0)
        self.length, self.episodes = length, []

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.episodes.append([])
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action) and action.dtype == self.action_space.dtype, action
        self.episodes[-1].append(action.copy())
        return self.observation_space.sample(), self.np_random.normal(), False, len(self.episodes[-1]) >= self.length, {}


class Stating(Sampled):
    """Has these attributes in place of `dt`."""

    dt = property()

    def __new__(cls, **attributes):
        return super().__new__(type("Stating", (cls,), attributes))

    def __init__(self, **attributes):
        super().__init__()


class Extractor(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 8)
        self.layers = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.1))

    def forward(self, observation):
        return self.layers(observation)


class Counter(Sampled):
    """Observes and pays the step's number, and terminates or is cut off after `length` steps."""

    def __init__(self, length, terminates=False):
        super().__init__(spaces.Box(0, 100, (1,)), spaces.Box(-1, 1, (1,)), length)
        self.terminates = terminates

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        over = super().step(action)[3]
        count = len(self.episodes[-1])
        return np.full(1, count, np.float32), float(count), over and self.terminates, over and not self.terminates, {}


class Reach(gym.Env):
    """A point steers to a goal, and is paid only once it is there."""

    def __init__(self):
        box = spaces.Box(-1, 1, (2,))
        self.observation_space = spaces.Dict({"observation": box, "achieved_goal": box, "desired_goal": box})
        self.action_space = box

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-1, 1, (2, 2)).astype(np.float32)
        self.steps = 0
        return self._observe(), {}

    def step(self, action):
        self.position, self.steps = np.clip(self.position + 0.2 * action, -1, 1), self.steps + 1
        reward = float(self.compute_reward(self.position, self.goal, {}))
        return self._observe(), reward, False, self.steps >= 25, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.12).astype(np.float32) - 1

    def _observe(self):
        return {"observation": self.position, "achieved_goal": self.position, "desired_goal": self.goal}


class Stripe(gym.Env):
    """Steer a stripe, seen only in a picture, to the middle. Standing still earns about 8 of 20."""

    def __init__(self):
        self.observation_space = spaces.Box(0, 255, (36, 36, 1), np.uint8)
        self.action_space = spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.steps = self.np_random.choice([-1, 1]) * self.np_random.uniform(0.3, 0.9), 0
        return self._observe(), {}

    def step(self, action):
        self.position, self.steps = np.clip(self.position + 0.2 * action[0], -1, 1), self.steps + 1
        return self._observe(), 1 - abs(self.position), False, self.steps >= 20, {}

    def _observe(self):
        row = 255 * np.exp(-(((np.linspace(-1, 1, 36) - self.position) / 0.15) ** 2))
        return np.tile(row[None, :, None], (36, 1, 1)).astype(np.uint8)


class Rescaled(gym.Wrapper):
    """The same task in other units, with a feature that never moves."""

    def __init__(self, env, scale=1.0, offset=0.0, reward_scale=1.0):
        super().__init__(env)
        self.scale, self.offset, self.reward_scale = scale, offset, reward_scale
        self.observation_space = spaces.Box(-np.inf, np.inf, (env.observation_space.shape[0] + 1,))

    def reset(self, **kwargs):
        observation, info = super().reset(**kwargs)
        return self._convert(observation), info

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return self._convert(observation), reward * self.reward_scale, *rest

    def _convert(self, observation):
        return np.append(observation * self.scale + self.offset, 7.3).astype(np.float32)


class Faulty(gym.Wrapper):
    """Returns `value` as its observation or its reward, once, at step `at` (0 is the first reset)."""

    def __init__(self, env, field, value, at):
        super().__init__(env)
        self.field, self.value, self.at, self.steps = field, value, at, -1

    def reset(self, **kwargs):
        observation, info = super().reset(**kwargs)
        return (self._spoil(observation, 0)[0] if self.steps < 0 else observation), info

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return *self._spoil(observation, reward), *rest

    def _spoil(self, observation, reward):
        self.steps += 1
        if self.steps != self.at:
            return observation, reward
        return (observation, self.value) if self.field == "reward" else (np.full_like(observation, self.value), reward)


class Tank(gym.Env):
    """A level that lags behind its valve. It observes the level and a set point, and overflows at 1.5."""

    dt = 0.05

    def __init__(self, set_points=(-0.5, 0.5)):
        self.observation_space, self.action_space = spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(-1, 1, (1,))
        self.set_points, self.levels, self.actions = set_points, [], []

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.wanted, self.steps = 0.0, self.np_random.uniform(*self.set_points), 0
        return np.float32([self.level, self.wanted]), {}

    def step(self, action):
        self.level, self.steps = 0.9 * self.level + 0.2 * action.item(), self.steps + 1
        self.levels.append(self.level)
        self.actions.append(action.item())
        observation = np.float32([self.level, self.wanted])
        return observation, 2 - abs(self.level - self.wanted), abs(self.level) > 1.5, self.steps >= 50, {}
