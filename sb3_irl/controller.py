"""Deployment: a trained policy at any rate, under a delay and a rate limit, in Python or as ONNX."""

import math
from copy import deepcopy
from os import PathLike
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from sb3_irl.checks import positive, whole
from sb3_irl.core.control import ControlLaw
from sb3_irl.normalization import Normalizer, Stats
from sb3_irl.options import LONGEST_DELAY
from sb3_irl.persistence import atomic_file
from sb3_irl.policies import IRLPolicy, Observation


class Controller:
    """Raw observations in, actions in the environment's units out. Made by `IRL.controller`.

    It works on its own copy of the networks, on the CPU.
    """

    def __init__(
        self, policy: IRLPolicy, space: spaces.Space, stats: Stats, dt: float | None, delay: int | None, max_rate: Any
    ) -> None:
        self.dt = policy.dt if dt is None else positive("dt", dt)
        trained_delay = math.floor(policy.law.delay * policy.dt / self.dt + 0.5)
        self.delay = whole(f"delay (in steps of {self.dt:g} s)", trained_delay if delay is None else delay, 0, LONGEST_DELAY)
        if self.delay * self.dt > LONGEST_DELAY * policy.dt * (1 + 1e-9):
            raise ValueError(
                f"delay={self.delay} at dt={self.dt:g} is longer than {LONGEST_DELAY} training steps of {policy.dt:g} s"
            )
        self.max_rate = policy.max_rate if max_rate is None else max_rate
        self._policy = policy = deepcopy(policy, {id(policy.optimizer): None}).cpu().requires_grad_(False).eval()
        reach = policy.actuator.reach(self.max_rate, self.dt)
        policy.law = ControlLaw(self.dt / policy.reference_dt, self.delay, policy.law.lagged, policy.law.rest, reach)
        self._space, self._normalize = space, Normalizer(stats)
        self.reset()

    @property
    def state(self) -> np.ndarray:
        """The present state, (B, size), as the ONNX file takes it."""
        return self._memory.numpy().copy()

    def reset(self, action: Any = None) -> None:
        """Start an episode from the actuator's present position; None is the action nearest to zero."""
        law = self._policy.law
        self._memory = law.memory_at(law.rest[None] if action is None else self._policy.actuator.latent("action", action))
        self._fresh = True

    def __call__(self, observation: Observation) -> np.ndarray:
        """The next action, for one observation or a batch. A refused observation leaves the state as it was."""
        policy, memory = self._policy, self._memory
        batch, n_envs, vectorized = policy.read(observation)
        if n_envs != memory.shape[0]:
            if not self._fresh or len(memory) > 1:
                raise ValueError(
                    f"The controller runs {len(memory)} plants and got {n_envs} observations. Call reset() first."
                )
            memory = memory.repeat(n_envs, 1)
        with torch.inference_mode():
            latent, self._memory = policy.forward(self._normalize(batch), memory)
            action = policy.actuator.command(latent)
        self._fresh = False
        return action if vectorized else action.squeeze(0)

    def export_onnx(self, path: str | PathLike[str]) -> None:
        """Write one self-contained file: observation, state -> action, next_state; float32, batch first.

        An all-zero state starts an episode. A `Dict` observation has an input `observation.KEY` for each key.
        """
        space = self._space
        parts = (
            {f"observation.{key}": part for key, part in space.items()}
            if isinstance(space, spaces.Dict)
            else {"observation": space}
        )
        inputs = (*(torch.zeros(2, *part.shape or ()) for part in parts.values()), torch.zeros(2, self._memory.shape[1]))
        # Only the state names the batch axis; the exporter finds that the others share it.
        batches = [*[torch.export.Dim.DYNAMIC] * len(parts), "batch"]
        program = torch.onnx.export(
            _Graph(self._policy, self._normalize).eval(),
            inputs,
            input_names=[*parts, "state"],
            output_names=["action", "next_state"],
            dynamic_shapes=(tuple({0: batch} for batch in batches),),
            dynamo=True,
            verbose=False,
        )
        assert program is not None
        model = program.model_proto
        for node in model.graph.node:
            del node.metadata_props[:]  # stack traces, with this computer's paths in them
        for key, value in {"dt": self.dt, "delay": self.delay, "max_rate": self.max_rate}.items():
            model.metadata_props.add(key=key, value=str(value))
        with atomic_file(path) as file:
            file.write(model.SerializeToString())


class _Graph(nn.Module):
    """The controller's step with tensors alone."""

    def __init__(self, policy: IRLPolicy, normalize: Normalizer) -> None:
        super().__init__()
        self.policy, self.normalize = policy, normalize

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        *parts, memory = inputs
        space = self.policy.observation_space
        observation: Any
        if isinstance(space, spaces.Dict):
            observation = {key: _channels_first(part, space[key]) for key, part in zip(space, parts, strict=True)}
        else:
            observation = _channels_first(parts[0], space)
        latent, memory = self.policy.forward(self.normalize(observation), memory)
        return self.policy.actuator(latent).reshape(-1, *self.policy.action_space.shape or ()), memory


def _channels_first(batch: Tensor, space: spaces.Space) -> Tensor:
    """SB3 moves an image's channels to the front before the policy sees it."""
    return batch if batch.shape[1:] == space.shape else batch.permute(0, 3, 1, 2)
