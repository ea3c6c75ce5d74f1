"""From the replay buffer to a batch of standardised states."""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor

from sb3_irl import buffers
from sb3_irl.core.networks import Batch
from sb3_irl.policies import IRLPolicy

RECENT_ROWS = 256


def encode(policy: IRLPolicy, buffer: ReplayBuffer, paths: buffers.Paths, observe: bool = True) -> Batch:
    """Encode `paths`; with `observe`, the running statistics take them in first. Only `state` carries a gradient."""
    encoder, device, population = policy.encoder, policy.device, buffer.size() * buffer.n_envs

    def tensor(array: Any) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=device)

    def features(observation: Any) -> Tensor:
        is_dict = isinstance(observation, dict)
        return encoder.features({key: tensor(part) for key, part in observation.items()} if is_dict else tensor(observation))

    first = features(paths.observation)
    if observe:
        encoder.moments.update(first, population)
    state = encoder.standardise(first)
    states = {id(paths.observation): state.detach()}
    with torch.no_grad():
        for observation in (paths.next_observation, paths.last_observation, paths.cue):
            if id(observation) not in states:
                states[id(observation)] = encoder.standardise(features(observation))
    next_state, action, reward = states[id(paths.next_observation)], tensor(paths.action), tensor(paths.reward)
    weight, terminated = tensor(paths.weight), tensor(paths.terminated)
    if policy.law.delay:  # A late sensor repeats its first reading, which is no step of the plant.
        weight = weight * ((next_state != state).any(1) | (action != policy.law.rest).any(1) | (reward != 0))
    batch = Batch(
        state=state,
        action=action,
        reward=reward,
        next_state=next_state,
        terminated=terminated,
        path_reward=tensor(paths.path_reward),
        path_discount=tensor(paths.path_discount),
        last_state=states[id(paths.last_observation)],
        last_action=tensor(paths.last_action),
        cue=states[id(paths.cue)],
        weight=weight,
        # Saving memory overwrites an episode's last observation with the next episode's first.
        model_weight=weight * (1 - terminated) if buffer.optimize_memory_usage else weight,
    )
    if observe:
        policy.estimator.changes.update(batch.change(), population)
    return batch


@torch.no_grad()
def measure_persistence(policy: IRLPolicy, buffer: ReplayBuffer, env: VecNormalize | None) -> None:
    """Show the ESE the newest steps in order, from which it learns how its errors add up over a forecast."""
    if buffer.size() > 1 and not buffer.optimize_memory_usage:
        rows = np.arange(buffer.pos - min(buffer.size(), RECENT_ROWS), buffer.pos) % buffer.buffer_size
        paths = buffers.gather(buffer, rows, np.zeros_like(rows), 1, 1.0, False, env)
        batch = encode(policy, buffer, paths, observe=False)
        policy.estimator.measure_persistence(batch.state, batch.action, batch.change())
