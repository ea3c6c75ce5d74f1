"""The rival: a small SAC of IRL's size, with a normalised, categorical critic.

Batch norm over the current and the next rows together is CrossQ's. Hidden weights of unit norm and one categorical
critic, on rewards scaled by the spread of the return, follow SimbaV2 and XQC.
"""

import copy
import math
from typing import Any, ClassVar, override

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import get_ema_multi_avg_fn

WIDTH, MOMENTUM = 128, 0.01
BINS, LARGEST_VALUE = 51, 5.0
LOG_STD_RANGE = -10.0, 2.0
POLICY_DELAY, FIRST_ENTROPY_WEIGHT = 3, 0.01
SETTINGS: dict[str, Any] = {
    "learning_rate": 1e-3,
    "learning_starts": 2_000,
    "batch_size": 128,
    "tau": 0.01,
    "n_steps": 3,
    "train_freq": 1,
    "gradient_steps": 2,
}


def project(values: Tensor, masses: Tensor) -> Tensor:
    """Share each mass between the two bins beside its value, which keeps the mean. Both are (rows, BINS)."""
    places = (values.clamp(-LARGEST_VALUE, LARGEST_VALUE) + LARGEST_VALUE) * ((BINS - 1) / (2 * LARGEST_VALUE))
    below = places.long().clamp_(max=BINS - 2)
    upper = masses * (places - below)
    return torch.zeros_like(masses).scatter_add_(1, below, masses - upper).scatter_add_(1, below + 1, upper)


class Network(nn.Module):
    """Two hidden layers, with batch norm on the input and before each ReLU."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.BatchNorm1d(size) for size in (inputs, WIDTH, WIDTH))
        self.first, self.second = (nn.Parameter(nn.init.orthogonal_(torch.empty(WIDTH, size))) for size in (inputs, WIDTH))
        self.head = nn.Linear(WIDTH, outputs)
        self.rescale()

    def forward(self, rows: Tensor, fitting: bool = False) -> Tensor:
        """With `fitting`, normalise by the statistics of `rows`, and move the running ones toward them."""

        def normalize(norm: Any, values: Tensor) -> Tensor:
            return functional.batch_norm(
                values, norm.running_mean, norm.running_var, norm.weight, norm.bias, fitting, MOMENTUM
            )

        entrance, first, second = self.norms
        rows = normalize(first, functional.linear(normalize(entrance, rows), self.first)).relu_()
        return self.head(normalize(second, functional.linear(rows, self.second)).relu_())

    @torch.no_grad()
    def rescale(self) -> None:
        """Give each hidden unit's weights unit norm, so that the effective learning rate does not decay."""
        for weights in (self.first, self.second):
            weights.div_(torch.linalg.vector_norm(weights, dim=1, keepdim=True))


class CategoricalPolicy(BasePolicy):
    """A squashed Gaussian actor, a categorical critic with its target, and the entropy weight."""

    values: Tensor

    def __init__(self, observation_space: spaces.Box, action_space: spaces.Box, lr_schedule: Schedule) -> None:
        super().__init__(observation_space, action_space, squash_output=True)
        observations, actions = spaces.flatdim(observation_space), spaces.flatdim(action_space)
        self.actor, self.critic = Network(observations, 2 * actions), Network(observations + actions, BINS)
        self.target = copy.deepcopy(self.critic).requires_grad_(False)
        self.log_entropy_weight = nn.Parameter(torch.tensor(math.log(FIRST_ENTROPY_WEIGHT)))
        self.register_buffer("values", torch.linspace(-LARGEST_VALUE, LARGEST_VALUE, BINS))
        self.actor_optimizer = torch.optim.Adam(
            [*self.actor.parameters(), self.log_entropy_weight], lr_schedule(1), fused=True
        )
        self.critic_optimizer = torch.optim.Adam(self.critic.parameters(), lr_schedule(1), fused=True)

    def sample(self, observations: Tensor, fitting: bool = False) -> tuple[Tensor, Tensor]:
        """Actions in [-1, 1], and their log densities as a column."""
        mean, log_std = self.actor(observations, fitting).chunk(2, 1)
        log_std, noise = log_std.clamp(*LOG_STD_RANGE), torch.randn_like(mean)
        actions = torch.addcmul(mean, log_std.exp(), noise).tanh()
        surprise = 0.5 * (noise.square() + math.log(2 * math.pi)) + log_std + (1 + 1e-6 - actions.square()).log()
        return actions, -surprise.sum(1, keepdim=True)

    @override
    def _predict(self, observation: Any, deterministic: bool = False) -> Tensor:
        observation = observation.float()
        return self.actor(observation).chunk(2, 1)[0].tanh() if deterministic else self.sample(observation)[0]

    @override
    def set_training_mode(self, mode: bool) -> None:
        """The networks have no mode: each call says which statistics to use."""


class CategoricalSAC(OffPolicyAlgorithm):
    """SAC with the networks above, for flat `Box` observations. SB3's off-policy arguments override `SETTINGS`."""

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"MlpPolicy": CategoricalPolicy}
    policy: CategoricalPolicy
    replay_buffer: ReplayBuffer

    def __init__(self, policy: str, env: GymEnv | str, _init_setup_model: bool = True, **kwargs: Any) -> None:
        super().__init__(policy, env, sde_support=False, supported_action_spaces=(spaces.Box,), **SETTINGS | kwargs)
        self.discounted_return, self.returns = np.zeros(1), RunningMeanStd()
        if _init_setup_model:
            self._setup_model()

    @override
    def _store_transition(
        self, replay_buffer: ReplayBuffer, buffer_action: Any, new_obs: Any, reward: Any, dones: Any, infos: Any
    ) -> None:
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
        self.discounted_return = self.gamma * self.discounted_return + reward
        self.returns.update(self.discounted_return)
        self.discounted_return[dones] = 0

    @override
    def train(self, gradient_steps: int, batch_size: int) -> None:
        rows = self.replay_buffer.sample(gradient_steps * batch_size, self._vec_normalize_env)
        rewards = rows.rewards / math.sqrt(self.returns.var + 1e-8)
        discounts = (1 - rows.dones) * (self.gamma if rows.discounts is None else rows.discounts)
        columns = rows.observations, rows.actions, rewards, discounts, rows.next_observations
        for batch in zip(*(column.float().split(batch_size) for column in columns), strict=True):
            self._fit_critic(*batch)
            if self._n_updates % POLICY_DELAY == 0:
                self._fit_actor(batch[0])
            self._n_updates += 1

    def _fit_critic(self, observations: Tensor, actions: Tensor, rewards: Tensor, discounts: Tensor, later: Tensor) -> None:
        policy, size = self.policy, len(observations)
        with torch.no_grad():
            next_actions, log_densities = policy.sample(later)
            both = torch.cat([torch.cat([observations, actions], 1), torch.cat([later, next_actions], 1)])
            values = rewards + discounts * (policy.values - policy.log_entropy_weight.exp() * log_densities)
            target = project(values, policy.target(both, fitting=True)[size:].softmax(1))
        policy.critic_optimizer.zero_grad()
        functional.cross_entropy(policy.critic(both, fitting=True)[:size], target).backward()
        policy.critic_optimizer.step()
        policy.critic.rescale()
        weights = policy.critic_optimizer.param_groups[0]["params"]
        get_ema_multi_avg_fn(1 - self.tau)(list(policy.target.parameters()), weights, None)

    def _fit_actor(self, observations: Tensor) -> None:
        policy = self.policy
        actions, log_densities = policy.sample(observations, fitting=True)
        value = (policy.critic(torch.cat([observations, actions], 1)).softmax(1) @ policy.values).mean()
        entropy, weight = -log_densities.mean(), policy.log_entropy_weight.exp()
        surplus = entropy.detach() + actions.shape[1] / 2  # over a target of -1/2 a dimension
        loss = weight * surplus - weight.detach() * entropy - value
        policy.actor_optimizer.zero_grad()
        loss.backward(inputs=policy.actor_optimizer.param_groups[0]["params"])
        policy.actor_optimizer.step()
        policy.actor.rescale()
